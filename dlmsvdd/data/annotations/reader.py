"""Label a folder's images by its annotation files. An annotated defect is never good, and nor is an unlisted image."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from dlmsvdd.data.annotations.drawing import draw_mask
from dlmsvdd.data.annotations.finding import Annotations, refusing
from dlmsvdd.data.annotations.matching import Matcher
from dlmsvdd.data.annotations.shapes import Listed
from dlmsvdd.data.folders import read_classes
from dlmsvdd.data.labelling import UNANNOTATED, UNMENTIONED, Labelling, kind_of, ways
from dlmsvdd.data.listing import Entry
from dlmsvdd.data.pairing import pair_masks, shared_start
from dlmsvdd.data.samples import Dataset, Role, Sample, Skipped
from dlmsvdd.data.subsets import choose_split, split_among, split_named
from dlmsvdd.data.vocabulary import ANOMALOUS, ends_in_a_fault, fold, looks_like_masks, looks_normal
from dlmsvdd.errors import DataError, Option

Mentions = dict[Entry, list[Listed]]  # of each image
_TOOL_FOLDERS = "images", "jpegimages", "img", "imgs", "data", "default"


def read_annotated(entries: Sequence[Entry], found: Annotations, labelling: Labelling, split: str) -> Dataset:
    """Images that no annotation mentions go by their class folders, if the data has those."""
    files = [entry for entry in entries if entry not in found.formats]
    masks = _masks_among([entry for entry in files if entry.is_image])
    photographs = [entry for entry in files if entry.is_image and entry not in masks]
    dataset = Dataset([], [entry.skip() for entry in files if not entry.is_image])
    mentions, splits = _match(photographs, found, dataset)
    mentions = _in_split(mentions, splits, split, dataset)
    formats = Counter(filter(None, found.formats.values()))
    dataset.readings[:0] = [f"{name} annotations: {count} file{'s' * (count > 1)}" for name, count in formats.items()]

    categories = sorted({shape.category for each in mentions.values() for one in each for shape in one.shapes} - {""})
    own = *categories, ANOMALOUS, UNANNOTATED, UNMENTIONED
    depth = min(
        (i for each in mentions for i, name in enumerate(each.parts[:-1]) if labelling.names_normal(name)), default=None
    )
    unmentioned = [image for image, each in mentions.items() if not each]
    in_classes = {image: None for image in unmentioned if _class_folder(image, depth)}
    unmentioned = [image for image in unmentioned if image not in in_classes]
    if not in_classes:
        labelling.check_names_exist([*categories, UNANNOTATED, UNMENTIONED], "category", own)
    for name in (each for each in categories if _role(each, labelling) == "anomalous" and not labelling.given(each)):
        if looks_normal(name):
            labelling.doubt(name, f"the category '{name}' is ambiguous: it would be a kind of defect", *ways(name))

    _add_mentioned({image: each for image, each in mentions.items() if each}, labelling, depth, dataset)
    if in_classes:
        defects = [image for image in in_classes if not any(map(labelling.names_normal, image.parts[:-1]))]
        pairs = zip(masks, pair_masks([each.name for each in masks], [each.name for each in defects]), strict=True)
        paired = {defects[number]: mask for mask, number in pairs if number is not None}
        others = replace(labelling, needs_normal=False, elsewhere=own)
        rest = read_classes(list(in_classes), others, depth=depth or 0, known_masks=paired)
        for name in "samples", "skipped", "readings", "classes":
            getattr(dataset, name).extend(getattr(rest, name))
    used = {sample.mask for sample in dataset.samples}
    dataset.skipped.extend(each.skip("a mask beside annotations") for each in masks if each.path not in used)
    role = labelling.given(UNMENTIONED) or ("normal" if labelling.all_normal else "skip")
    members = [Sample(image.path, image.name, kind_of(UNMENTIONED, role)) for image in unmentioned]
    dataset.add_class(UNMENTIONED, "not in the annotations", role, members, "as no annotation file lists the image")
    _check_has_normal(dataset, labelling, len(unmentioned))
    dataset.samples.sort(key=lambda sample: sample.name)
    return dataset


def _masks_among(images: Sequence[Entry]) -> dict[Entry, None]:
    """The files that are named or placed as masks are, and whose stem another image has."""

    def is_placed(entry: Entry) -> bool:
        return any(looks_like_masks(each) or fold(each).startswith("segmentation") for each in entry.parts[shared:-1])

    def stem(entry: Entry) -> str:
        return fold(PurePosixPath(entry.name).stem)

    shared = _shared_depth(images)
    stems = {stem(each) for each in images if not is_placed(each)}
    named = (each for each in images if is_placed(each) or stem(each).endswith("_mask"))
    return dict.fromkeys(each for each in named if stem(each).removesuffix("_mask") in stems)


def _shared_depth(images: Iterable[Entry]) -> int:
    """How many top folders hold every image, and so say nothing of any."""
    paths = sorted(image.parts[:-1] for image in images)
    return shared_start(paths[0], paths[-1]) if paths else 0


def _class_folder(image: Entry, depth: int | None) -> str | None:
    """The folder beside `good` that holds an image, unless that is only where a tool keeps images."""
    name = image.parts[depth] if depth is not None and len(image.parts) > depth + 1 else None
    return None if name is None or fold(name) in _TOOL_FOLDERS or split_named(name) else name


def _match(images: Sequence[Entry], found: Annotations, dataset: Dataset) -> tuple[Mentions, dict[Entry, str | None]]:
    """What is said of each image, and its split."""
    mentions: Mentions = {image: [] for image in images}
    matcher, splits = Matcher(images), {image: split_among(image.parts[:-1]) for image in images}
    astray = False  # a defect whose image was not found may be any of those that only a list names
    for each, mentioned in [*((one, None) for one in found.listed), *found.lists]:
        with refusing(each.source):
            matches = matcher.find(each)
        if not matches and each.embedded:
            matches = [replace(each.source, is_image=True)]
        elif not matches and mentioned is not False:
            astray |= bool(each.shapes)
            name = each.paths[-1] or each.paths[0]
            dataset.skipped.append(Skipped(name, f"{each.source.name} lists it, but it is missing"))
        for image in matches:
            mentions.setdefault(image, []).extend([each] * (mentioned is None or (mentioned and not astray)))
            splits[image] = each.split or splits.get(image) or split_among(each.source.parts[:-1])
    return mentions, splits


def _in_split(mentions: Mentions, splits: dict[Entry, str | None], asked: str, dataset: Dataset) -> Mentions:
    """A lone split is read whatever its name. Beside others, images that are in none count as train."""
    if not any(splits.values()):
        return mentions
    counts = Counter(split or "train" for split in splits.values())
    chosen, *others = choose_split(asked if len(counts) > 1 else min(counts), counts)
    if chosen not in (*counts, "all"):
        if asked != "train":
            raise DataError(f"the data has no split {chosen}; it has {' and '.join(others)}")
        chosen, *others = others
    dataset.splits.extend([chosen, *others])
    if chosen == "all":
        return mentions
    dataset.readings.extend(f"the split {other}: {counts[other]} not read" for other in others)
    return {image: each for image, each in mentions.items() if (splits[image] or "train") == chosen}


def _role(category: str, labelling: Labelling) -> Role:
    """`all_normal` does not reach annotated defects: only its own name makes a category good."""
    return labelling.given(category or ANOMALOUS) or ("normal" if labelling.names_normal(category) else "anomalous")


def _add_mentioned(mentions: Mentions, labelling: Labelling, depth: int | None, dataset: Dataset) -> None:
    classes: dict[tuple[str, Role], list[Sample]] = defaultdict(list)
    shared = _shared_depth(mentions)
    for image, each in mentions.items():
        source = next((one.embedded for one in each if one.embedded and one.source.path == image.path), image.path)
        roles = {shape.category: _role(shape.category, labelling) for one in each for shape in one.shapes}
        defects = [replace(one, shapes=[s for s in one.shapes if roles[s.category] == "anomalous"]) for one in each]
        if "anomalous" in roles.values():
            name, mask, problem = draw_mask(source, defects)
            with refusing(each[0].source):
                kind = kind_of(
                    f"class {name}" if name.isdecimal() else " ".join(name.split()) or ANOMALOUS, "anomalous"
                )
            classes[name or ANOMALOUS, "anomalous"].append(Sample(source, image.name, kind, mask))
            if problem:
                dataset.skipped.append(Skipped(f"the mask of {image.name}", f"{problem}; the image is used without it"))
        elif _in_defect_folder(image, labelling, depth, shared) and not labelling.all_normal:
            dataset.skipped.append(Skipped(image.name, "its folder says defective, and its annotations show no defect"))
        elif roles:
            name = max(roles, key=lambda category: roles[category] == "skip")
            classes[name or ANOMALOUS, roles[name]].append(Sample(source, image.name))
        else:
            role = labelling.given(UNANNOTATED) or "normal"
            classes[UNANNOTATED, role].append(Sample(source, image.name, kind_of(UNANNOTATED, role)))
    for (name, role), members in sorted(classes.items()):
        title = "listed with no annotation" if name == UNANNOTATED else f"category '{name}'"
        dataset.add_class(name, title, role, members)


def _in_defect_folder(image: Entry, labelling: Labelling, depth: int | None, shared: int) -> bool:
    """`depth` is that of the class folders, if any. The first `shared` folders hold every image, so say nothing."""
    folders = image.parts[:-1]
    if any(map(labelling.names_normal, folders)):
        return False
    return bool(_class_folder(image, depth)) or any(map(ends_in_a_fault, folders[shared:]))


def _check_has_normal(dataset: Dataset, labelling: Labelling, unmentioned: int) -> None:
    lacks_normal = labelling.needs_normal and all(sample.anomalous for sample in dataset.samples)
    if lacks_normal and unmentioned and not labelling.given(UNMENTIONED):
        cause = f"the annotations list no good image, and do not mention {unmentioned}. If those are good, add "
        labelling.doubt(UNMENTIONED, cause, Option("normal", UNMENTIONED))
