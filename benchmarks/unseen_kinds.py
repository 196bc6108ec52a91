"""Train with ten defects of one kind, taken from `test/`, and measure AUROC on the other kinds."""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.harness import features_shared, print_table, trained
from benchmarks.sets import InspectionSet, shuffled
from dlmsvdd.data.dataset import Dataset

KNOWN = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="one set with several kinds of defect")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()

    data = InspectionSet.read(given.data)
    counts = Counter(sample.kind for sample in data.test.samples if sample.kind)
    areas: dict[str, list[list[float | None]]] = {kind: [] for kind, count in counts.items() if count >= KNOWN}
    with features_shared():
        for seed in range(given.seeds):
            good_only = trained(Dataset(data.good), seed=seed)
            for kind, runs in areas.items():
                known = shuffled([sample for sample in data.test.samples if sample.kind == kind], seed)[:KNOWN]
                others = Dataset([sample for sample in data.test.samples if sample.kind != kind])
                detectors = good_only, trained(Dataset(data.good + known), seed=seed)
                runs.append([detector.evaluate(others).auroc for detector in detectors])
    means = {kind: np.array(runs).mean(0) for kind, runs in areas.items()}
    means["mean"] = np.mean(list(means.values()), axis=0)
    rows = [[kind, before, after, after - before] for kind, (before, after) in means.items()]
    print_table("AUROC on the other kinds", ["Trained on", "Good only", "With ten", "Change"], rows)


if __name__ == "__main__":
    main()
