"""What the name of a folder, a label or a category says: good, defective, masks, or nothing."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable

from dlmsvdd.errors import DataError

NORMAL_NAMES = ("good", "normal", "ok", "pass")
NORMAL, ANOMALOUS = "normal", "anomalous"
MAX_KIND = 100  # characters

_NORMAL_WORDS = {*NORMAL_NAMES, "goods", "normals", "okay", "passed", "passes", "nominal", "healthy", "flawless"}
_DEFECT_WORDS = {
    *("bad", "ng", "nok", "abnormal", "anomaly", "anomalies", "anomalous", "defect", "defects", "defective"),
    *("fail", "failed", "fault", "faults", "faulty", "reject", "rejects", "rejected", "damage", "damaged"),
    *("anormal", "nogood", "notgood", "notok", "nonnormal"),
}
_PLAIN_FAULTS = r"(crack|scratch|dent|stain|broken|bent|rust|contamination|corrosion|blowhole|scuff|smudge|flaw)"
_OTHER_FAULTS = r"(miss|escape|negative|chip|spot|hole|pit|burr|scrap|cut|tear|leak|void|bubble)"  # may be products
_ENDING = r"(s|es|d|ed|ing|ting)?"
_FILLER = {"image", "images", "img", "imgs", "parts", "samples", "photos", "pictures", "v"}
_NEGATIONS = {"no", "not", "non", "without"}
_MASK_NAMES = {"mask", "masks", "gt", "groundtruth", "labels", "annotation", "annotations", "segmentation"}
_MASK_NAMES |= {"segmentationclass", "segmentationobject"}
_NO_CLASS_NAMES = {
    *("train", "training", "test", "testing", "val", "valid", "validation"),
    *("unlabeled", "unlabelled", "unsorted", "none"),
}


def fold(name: str) -> str:
    """Normalise a name for comparison: letter case, Unicode form and outer spaces."""
    return unicodedata.normalize("NFKC", name).strip().casefold()


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def means_normal(label: str) -> bool:
    return fold(label) in (*NORMAL_NAMES, "0")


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
    named = fold(name) in map(fold, kinds) or any(
        re.fullmatch(f"({_PLAIN_FAULTS}|{_OTHER_FAULTS}){_ENDING}", word) for word in _words(name)
    )
    return (named or looks_defective(name)) and not looks_normal(name) and not looks_like_false_alarms(name)


def ends_in_a_fault(name: str, *, plainly: bool = False) -> bool:
    """True of `cracks` and `line2_rejects`, but not of `crack_detection`. `plainly` leaves out `chips` too."""
    words = _words(name)
    last = next((word for word in reversed(words) if word not in _FILLER), "")
    if plainly and not (len(words) <= 3 and (last in _DEFECT_WORDS or re.fullmatch(_PLAIN_FAULTS + _ENDING, last))):
        return False
    return may_name_defects(name, ()) and (may_name_defects(last, ()) or last in _NORMAL_WORDS)


def names_no_class(name: str) -> bool:
    """True of `test` and `unlabelled`."""
    return "".join(_words(name)) in _NO_CLASS_NAMES


def check_kind(kind: str) -> str:
    if len(kind) > MAX_KIND:
        raise DataError(f"the label {kind[:40]!r}... has {len(kind)} characters, and the limit is {MAX_KIND}")
    if not kind.strip() or any(unicodedata.category(letter) == "Cc" for letter in kind):
        raise DataError(f"the label {kind!r} is empty or holds control characters")
    return kind


def names_no_kind(labels: Collection[str]) -> set[str]:
    """Return the labels that name no kind of defect: `anomalous`, or a word like `bad` if it is the only label."""
    alone = {label for label in labels if len(labels) == 1 and "".join(_words(label)) in _DEFECT_WORDS}
    return alone | {label for label in labels if fold(label) == ANOMALOUS}


def looks_like_masks(name: str) -> bool:
    """True of `masks` and `crack_masks`, but not of `solder_mask`, which is a kind of defect."""
    words = _words(name)
    return "".join(words) in _MASK_NAMES or bool({"masks", "gt", "annotations"}.intersection(words))


def listed(names: Iterable[str], most: int = 8) -> str:
    """Quote and join names for a message, up to ``most`` of them."""
    quoted = [f"'{name}'" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")
