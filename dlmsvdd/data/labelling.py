"""The user's word on which classes are normal, anomalous or to be skipped, and the refusal of any that needs it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

from dlmsvdd.data.encodings import UTF8_HINT
from dlmsvdd.data.samples import Role
from dlmsvdd.data.vocabulary import (
    ANOMALOUS,
    NORMAL_NAMES,
    check_kind,
    fold,
    listed,
    looks_normal,
    may_name_defects,
    names_no_class,
)
from dlmsvdd.errors import DataError, Option

ALL_NORMAL = Option("all_normal", True)
ROLES: tuple[Role, ...] = "skip", "anomalous", "normal"
# Classes that have no name of their own: images in no folder, those listed with no annotation, and those not listed.
LOOSE, UNANNOTATED, UNMENTIONED = ".", "unannotated", "unmentioned"


@dataclass(frozen=True)
class Labelling:
    """`normal` adds to the built-in names. `anomalous` and `skip` win over those, and over `all_normal`."""

    normal: tuple[str, ...] = ()
    all_normal: bool = False
    needs_normal: bool = True
    anomalous: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    adding: bool = False  # to a dataset: masks may come without their images, and no label is assumed
    kinds: tuple[str, ...] = ()  # that are known already
    elsewhere: tuple[str, ...] = ()  # classes that another reader has found
    questions: set[str] | None = None  # a preview gathers the classes to ask about here, and refuses none

    def __post_init__(self) -> None:
        if self.normal and self.all_normal:
            raise DataError("give either ", Option("normal"), " or ", ALL_NORMAL, ", not both")
        for one, other in combinations(ROLES, 2):
            if both := _folded(getattr(self, one)) & _folded(getattr(self, other)):
                raise DataError(f"'{min(both)}' is given both as ", Option(one), " and as ", Option(other))

    @classmethod
    def of(cls, normal: Sequence[str], all_normal: bool, anomalous: Sequence[str], skip: Sequence[str]) -> Self:
        """From a caller's arguments, in which one name may stand for a list."""
        normal, anomalous, skip = ((each,) if isinstance(each, str) else each for each in (normal, anomalous, skip))
        return cls(tuple(normal), all_normal, anomalous=tuple(anomalous), skip=tuple(skip))

    def given(self, *names: str) -> Role | None:
        """What the user said of a class that goes by these names, if anything."""
        return next((role for role in ROLES if _folded(names) & _folded(getattr(self, role))), None)

    def names_normal(self, name: str) -> bool:
        """Whether the name itself says normal, whatever `all_normal` is."""
        return (self.given(name) or ("normal" if fold(name) in NORMAL_NAMES else None)) == "normal"

    def role(self, name: str) -> Role:
        return self.given(name) or ("normal" if self.all_normal or self.names_normal(name) else "anomalous")

    def doubt(self, name: str, *message: str | Option) -> None:
        """Refuse a class that could be read either way, or in a preview note it."""
        if self.questions is None:
            raise DataError(*message)
        self.questions.add(name)

    def check_names_exist(self, names: Collection[str], noun: str, aliases: Collection[str] = ()) -> None:
        """Refuse a name in an option that matches none of `names`."""
        known = _folded([*names, *aliases, *self.elsewhere])
        for role, given in ((option, name) for option in ROLES for name in getattr(self, option)):
            if not _folded([given]) & known:
                there = f"the {_plural(noun)} are {listed(names)}" if names else f"the data has no class {noun}s"
                hint = "" if given.isascii() or not names else f"; {UTF8_HINT}"
                raise DataError(Option(role, f"'{given}'"), f" matches no {noun}; {there}{hint}")

    def check_classes(self, names: Collection[str], noun: str) -> None:
        """Refuse class names unless some are normal and the others can only be kinds of anomaly."""
        others = [name for name in names if self.role(name) == "anomalous" and not self.given(name)]
        lacks_normal = not any(self.role(name) == "normal" for name in names)
        for name in others:
            if lacks_normal and self.needs_normal:
                self.doubt(
                    name,
                    f"no {noun} is recognised as normal among {listed(names)}. Call the normal ones good, normal, ok "
                    "or pass, name them with ",
                    Option("normal", "NAME"),
                    ", or take every image as normal with ",
                    ALL_NORMAL,
                )
            elif looks_normal(name) or names_no_class(name):
                self.doubt(
                    name, f"the {noun} '{name}' is ambiguous: it would be read as a kind of anomaly", *ways(name)
                )
            elif lacks_normal and self.adding and not may_name_defects(name, self.kinds):
                self.doubt(name, f"the {noun} '{name}' does not say whether its images are good", *ways(name))


def kind_of(name: str, role: Role) -> str | None:
    """The kind of anomaly of a class's images. A name that says nothing of a defect gives none in particular."""
    if role != "anomalous":
        return None
    return ANOMALOUS if fold(name) in (*NORMAL_NAMES, LOOSE, UNANNOTATED, UNMENTIONED) else check_kind(name)


def ways(name: str) -> tuple[str | Option, ...]:
    """The end of a refusal, which says how to get past it."""
    normal, anomalous, skip = (Option(role, f"'{name}'") for role in reversed(ROLES))
    return ". Say what its images are with ", normal, " or ", anomalous, ", or leave them out with ", skip


def _folded(names: Collection[str]) -> set[str]:
    return {fold(name).replace("\\", "/").rstrip("/") for name in names}


def _plural(noun: str) -> str:
    return "categories" if noun == "category" else f"{noun}s"
