"""Decide which folder names and manifest labels are normal, and refuse those that could be either."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from dlmsvdd.data.encodings import UTF8_HINT
from dlmsvdd.errors import DataError, Option

NORMAL_NAMES = ("good", "normal", "ok", "pass")
ALL_NORMAL = Option("all_normal", True)

_NORMAL_WORDS = {*NORMAL_NAMES, "goods", "normals", "okay", "passed", "passes", "nominal", "healthy", "flawless"}
_DEFECT_WORDS = {
    *("bad", "ng", "nok", "abnormal", "anomaly", "anomalies", "anomalous", "defect", "defects", "defective"),
    *("fail", "failed", "fault", "faults", "faulty", "reject", "rejects", "rejected", "damage", "damaged"),
    *("anormal", "nogood", "notgood", "notok", "nonnormal"),
}
_FAULTS = (
    r"(miss|escape|negative|crack|scratch|dent|chip|stain|spot|hole|pit|burr|broken|bent|rust|scrap|contamination)"
    r"(s|es|d|ed|ing|ting)?"
)
_NEGATIONS = {"no", "not", "non", "without"}
_MASK_NAMES = {"mask", "masks", "gt", "groundtruth", "labels", "annotation", "annotations", "segmentation"}
_NO_CLASS_NAMES = {
    *("train", "training", "test", "testing", "val", "valid", "validation"),
    *("unlabeled", "unlabelled", "unsorted", "none"),
}


def fold(name: str) -> str:
    """Normalise a name for comparison: letter case, Unicode form and outer spaces."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def looks_normal(name: str) -> bool:
    """True of `good_batch2`, `no_defect`, `defect-free` and `nromal`, but not of `not_ok`."""
    words = _words(name)
    if _NORMAL_WORDS.intersection(words):
        return not any(word in _NORMAL_WORDS and _NEGATIONS.intersection(words[:i]) for i, word in enumerate(words))
    if re.fullmatch(r"(non?|un)(defect|damage|anomal|fault|crack)\w*|\w+free", "".join(words)):
        return True
    if _DEFECT_WORDS.intersection(words):
        return words[0] in _NEGATIONS
    return len(words) == 1 and _mistypes_normal(words[0])


def _mistypes_normal(word: str) -> bool:
    swapped = any(sorted(word) == sorted(name) for name in NORMAL_NAMES if len(name) > 2)
    return swapped or bool(difflib.get_close_matches(word, NORMAL_NAMES, cutoff=0.82))


def looks_defective(name: str) -> bool:
    words = set(_words(name))
    return not looks_normal(name) and bool(words & _DEFECT_WORDS or (words & _NORMAL_WORDS and words & _NEGATIONS))


def looks_like_false_alarms(name: str) -> bool:
    """True of `false_rejects` and `FalsePositives`, but not of `false_negatives`."""
    return bool(re.search(r"false(reject|alarm|positive|call|fail)|overkill", "".join(_words(name))))


def may_name_defects(name: str, kinds: Iterable[str]) -> bool:
    """True of `rejects`, `missed`, `scratches` and any of the `kinds`."""
    named = fold(name) in map(fold, kinds) or any(re.fullmatch(_FAULTS, word) for word in _words(name))
    return (named or looks_defective(name)) and not looks_normal(name) and not looks_like_false_alarms(name)


def names_no_kind(labels: Collection[str]) -> set[str]:
    """Return the labels that name no kind of defect: `anomalous`, or a word like `bad` if it is the only label."""
    alone = {label for label in labels if len(labels) == 1 and "".join(_words(label)) in _DEFECT_WORDS}
    return alone | {label for label in labels if fold(label) == "anomalous"}


def looks_like_masks(name: str) -> bool:
    """True of `masks` and `crack_masks`, but not of `solder_mask`, which is a kind of defect."""
    words = _words(name)
    return "".join(words) in _MASK_NAMES or bool({"masks", "gt", "annotations"}.intersection(words))


def listed(names: Iterable[str], most: int = 8) -> str:
    """Quote and join names for a message, up to ``most`` of them."""
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


@dataclass(frozen=True)
class Labelling:
    """The user's options for which classes are normal. ``normal`` adds to the built-in names."""

    normal: tuple[str, ...] = ()
    all_normal: bool = False
    needs_normal: bool = True

    def __post_init__(self) -> None:
        if self.normal and self.all_normal:
            raise DataError("give either ", Option("normal"), " or ", ALL_NORMAL, ", not both")

    def named(self, name: str) -> bool:
        return fold(name) in {fold(given).rstrip("/\\") for given in self.normal}

    def names_normal(self, name: str) -> bool:
        """Whether the name itself says normal, whatever ``all_normal`` is."""
        return fold(name) in NORMAL_NAMES or self.named(name)

    def is_normal(self, name: str) -> bool:
        return self.all_normal or self.names_normal(name)

    def check_names_exist(self, names: Collection[str], noun: str) -> None:
        """Refuse a name in ``normal`` that matches none of ``names``."""
        for given in self.normal:
            if not any(Labelling((given,)).named(name) for name in names):
                there = f"the {noun}s are {listed(names)}" if names else f"the data has no class {noun}s"
                hint = "" if given.isascii() or not names else f"; {UTF8_HINT}"
                raise DataError(Option("normal", f"'{given}'"), f" matches no {noun}; {there}{hint}")

    def check_classes(self, names: Collection[str], noun: str) -> None:
        """Refuse class names unless some are normal and the others can only be kinds of anomaly."""
        self.check_names_exist(names, noun)
        others = [name for name in names if not self.is_normal(name)]
        if self.needs_normal and len(others) == len(names):
            raise DataError(
                f"no {noun} is recognised as normal among {listed(names)}. Call the normal ones good, normal, ok or "
                "pass, name them with ",
                Option("normal", "NAME"),
                ", or take every image as normal with ",
                ALL_NORMAL,
            )
        for name in others:
            if looks_normal(name) or "".join(_words(name)) in _NO_CLASS_NAMES:
                raise DataError(
                    f"the {noun} '{name}' is ambiguous: it would be read as a kind of anomaly. If its images are "
                    "normal, add ",
                    Option("normal", f"'{name}'"),
                    "; otherwise rename it or leave it out",
                )
