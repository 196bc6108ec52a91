"""False alarms and recall when parts move, with and without alignment.

Training sees the middle of each image. A moved image is that window, shifted and turned over the original, so no
border is invented.
"""

import argparse
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel

from benchmarks.harness import kept, print_table, trained
from benchmarks.sets import InspectionSet
from dlmsvdd.data.dataset import Sample
from dlmsvdd.images.decode import decode
from dlmsvdd.stats.ranking import auroc

WINDOW = 0.85  # of each side, which leaves room for the moves on an image twice as long as it is wide
MOST = 0.03, 0.03, 3.0  # across and down, as shares of the window's sides, and degrees


class Figures(BaseModel):
    """Each list has the figure for still parts, and then for moved ones."""

    aligned: bool
    false_alarms: list[float]
    recall: list[float]
    auroc: list[float]


def window(sample: Sample, across: float = 0, down: float = 0, degrees: float = 0) -> Image.Image:
    picture = Image.fromarray(decode(sample.source).squeeze())
    width, height = (round(WINDOW * side) for side in picture.size)
    x = (picture.width - width) // 2 + (0.5 + across) * width
    y = (picture.height - height) // 2 + (0.5 + down) * height
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = cos, -sin, x - (cos * width - sin * height) / 2, sin, cos, y - (sin * width + cos * height) / 2
    return picture.transform((width, height), Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)


def figures(data: InspectionSet, seed: int, **settings: Any) -> Figures:
    detector, test = trained([window(sample) for sample in data.good], seed=seed, **settings), data.test.samples
    bad, moves = np.array([each.anomalous for each in test]), np.random.default_rng(seed).uniform(-1, 1, (len(test), 3))

    def scores(moves: Sequence[np.ndarray]) -> np.ndarray:
        results = detector.score([window(sample, *move) for sample, move in zip(test, moves, strict=True)])
        return np.array([result.score for result in results])

    both = scores(list(0 * moves)), scores(list(MOST * moves))
    return Figures(
        aligned=detector._trained.extractor.aligner is not None,
        false_alarms=[np.mean(each[~bad] > detector.threshold) for each in both],
        recall=[np.mean(each[bad] > detector.threshold) for each in both],
        auroc=[auroc(each, bad) for each in both],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", default=["solar_cells", "juice_bottle", "cookies"], help="of 8-bit images")
    parser.add_argument("--align", nargs="+", default=["auto", "off"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--results", type=Path, help="a folder to keep runs in and resume from")
    given = parser.parse_args()

    def run(data: InspectionSet, align: str, seed: int) -> Figures:
        return kept(
            Figures, given.results, f"{data.name} moves {align} {seed}", lambda: figures(data, seed, align=align)
        )

    rows = []
    for data in (InspectionSet.read(given.data / name) for name in given.sets):
        for align in given.align:
            runs = [run(data, align, seed) for seed in range(given.seeds)]
            means = np.mean([[*each.false_alarms, *each.recall, *each.auroc] for each in runs], axis=0)
            rows.append([data.name, align, "yes" if runs[0].aligned else "no", *means])
    header = [f"{figure}, {state}" for figure in ("False alarms", "Recall", "AUROC") for state in ("still", "moved")]
    print_table("Parts that move", ["Set", "align", "Aligned", *header], rows)


if __name__ == "__main__":
    main()
