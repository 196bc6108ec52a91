"""Train with ten defects, taken from `test/`, and measure AUROC on kinds that were not among them."""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import features_shared, print_table, trained
from benchmarks.sets import InspectionSet, shuffled
from dlmsvdd.data.dataset import Dataset

KNOWN = 10


def areas(data: InspectionSet, seed: int, one_kind: bool) -> Iterator[tuple[str, list[float | None]]]:
    """For each kind, AUROC with good images only and with the ten. They are of the other kinds, or of `one_kind`."""
    good_only, samples = trained(Dataset(data.good), seed=seed), data.test.samples
    for kind, count in Counter(sample.kind for sample in samples).items():
        if kind and count >= KNOWN:
            seen = {sample.kind for sample in samples if sample.kind and (sample.kind == kind) == one_kind}
            known = shuffled([sample for sample in samples if sample.kind in seen], seed)[:KNOWN]
            unseen = Dataset([sample for sample in samples if sample.kind not in seen])
            detectors = good_only, trained(Dataset(data.good + known), seed=seed)
            yield kind, [detector.evaluate(unseen).auroc for detector in detectors]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="one set with several kinds of defect")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--one-kind", action="store_true", help="train on one kind, in place of leaving one out")
    given = parser.parse_args()

    data = InspectionSet.read(given.data)
    with features_shared():
        runs = [dict(areas(data, seed, given.one_kind)) for seed in range(given.seeds)]
    means = {kind: np.array([run[kind] for run in runs]).mean(0) for kind in runs[0]}
    means["mean"] = np.mean(list(means.values()), axis=0)
    rows = [[kind, before, after, after - before] for kind, (before, after) in means.items()]
    header = ["Trained on" if given.one_kind else "Left out", "Good only", "With ten", "Change"]
    print_table("AUROC on the kinds that were never seen", header, rows)


if __name__ == "__main__":
    main()
