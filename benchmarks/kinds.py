"""How often the kind of a real defect is named rightly, from a few examples of each."""

import argparse
from collections import Counter
from pathlib import Path

from benchmarks.harness import features_shared, mean_and_deviation, print_table, trained
from benchmarks.sets import InspectionSet, shuffled
from dlmsvdd.data.dataset import Dataset

EXAMPLES = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a set whose test split has several kinds; the examples come from there"
    )
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()

    with features_shared():
        data, runs = InspectionSet.read(given.data), []
        defects = [sample for sample in data.test.samples if sample.anomalous]
        common = [kind for kind, count in Counter(each.kind for each in defects).items() if count >= 2 * EXAMPLES]
        for seed in range(given.seeds):
            order = shuffled(defects, seed)
            known = [sample for kind in common for sample in [s for s in order if s.kind == kind][:EXAMPLES]]
            detector = trained(Dataset(data.good + known), seed=seed)
            runs.append(detector.evaluate(Dataset([sample for sample in defects if sample not in known])).kinds)
    rows = [
        [
            kind,
            "named" if kind in common else "none",
            each.count,
            mean_and_deviation([r[kind].named or 0 for r in runs]),
        ]
        for kind, each in runs[0].items()
    ]
    print_table("Of the defects that were found", ["Kind", "Right answer", "Images", "Given"], rows)


if __name__ == "__main__":
    main()
