"""Read a folder of images, a folder of class folders, or an MVTec-style root."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from dlmsvdd.data.labelling import ALL_NORMAL, LOOSE, Labelling, kind_of, ways
from dlmsvdd.data.listing import Entry
from dlmsvdd.data.pairing import may_be_a_mask, pair_masks
from dlmsvdd.data.samples import Dataset, Role, Sample
from dlmsvdd.data.subsets import choose_split, split_named
from dlmsvdd.data.vocabulary import ends_in_a_fault, fold, looks_defective, looks_like_masks, looks_normal
from dlmsvdd.errors import DataError, Option

_GROUND_TRUTH = "ground_truth"


def read_folders(entries: Sequence[Entry], labelling: Labelling, split: str, own_name: str) -> Dataset:
    """`own_name` is that of the folder or ZIP that holds the entries."""
    tops = {entry.parts[0] for entry in entries if entry.is_image and len(entry.parts) > 1}
    present = {found for top in tops if (found := split_named(top))}
    as_classes = any(labelling.names_normal(top) or (split_named(top) and labelling.given(top)) for top in tops)
    if as_classes or not ((present == {"valid"} and split != "train") or {"train", "test"} & set(map(fold, tops))):
        return read_classes(entries, labelling, own_name=own_name)
    if labelling.questions is not None and choose_split(split, present)[0] not in (*present, "all"):
        split = min(present)
    return _read_split(entries, labelling, choose_split(split, present))


def _key(parts: Sequence[str]) -> str:
    """Return the key that pairs a mask with its image: the relative path without suffix or letter case."""
    return fold("/".join((*parts[:-1], PurePosixPath(parts[-1]).stem)))


def _read_split(entries: Sequence[Entry], labelling: Labelling, splits: list[str]) -> Dataset:
    by_top = defaultdict(list)
    for entry in entries:
        top = fold(entry.parts[0]) if len(entry.parts) > 1 else ""
        by_top[split_named(top) or top].append(entry)
    split, truths = splits[0], by_top.pop(_GROUND_TRUTH, [])
    read, unread = (splits[1:], []) if split == "all" else (splits[:1], splits[1:])
    own, others = ([entry for name in names for entry in by_top.pop(name, [])] for names in (read, unread))
    if not any(entry.is_image for entry in own):
        purpose = "training" if split == "train" else "evaluation"
        raise DataError(
            f"{purpose} reads {split}/, which is missing or has no images; to use {splits[1]}/, give that folder"
        )

    masks = {_key(entry.parts[1:]): entry for entry in truths if entry.is_image}
    masks |= {key.removesuffix("_mask"): entry for key, entry in masks.items()}
    other_masks = {masks.get(_key(entry.parts[1:])) for entry in others if entry.is_image}
    # By convention a mask is the test image's, where several splits have that name.
    tested = {_key(entry.parts[1:]) for entry in entries if entry.is_image and split_named(entry.parts[0]) == "test"}
    paired, name_clashes = {}, 0
    for entry in (each for each in own if each.is_image and _key(each.parts[1:]) in masks):
        if _key(entry.parts[1:]) in tested and split_named(entry.parts[0]) != "test":
            name_clashes += 1
        else:
            paired[entry] = masks[_key(entry.parts[1:])]

    dataset = read_classes(own, labelling, depth=1, known_masks=paired)
    used = {sample.mask for sample in dataset.samples}
    dataset.skipped.extend(
        entry.skip("a mask with no image") for entry in truths if entry.path not in used and entry not in other_masks
    )
    if name_clashes:
        dataset.readings.append(f"{_GROUND_TRUTH}/: {name_clashes} left to the test images of the same name")
    strays = [entry for each in by_top.values() for entry in each]
    dataset.skipped.extend(entry.skip(f"outside {split}/") for entry in strays)
    passed_over = (entry.parts[0] for entry in others + strays if entry.is_image and len(entry.parts) > 1)
    dataset.readings.extend(f"{top}/: not read" for top in dict.fromkeys(passed_over))
    return replace(dataset, splits=splits)


def read_classes(
    entries: Sequence[Entry],
    labelling: Labelling,
    *,
    depth: int = 0,
    known_masks: Mapping[Entry, Entry] | None = None,
    own_name: str = "",
) -> Dataset:
    """Read images whose class folders are ``depth`` levels below the data root."""
    dataset = Dataset([], [entry.skip() for entry in entries if not entry.is_image])
    images, masks = _pair_masks([entry for entry in entries if entry.is_image], labelling, depth, dataset)
    masks = {**(known_masks or {}), **masks}
    classes: dict[tuple[str, str], list[Entry]] = defaultdict(list)  # by name and title
    for entry in images:
        folder = _class_folder(entry.parts[:-1], labelling, depth)
        classes["/".join(folder[depth:]) or LOOSE, "/".join(folder) or LOOSE].append(entry)
    names = list(dict.fromkeys(name for name, _ in classes if name != LOOSE))
    if images:
        labelling.check_names_exist(names, "folder", [LOOSE, own_name])
        labelling.check_classes([name for name in names if "/" not in name or labelling.given(name)], "folder")

    for (name, title), members in classes.items():
        role, label, why = labelling.role(name), name.rpartition("/")[2], "as asked"
        if name == LOOSE and names and not labelling.all_normal and not labelling.given(LOOSE):
            role, why = "skip", "being in no class folder, so with no label"
        elif name == LOOSE:
            role, label = _loose_role("" if names else own_name, labelling)
        group = [
            Sample(entry.path, entry.name, kind_of(label, role), masks[entry].path if entry in masks else None)
            for entry in members
        ]
        dataset.add_class(name, f"{title}/", role, group, why)
    return dataset


def _loose_role(own_name: str, labelling: Labelling) -> tuple[Role, str]:
    """How to read images that are in no class folder, and their label. They are good unless a name says otherwise."""
    faulty = ends_in_a_fault(own_name, plainly=True) or fold(own_name) in map(fold, labelling.kinds)
    if role := labelling.given(own_name, LOOSE):
        return role, own_name if faulty or labelling.given(own_name) else LOOSE
    if faulty and not labelling.all_normal:
        labelling.doubt(
            LOOSE,
            f"the images in '{own_name}' have no label, so they would be taken as good. If they are defects, add ",
            Option("anomalous", f"'{own_name}'"),
            "; if they are good, add ",
            ALL_NORMAL,
        )
    # A folder of good images is the usual way to start, so only a preview has that confirmed.
    must_say = labelling.adding or labelling.questions is not None
    if must_say and not labelling.all_normal and not labelling.names_normal(own_name):
        labelling.doubt(LOOSE, "the images have no label, and no name says whether they are good", *ways(LOOSE))
    return "normal", LOOSE


def _class_folder(folders: tuple[str, ...], labelling: Labelling, depth: int) -> tuple[str, ...]:
    """Subfolders belong to their class, but for one that the user names or that says otherwise: `good/rejects`."""
    for end in range(len(folders), depth + 1, -1):
        if labelling.given("/".join(folders[depth:end])):
            return folders[:end]
    role = labelling.role(folders[depth]) if len(folders) > depth + 1 and not labelling.all_normal else "skip"
    for end in range(depth + 2, len(folders) + 1) if role != "skip" else ():
        if (looks_defective if role == "normal" else looks_normal)(folders[end - 1]):
            name = "/".join(folders[depth:end])
            labelling.doubt(
                name,
                f"the folder '{'/'.join(folders[:end])}' is ambiguous: its name says otherwise, but everything under "
                f"'{folders[depth]}' is read as {role}",
                *ways(name),
            )
            return folders[:end]
    return folders[: depth + 1]


def _pair_masks(
    files: list[Entry], labelling: Labelling, depth: int, dataset: Dataset
) -> tuple[list[Entry], dict[Entry, Entry]]:
    """Tell masks from images. Returns the images and their masks, and notes the other masks in `dataset`."""
    folders = _mask_folders(files, labelling, depth)
    images = [entry for entry in files if entry not in folders]
    by_key, masks, spare = {_key(entry.parts): entry for entry in images}, dict[Entry, Entry](), set[Entry]()
    for entry in (each for each in images if _key(each.parts).endswith("_mask")):
        if image := by_key.get(_key(entry.parts).removesuffix("_mask")):
            spare.add(entry)
            if masks.setdefault(image, entry) is not entry:
                dataset.skipped.append(entry.skip("its image has another mask"))
        elif labelling.adding and may_be_a_mask(entry.path):
            spare.add(entry)
            dataset.masks.append(Sample(entry.path, entry.name))
    images = [entry for entry in images if entry not in spare]

    defects = [each for each in images if len(each.parts) > depth + 1 and labelling.role(each.parts[depth]) != "normal"]
    pairs = pair_masks([entry.name for entry in folders], [entry.name for entry in defects])
    unpaired = defaultdict(list)
    for (entry, folder), number in zip(folders.items(), pairs, strict=True):
        if number is not None:
            if masks.setdefault(defects[number], entry) is not entry:
                dataset.skipped.append(entry.skip("its image has another mask"))
        elif labelling.adding:
            dataset.masks.append(Sample(entry.path, entry.name))
        elif labelling.all_normal or any(each is not None for each in pairs):
            dataset.skipped.append(entry.skip("in a folder of masks"))
        else:
            cause = (
                f"the folder '{'/'.join(folder)}' is ambiguous: it looks like masks, but they match no defect's name"
            )
            name = "/".join(folder[depth:])
            labelling.doubt(name, cause, *ways(name))
            unpaired[folder].append(Sample(entry.path, entry.name))
    for folder, members in unpaired.items():
        dataset.add_class("/".join(folder[depth:]), "/".join([*folder, ""]), "skip", members)
    return images, masks


def _mask_folders(files: list[Entry], labelling: Labelling, depth: int) -> dict[Entry, tuple[str, ...]]:
    """The files in folders that look like masks, each with that folder."""
    folders = {entry.parts[: i + 1] for entry in files for i in range(depth, len(entry.parts) - 1)}
    of_siblings = {fold("/".join(folder)) + "_mask" for folder in folders}
    suspects = {
        folder
        for folder in folders
        if (looks_like_masks(folder[-1]) or fold("/".join(folder)) in of_siblings)
        and not labelling.given(folder[-1], "/".join(folder[depth:]))
    }
    found = ((entry, entry.parts[:i]) for entry in files for i in range(len(entry.parts) - 1, 0, -1))
    return {entry: folder for entry, folder in found if folder in suspects}
