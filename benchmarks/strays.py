"""Recall with one defect hidden among 10, 24 or 100 good training images, and what the warnings say of it."""

import argparse
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import print_table, trained
from benchmarks.sets import InspectionSet, each_set, shuffled
from dlmsvdd.data.dataset import Dataset


def figures(data: InspectionSet, count: int, seed: int) -> list[object]:
    good, hidden = shuffled(data.good, seed)[:count], shuffled(data.defects, seed)[0]
    clean, spoiled = (
        trained(Dataset(images), seed=seed) for images in (good, [*good, replace(hidden, kind=None, mask=None)])
    )
    defects = [sample.source for sample in data.test.samples if sample.anomalous]
    caught = [sum(result.verdict == "anomalous" for result in each.score(defects)) for each in (clean, spoiled)]
    named = any(f"'{hidden.name}'" in warning for warning in spoiled.record.warnings)
    return [*(each / len(defects) for each in caught), "yes" if named else "no"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument("--counts", nargs="+", type=int, default=[10, 24, 100], help="of good images")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()

    rows = (
        [data.name, count, seed, *figures(data, count, seed)]
        for data in each_set(given.data, given.sets)
        for count in given.counts
        for seed in range(given.seeds)
        if count <= len(data.good)
    )
    print_table("Recall", ["Set", "Good images", "Seed", "Clean", "With a hidden defect", "A warning names it"], rows)


if __name__ == "__main__":
    main()
