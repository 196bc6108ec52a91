"""Read a folder of images, a folder of class folders, or an MVTec-style root."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath

from dlmsvdd.data.labels import Labelling, fold, looks_defective, looks_like_masks, looks_normal
from dlmsvdd.data.listing import Entry
from dlmsvdd.data.samples import Dataset, Sample, Skipped, reading
from dlmsvdd.errors import DataError

SPLITS = ("train", "test")
_GROUND_TRUTH = "ground_truth"


def read_folders(entries: Sequence[Entry], labelling: Labelling, split: str) -> Dataset:
    tops = {entry.parts[0] for entry in entries if entry.is_image and len(entry.parts) > 1}
    if any(fold(top) in SPLITS for top in tops) and not any(labelling.names_normal(top) for top in tops):
        return _read_split(entries, labelling, split)
    return _read_classes(entries, labelling, depth=0, ground_truth={})


def _key(parts: Sequence[str]) -> str:
    """Return the key that pairs a mask with its image: the relative path without suffix or letter case."""
    return fold("/".join((*parts[:-1], PurePosixPath(parts[-1]).stem)))


def _read_split(entries: Sequence[Entry], labelling: Labelling, split: str) -> Dataset:
    by_top = defaultdict(list)
    for entry in entries:
        by_top[fold(entry.parts[0]) if len(entry.parts) > 1 else ""].append(entry)
    (other,) = set(SPLITS) - {split}
    own, others, truths = (by_top.pop(name, []) for name in (split, other, _GROUND_TRUTH))
    if not any(entry.is_image for entry in own):
        purpose = "training" if split == "train" else "evaluation"
        raise DataError(
            f"{purpose} reads {split}/, which is missing or has no images; to use {other}/, give that folder"
        )

    masks = {_key(entry.parts[1:]): entry for entry in truths if entry.is_image}
    masks |= {key.removesuffix("_mask"): entry for key, entry in masks.items()}
    other_keys = {_key(entry.parts[1:]) for entry in others if entry.is_image}
    other_masks = {masks[key] for key in other_keys & masks.keys()}
    name_clashes = 0
    if split == "train":  # by convention a mask is the test image's, where both splits have that name
        name_clashes = sum(masks.get(_key(entry.parts[1:])) in other_masks for entry in own if entry.is_image)
        masks = {key: mask for key, mask in masks.items() if mask not in other_masks}

    dataset = _read_classes(own, labelling, depth=1, ground_truth=masks)
    used = {sample.mask for sample in dataset.samples}
    skipped = [
        entry.skip("a mask with no image") for entry in truths if entry.path not in used and entry not in other_masks
    ]
    readings = [f"{_GROUND_TRUTH}/: {name_clashes} left to the test images of the same name"] if name_clashes else []
    if other_keys:
        readings.append(f"{other}/: not read")
    for top, strays in by_top.items():
        skipped += [entry.skip(f"outside {split}/") for entry in strays]
        if top and any(entry.is_image for entry in strays):
            readings.append(f"{strays[0].parts[0]}/: not read")
    return Dataset(dataset.samples, dataset.skipped + skipped, dataset.readings + readings)


def _read_classes(
    entries: Sequence[Entry], labelling: Labelling, *, depth: int, ground_truth: Mapping[str, Entry]
) -> Dataset:
    """Read the images under one folder, which is ``depth`` levels below the data root."""
    images, skipped = _without_mask_folders([entry for entry in entries if entry.is_image], labelling, depth)
    skipped += [entry.skip() for entry in entries if not entry.is_image]
    if not images:
        return Dataset([], skipped)
    keys = {_key(entry.parts) for entry in images}
    beside = {key[:-5]: entry for entry in images if (key := _key(entry.parts)).endswith("_mask") and key[:-5] in keys}

    classes: dict[str, list[Entry]] = defaultdict(list)  # "" holds the images that are in no class folder
    for entry in images:
        key = _key(entry.parts)
        if not (key.endswith("_mask") and key[:-5] in beside):
            classes[entry.parts[depth] if len(entry.parts) > depth + 1 else ""].append(entry)
        elif beside[key[:-5]] is not entry:
            skipped.append(entry.skip("its image has another mask"))
    prefix = "".join(f"{part}/" for part in images[0].parts[:depth])
    readings = []
    if names := [name for name in classes if name]:
        labelling.check_classes(names, "folder")
        if not labelling.all_normal:
            _check_subfolders(images, labelling, depth)
            if loose := classes.pop("", []):
                skipped += [entry.skip("beside the class folders, so it has no label") for entry in loose]
                readings.append(f"{prefix or './'}: {len(loose)} skipped, being in no class folder")
    else:
        labelling.check_names_exist(names, "folder")

    samples = []
    for name, members in classes.items():
        kind = None if not name or labelling.is_normal(name) else name
        group = []
        for entry in members:
            mask = beside.get(_key(entry.parts)) or ground_truth.get(_key(entry.parts[depth:]))
            group.append(Sample(entry.path, entry.name, kind, mask.path if mask else None))
        samples += group
        readings.append(reading(f"{prefix}{name}/" if name else prefix or "./", group))
    return Dataset(samples, skipped, readings)


def _without_mask_folders(images: list[Entry], labelling: Labelling, depth: int) -> tuple[list[Entry], list[Skipped]]:
    """Refuse folders that look like masks, which would be read as a class. With ``all_normal``, skip them."""
    folders = {entry.parts[: i + 1] for entry in images for i in range(depth, len(entry.parts) - 1)}
    of_siblings = {fold("/".join(folder)) + "_mask" for folder in folders}
    suspects = {
        folder
        for folder in folders
        if (looks_like_masks(folder[-1]) or fold("/".join(folder)) in of_siblings) and not labelling.named(folder[-1])
    }
    if suspects and not labelling.all_normal:
        raise DataError(
            f"the folder '{'/'.join(min(suspects))}' is ambiguous: it looks like masks, not like a class of "
            "images. Move it out, or pair the masks with their images: as <stem>_mask.png beside each, in "
            "ground_truth/<kind>/ beside train/, or in a manifest"
        )
    inside = {entry for entry in images if any(entry.parts[:i] in suspects for i in range(len(entry.parts)))}
    kept = [entry for entry in images if entry not in inside]
    return kept, [entry.skip("in a folder of masks") for entry in inside]


def _check_subfolders(images: Sequence[Entry], labelling: Labelling, depth: int) -> None:
    for folder in sorted({entry.parts[:-1] for entry in images if len(entry.parts) > depth + 2}):
        normal = labelling.is_normal(folder[depth])
        if any(map(looks_defective if normal else looks_normal, folder[depth + 1 :])):
            raise DataError(
                f"the folder '{'/'.join(folder)}' is ambiguous: its name says otherwise, but everything under "
                f"'{folder[depth]}' is read as {'normal' if normal else 'anomalous'}. Move it or rename it"
            )
