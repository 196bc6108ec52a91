"""Find the annotation files among a folder's entries, and parse each. One that cannot be read is refused by name."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from xml.etree import ElementTree

import yaml
from pydantic import ValidationError

from dlmsvdd.data import dataset_limits as limits
from dlmsvdd.data.annotations import coco, cvat, labelme, voc, yolo
from dlmsvdd.data.annotations.shapes import Listed, Shape
from dlmsvdd.data.encodings import decode_text
from dlmsvdd.data.listing import IMAGE_SUFFIXES, Entry, reason_to_ignore
from dlmsvdd.data.subsets import split_named
from dlmsvdd.data.vocabulary import fold, listed
from dlmsvdd.errors import DataError
from dlmsvdd.images.limits import over_limit

_FORMATS = "COCO, YOLO, Pascal VOC, LabelMe and CVAT for images"
# Keys and tags that show annotations in a format that is not read. A camera's notes have none of them.
_GEOMETRY = re.compile(
    r'["<](annotations?|shapes|regions|objects|b(ou)?nd(ing)?_?box(es)?|bbox(es)?|boxes|polygons?|segmentation'
    r'|(rectangle|polygon|brush|keypoint|ellipse)labels)("\s*:|[\s>])',
    re.IGNORECASE,
)
_LABEL_FOLDER = re.compile(r"labels?(txt|_\d)?|ann(otations?)?")
_FAULTS = ValueError, TypeError, KeyError, OverflowError, RecursionError, ElementTree.ParseError, yaml.YAMLError


@dataclass
class Annotations:
    listed: list[Listed] = field(default_factory=list)
    formats: dict[Entry, str] = field(default_factory=dict)  # of each file that was used; empty for a helper
    # The lines of the splits' lists, each with whether it shows that an image with no label file is good.
    lists: list[tuple[Listed, bool]] = field(default_factory=list)


@contextmanager
def refusing(entry: Entry) -> Iterator[None]:
    """Turn a fault in an annotation file into an error that names it."""
    try:
        yield
    except _FAULTS as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:300]
        if isinstance(error, ValidationError):
            cause = f"{'.'.join(map(str, error.errors()[0]['loc'][:4]))}: {error.errors()[0]['msg']}"
        raise DataError(
            f"the annotation file '{entry.name}' cannot be read: {cause}. Mend it, or take it out"
        ) from None


def find_annotations(entries: Sequence[Entry]) -> Annotations:
    found, texts = Annotations(), []
    stems = {_stem(entry) for entry in entries if entry.is_image}
    for entry in (each for each in entries if not each.is_image):
        suffix = PurePosixPath(entry.parts[-1]).suffix.lower()
        with refusing(entry):
            if entry.problem:
                may_annotate = suffix in (".json", ".xml") or any(map(_LABEL_FOLDER.fullmatch, map(fold, entry.parts)))
                if (may_annotate or (suffix == ".txt" and _stem(entry) in stems)) and not reason_to_ignore(entry.parts):
                    raise ValueError(entry.problem)
            elif suffix in (".json", ".xml"):
                beside = _stem(entry) in stems
                if read := (_read_json if suffix == ".json" else _read_xml)(_text(entry), entry, beside):
                    found.formats[entry] = read[0]
                    found.listed += read[1]
            elif suffix in (".txt", ".yaml", ".yml", ".names", ".labels"):
                texts.append(entry)
    _read_segmentations(entries, found)
    _read_yolo(texts, stems, found)
    if found.formats:
        _read_lists([entry for entry in texts if entry not in found.formats], found)
    return found


def _stem(entry: Entry) -> str:
    return fold(entry.name.rpartition(".")[0])


def _text(entry: Entry) -> str:
    if (size := entry.path.stat().st_size) > limits.MAX_ANNOTATION_BYTES:
        raise ValueError(f"it is too large: {over_limit(size, limits.MAX_ANNOTATION_BYTES)}")
    return decode_text(entry.path.read_bytes())[0].replace("\xa0", " ").strip()


def _in_label_folder(entry: Entry) -> bool:
    return any(_LABEL_FOLDER.fullmatch(fold(folder)) for folder in entry.parts[:-1])


def _seems_to_annotate(text: str, entry: Entry, beside: bool) -> bool:
    """Whether a file that cannot be parsed may hold labels."""
    named = re.search(r"annot|label|coco|instances|^result\.", fold(entry.parts[-1]))
    return bool(beside or named or _in_label_folder(entry) or _GEOMETRY.search(text) or '"images"' in text)


def _read_json(text: str, entry: Entry, beside: bool) -> tuple[str, list[Listed]] | None:
    try:
        document = json.loads(text, strict=False)
    except (ValueError, RecursionError):
        if _seems_to_annotate(text, entry, beside):
            raise
        return None
    if coco.is_coco(document):
        return "COCO", coco.read_coco(document, entry)
    if labelme.is_labelme(document):
        return "LabelMe", labelme.read_labelme(document, entry, beside)
    _refuse_other_format(text)
    return None


def _read_xml(text: str, entry: Entry, beside: bool) -> tuple[str, list[Listed]] | None:
    try:
        if "<!ENTITY" in text:
            raise ElementTree.ParseError("it declares XML entities")
        root = ElementTree.fromstring(re.sub(r"^<\?xml.*?\?>", "", text))
    except ElementTree.ParseError:
        if _seems_to_annotate(text, entry, beside):
            raise
        return None
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    if root.tag == "annotation":
        return "VOC", voc.read_voc(root, entry)
    if root.tag == "annotations":
        return "CVAT", cvat.read_cvat(root, entry)
    _refuse_other_format(text)
    return None


def _refuse_other_format(text: str) -> None:
    if _GEOMETRY.search(text):
        raise ValueError(f"it is in none of the formats that are read, which are {_FORMATS}")


def _read_segmentations(entries: Sequence[Entry], found: Annotations) -> None:
    names: dict[int, str] = {}
    pictures = [each for each in entries if each.is_image and "segmentationclass" in map(fold, each.parts[:-1])]
    for entry in [each for each in entries if fold(each.parts[-1]) == "labelmap.txt"] * bool(pictures) + pictures:
        with refusing(entry):
            found.formats[entry] = "VOC" if entry.is_image else ""
            if entry.is_image:
                found.listed += voc.read_segmentation(entry, names)
            else:
                names |= voc.read_label_map(_text(entry))


def _read_yolo(texts: Sequence[Entry], stems: set[str], found: Annotations) -> None:
    """A text file beside an image is a label file only if something shows that the data is YOLO's."""
    names: dict[Entry, dict[int, str]] = {}
    labels: dict[Entry, str] = {}
    is_yolo, image_names = False, {stem.rpartition("/")[2] for stem in stems}
    for entry in texts:
        name = fold(entry.parts[-1])
        with refusing(entry):
            if name.endswith((".yaml", ".yml")):
                if settings := yolo.read_settings(_text(entry)):
                    if "kpt_shape" in settings:
                        raise ValueError("it is for key points; export boxes or polygons")
                    names[entry] = yolo.class_names(settings["names"])
            elif (name in yolo.NAME_FILES or name.endswith(".names")) and _stem(entry) not in stems:
                names[entry] = dict(enumerate(line.strip() for line in _text(entry).splitlines()))
            elif name.endswith(".txt") and not name.startswith("readme") and "imagesets" not in map(fold, entry.parts):
                text = _text(entry)
                signs = _in_label_folder(entry), yolo.looks_like_labels(text), name[:-4] in image_names
                if (shown := sum(signs) > 1) or _stem(entry) in stems:
                    labels[entry], is_yolo = text, is_yolo or shown
    if not (is_yolo or (names and labels)):
        return
    found.formats |= dict.fromkeys(names, "") | dict.fromkeys(labels, "YOLO")
    names_for = cache(lambda folders: _class_names(folders, names))
    for entry, text in labels.items():
        with refusing(entry):
            found.listed += yolo.read_yolo(text, entry, names_for(entry.parts[:-1]))


def _class_names(folders: tuple[str, ...], lists: Mapping[Entry, dict[int, str]]) -> dict[int, str]:
    """Those of the nearest list above a folder of labels, or else of the data's only list."""
    above = [each for each in lists if folders[: len(each.parts) - 1] == each.parts[:-1]]
    nearest = [each for each in above if len(each.parts) == max(len(one.parts) for one in above)]
    chosen = nearest or list(lists) * (len(lists) == 1)
    if any(lists[each] != lists[chosen[0]] for each in chosen):
        raise ValueError(f"{listed(each.name for each in chosen)} name its classes differently")
    return lists[chosen[0]] if chosen else {}


def _read_lists(texts: Sequence[Entry], found: Annotations) -> None:
    """Files such as train.txt give each image's split. In VOC, one such as crack_train.txt tags images with a 1."""
    is_yolo = "YOLO" in found.formats.values()  # which leaves out the label file of a good image
    for entry in (each for each in texts if each.parts[-1].lower().endswith(".txt")):
        label, _, last = entry.parts[-1][:-4].rpartition("_")
        tags = label and "imagesets" in map(fold, entry.parts)
        if not (tags or (split := split_named(last))):
            continue
        with refusing(entry):
            lines = [line.strip() for line in _text(entry).splitlines() if line.strip()]
        found.formats[entry] = ""
        if tags:
            tagged = [match[1] for line in lines if (match := re.fullmatch(r"(.*\S)\s+1", line))]
            found.listed += [Listed(entry, [each], [Shape(label, None)]) for each in tagged if label != "background"]
        else:
            found.lists += [(Listed(entry, [line], split=split), is_yolo and _is_image_name(line)) for line in lines]


def _is_image_name(line: str) -> bool:
    return PurePosixPath(line).suffix.lower() in IMAGE_SUFFIXES
