"""The false-alarm rate on random splits of each inspection set's good images: two thirds train, and the rest test."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table, trained
from benchmarks.sets import InspectionSet, each_set, shuffled
from dlmsvdd.data.dataset import Dataset
from dlmsvdd.calibration.conformal import scores_needed

TARGETS = 0.05, 0.01


def alarm_rates(data: InspectionSet, seed: int, with_defects: bool) -> list[float]:
    """For each target; NaN for one that the model warns it cannot promise."""
    good = shuffled(data.good + [sample for sample in data.test.samples if not sample.anomalous], seed)
    count = 2 * len(good) // 3
    # Pictures are split at random, so the test has the same parts, and the threshold is not to be set for new ones.
    detector = trained(Dataset(good[:count] + (data.defects if with_defects else [])), seed=seed, groups="off")
    scores = np.array([result.score for result in detector.score([sample.source for sample in good[count:]])])
    return [
        float(np.mean(scores > detector.with_rates(false_alarm_rate=target).threshold))
        if detector.record.counts["calibration"] >= scores_needed(target)
        else np.nan
        for target in TARGETS
    ]


def summary(rates: np.ndarray) -> list[str]:
    """For each target, the mean in percent and its standard error."""
    columns = [100 * column[np.isfinite(column)] for column in rates.T]
    return [
        f"{c.mean():.2f} ± {c.std(ddof=1) / len(c) ** 0.5:.2f}" if len(c) > 1 else "too few images" for c in columns
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument("--splits", type=int, default=10, help="of each set, with good images only")
    parser.add_argument("--splits-with-defects", type=int, default=4, help="of each set")
    given = parser.parse_args()

    good, known = {}, []
    for data in each_set(given.data, given.sets):
        good[data.name] = np.array([alarm_rates(data, seed, False) for seed in range(given.splits)])
        known += [alarm_rates(data, given.splits + seed, True) for seed in range(given.splits_with_defects)]
    rates = good | {"all sets": np.concatenate(list(good.values())), "all sets, with known defects": np.array(known)}
    rows = [[name, len(each), *summary(each)] for name, each in rates.items() if len(each)]
    print_table("False alarms", ["Set", "Splits", *(f"Target {target:.0%}" for target in TARGETS)], rows)


if __name__ == "__main__":
    main()
