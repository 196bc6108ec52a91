"""Teach each set's model five test images that it gets wrong, and measure it on the others."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table, timed, trained
from benchmarks.sets import InspectionSet
from dlmsvdd import Detector
from dlmsvdd.data.dataset import Dataset
from dlmsvdd.stats.ranking import auroc

TAUGHT = 5
HEADER = ["Taught: good, defects", "Right after", "Time, % of training", "Promise"]
HEADER += [f"{figure} {when}" for figure in ("AUROC", "False alarms", "Recall") for when in ("before", "after")]


def figures(data: InspectionSet, detector: Detector, seconds: float, seed: int) -> list[object]:
    """False rejects and misses are taken in turn, as long as there are both."""
    samples = data.test.samples
    bad = np.array([sample.anomalous for sample in samples])

    def scores(model: Detector) -> np.ndarray:
        return np.array([result.score for result in model.score([sample.source for sample in samples])])

    before = scores(detector)
    wrong = np.random.default_rng(seed).permutation(np.flatnonzero((before > detector.threshold) != bad))
    turns = np.where(bad[wrong], bad[wrong].cumsum(), (~bad[wrong]).cumsum())
    taught = np.isin(np.arange(len(samples)), wrong[turns.argsort(kind="stable")][:TAUGHT])
    if not taught.any():
        return ["none is wrong"]
    updated, spent = timed(detector.updated, Dataset([samples[index] for index in np.flatnonzero(taught)]))
    after, rest = scores(updated), bad[~taught]
    both = before[~taught], after[~taught]
    return [
        f"{(taught & ~bad).sum()}, {(taught & bad).sum()}",
        int(((after > updated.threshold) == bad)[taught].sum()),
        spent / seconds,
        "holds" if updated.record.updates[-1].promise_holds else "in doubt",
        *(auroc(each, rest) for each in both),
        *(float(np.mean(each[side] > detector.threshold)) for side in (~rest, rest) for each in both),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", required=True)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()

    rows = []
    for data in (InspectionSet.read(given.data / name) for name in given.sets):
        for seed in range(given.seeds):
            detector, seconds = timed(lambda: trained(Dataset(data.good), seed=seed))  # noqa: B023 - called at once
            rows.append([data.name, seed, *figures(data, detector, seconds, seed)])
    print_table("After an update, on the other test images", ["Set", "Seed", *HEADER], rows)


if __name__ == "__main__":
    main()
