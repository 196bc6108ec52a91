"""The review loop: train on good images alone, label 20 of a stream, retrain, and test on images that took no part.

The model starts on half of a set's good training images. The stream is the other half and the ten training defects. A
label is the set's own, and as in the service a share of the labels is held out of the retraining.
"""

import argparse
import hashlib
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table, trained
from benchmarks.sets import InspectionSet, each_set, shuffled
from dlmsvdd import Detector
from dlmsvdd.data.dataset import Dataset, Sample
from dlmsvdd.evaluation.review_queue import HOLDOUT, Candidate, certainty, draw_holdout
from dlmsvdd.stats.ranking import auroc

LABELS = 20
ARMS = "Start", "20 from the queue", "20 at random"
FIGURES = "AUROC", "False alarms", "Recall", "Defects among the labels"


def measure(detector: Detector, test: Dataset, labelled: list[Sample]) -> list[float]:
    scores = np.array([result.score for result in detector.score([sample.source for sample in test.samples])])
    bad, flagged = np.array([sample.anomalous for sample in test.samples]), scores > detector.threshold
    found = sum(sample.anomalous for sample in labelled) / LABELS
    return [auroc(scores, bad), flagged[~bad].mean(), flagged[bad].mean(), found]


def retrained(start: list[Sample], labelled: list[Sample], seed: int) -> Detector:
    candidates = [
        Candidate(hashlib.sha256(Path(str(each.source)).read_bytes()).hexdigest(), each.anomalous) for each in labelled
    ]
    held = draw_holdout(candidates, HOLDOUT)
    # An inspector gives a label, and no mask.
    added = [Sample(each.source, each.name, each.kind) for i, each in enumerate(labelled) if i not in held]
    return trained(Dataset(start + added), seed=seed)


def run(data: InspectionSet, seed: int) -> list[list[float]]:
    """The figures of each arm."""
    good = shuffled(data.good, seed)
    start, stream = good[: len(good) // 2], shuffled(good[len(good) // 2 :] + data.defects, seed)
    first = trained(Dataset(start), seed=seed)
    results = first.score([sample.source for sample in stream])
    order = np.argsort([certainty(result.score or 0, first.threshold) for result in results])
    choices = [stream[index] for index in order[:LABELS]], stream[:LABELS]
    return [measure(first, data.test, [])] + [measure(retrained(start, c, seed), data.test, c) for c in choices]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()

    runs = {data.name: np.array([run(data, seed) for seed in range(given.seeds)]) for data in each_set(given.data)}
    runs["mean"] = np.mean(list(runs.values()), axis=0)  # (seeds, arms, figures)
    for column, figure in enumerate(FIGURES):
        print_table(figure, ["Set", *ARMS], [[name, *each[:, :, column].mean(0)] for name, each in runs.items()])
    gains = runs["mean"][:, 1:, 0] - runs["mean"][:, :1, 0]
    print_table("Gain in mean AUROC", ["Seed", *ARMS[1:]], [[seed, *gain] for seed, gain in enumerate(gains)])


if __name__ == "__main__":
    main()
