"""Pascal VOC: an XML file of objects for each image, and perhaps a picture of its classes in SegmentationClass/."""

import re
from collections.abc import Mapping
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np

from dlmsvdd.data.annotations import shapes
from dlmsvdd.data.annotations.shapes import Draw, Listed, Shape, number
from dlmsvdd.data.listing import Entry
from dlmsvdd.data.vocabulary import ANOMALOUS, fold
from dlmsvdd.images.decode import decode
from dlmsvdd.images.geometry import Size
from dlmsvdd.images.masks import resize_mask

_BLACK, _VOID = 0, 0xE0E0C0  # the second outlines objects


def read_voc(root: Element, source: Entry) -> list[Listed]:
    database = fold(root.findtext("source/database") or "")
    found = [
        Shape(each.findtext("name", "").strip() or ANOMALOUS, _draw(each, database))
        for each in root.iter("object")
        if each.findtext("deleted", "").strip() != "1"
    ]
    size = shapes.stated_size(*(root.findtext(f"size/{side}", "").strip() for side in ("height", "width")))
    folder, name, path = (root.findtext(tag, "").strip() for tag in ("folder", "filename", "path"))
    return [
        Listed(
            source, [source.name.rpartition(".")[0], path, name and f"{folder}/{name}".lstrip("/"), name], found, size
        )
    ]


def _draw(shape: Element, database: str) -> Draw | None:
    """VOC counts pixels from 1, and includes both ends. Roboflow adds 1 to edges; labelImg and CVAT give edges."""
    shift = "roboflow" in database
    if (outline := shape.find("polygon")) is not None:
        cells = [number(each.text or "") for each in outline.iter() if re.fullmatch(r"[xy]\d*", each.tag)]
        return shapes.polygon(shapes.points(cells) - shift)
    if (box := shape.find("bndbox")) is None:
        return None
    corners = shapes.points([number(box.findtext(name, "")) for name in ("xmin", "ymin", "xmax", "ymax")])
    if shift:
        return shapes.box(corners - 1)
    are_edges = database == "unknown" or (corners % 1).any() or not corners.all()
    return shapes.box(corners if are_edges else corners - [[1], [0]])


def read_label_map(text: str) -> dict[int, str]:
    """CVAT's labelmap.txt, with lines such as `crack:250,50,83::`, as a name for each colour."""
    rows = re.findall(r"(?m)^([^#:\n][^:\n]*):(\d{1,3}),(\d{1,3}),(\d{1,3})", text)
    return {(int(red) << 16) + (int(green) << 8) + int(blue): name.strip() for name, red, green, blue in rows}


def read_segmentation(source: Entry, names: Mapping[int, str]) -> list[Listed]:
    def draw(colour: int, size: Size) -> np.ndarray:
        return resize_mask(_colours(source) == colour, size)

    colours = _colours(source)
    marked = [each for each in np.unique(colours).tolist() if each not in (_BLACK, _VOID)]
    if len(marked) > 256:
        raise ValueError("it has over 256 colours, so it is no picture of classes")
    found = [Shape(names.get(each, ""), partial(draw, each)) for each in marked if names.get(each) != "background"]
    return [Listed(source, [source.name.rpartition(".")[0]], found, colours.shape, exact=bool(found))]


def _colours(source: Entry) -> np.ndarray:
    pixels = decode(source.path).astype(np.int32)
    return np.asarray((pixels[..., 0] << 16) + (pixels[..., pixels.shape[2] // 2] << 8) + pixels[..., -1])
