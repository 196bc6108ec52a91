"""YOLO: a text file for each image, with a line for each box or polygon in shares of the image's sides."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import yaml

from dlmsvdd.data.annotations import shapes
from dlmsvdd.data.annotations.shapes import Draw, Listed, Shape, number
from dlmsvdd.data.listing import Entry
from dlmsvdd.data.vocabulary import fold

NAME_FILES = "classes.txt", "_darknet.labels", "labels.txt"  # and any that ends in .names
_SHARE = r"-?(?:[01]|[01]?[.,]\d+|\d(?:\.\d+)?e-\d+)"
_LINE = re.compile(rf"\w+(\.0*)?([\s,;]+{_SHARE}){{4,}}[\s,;]*|\d+( \d+){{4}}", re.IGNORECASE)  # or a box in pixels
_SLACK = 0.5  # how far a share may lie outside the image. Pixels would lie much further


def looks_like_labels(text: str) -> bool:
    return any(_LINE.fullmatch(" ".join(line.split()[:9])) for line in text.splitlines()[:5])


def read_settings(text: str) -> dict[str, Any] | None:
    """A data.yaml, in which every value is text. Returns None for any other YAML."""
    if not re.search(r"(?m)^\W?names\W? *:", text):
        return None
    settings = yaml.load(text.expandtabs(4), yaml.BaseLoader)
    return settings if isinstance(settings, dict) and "names" in settings else None


def class_names(names: Any) -> dict[int, str]:
    found = {int(key): name for key, name in names.items()} if isinstance(names, dict) else dict(enumerate(names))
    if isinstance(names, str) or not all(isinstance(name, str) for name in found.values()):
        raise ValueError("`names` must be a list of names, or give one for each number")
    return found


def read_yolo(text: str, source: Entry, names: Mapping[int, str]) -> list[Listed]:
    found = []
    for count, line in enumerate(text.splitlines(), 1):
        if cells := line.split() if " " in line.strip() or "\t" in line else re.findall("[^,;\\s]+", line):
            try:
                label, *values = (number(cell.rstrip(",;")) for cell in cells)
                if label < 0 or label % 1:
                    raise ValueError("a class is a whole number from 0")
                found.append(Shape(names.get(int(label)) or str(int(label)), _draw(values)))
            except ValueError as error:
                raise ValueError(f"line {count}: {error}") from None
    # Ultralytics finds the labels of images/.../a.jpg in labels/.../a.txt.
    folders = list(source.parts[:-1])
    for place in [index for index, name in enumerate(folders) if fold(name) == "labels"][-1:]:
        folders[place] = "images"
    return [Listed(source, ["/".join([*folders, source.parts[-1].rpartition(".")[0]])], found)]


def _draw(values: list[float]) -> Draw:
    """Four values are a box's centre and sides, and more are a polygon. An odd one at the end is a confidence."""
    shares = shapes.points(values[: len(values) // 2 * 2], 2)
    if np.abs(shares - 0.5).max() > 0.5 + _SLACK:
        raise ValueError("coordinates must be shares of the image's sides, from 0 to 1")
    if len(shares) == 2:
        return lambda size: shapes.box((shares[0] + np.outer([-0.5, 0.5], shares[1])) * size[::-1])(size)
    return lambda size: shapes.polygon(shares * size[::-1])(size)
