"""One class against the rest, on ResNet-18 at 128 pixels: the defaults against peers."""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

from benchmarks.embeddings import embed_with
from benchmarks.harness import features_shared, print_table, trained
from dlmsvdd import Detector

NORMALS, ANOMALIES = 500, (0, 5, 50)
Scores = Iterator[tuple[str, np.ndarray]]


def against_peers(good: np.ndarray, bad: np.ndarray, test: np.ndarray, seed: int) -> Scores:
    """The peers get the unit embeddings that the detector's whole-image view reads."""
    detector = trained({"good": good, "other": list(bad)}, image_size=128, seed=seed)
    yield "dlmsvdd", _scores(detector, test)
    normal, queries = _embed(detector, good), _embed(detector, test)
    yield "2-NN", NearestNeighbors(n_neighbors=2).fit(normal).kneighbors(queries)[0].mean(1)
    if len(bad):
        points = np.concatenate([normal, _embed(detector, bad)])
        for strength in (1, 10):
            model = LogisticRegression(C=strength, class_weight="balanced", max_iter=1000)
            model.fit(points, np.arange(len(points)) >= len(normal))
            yield f"Logistic regression, C {strength}", model.decision_function(queries)


def _scores(detector: Detector, images: np.ndarray) -> np.ndarray:
    return np.array([result.score for result in detector.score(images)])


def _embed(detector: Detector, images: np.ndarray) -> np.ndarray:
    return embed_with(detector._trained.extractor, list(images))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="an npz of x_train, y_train, x_test and y_test; uint8, NHWC")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()

    data = dict(np.load(given.data))
    areas: dict[tuple[int, str], list[float]] = defaultdict(list)
    with features_shared():
        for label in np.unique(data["y_train"]):
            good = data["x_train"][data["y_train"] == label][:NORMALS]
            others = np.random.default_rng([given.seed, label]).permutation(data["x_train"][data["y_train"] != label])
            for count in ANOMALIES:
                for name, scores in against_peers(good, others[:count], data["x_test"], given.seed):
                    areas[count, name].append(float(roc_auc_score(data["y_test"] != label, scores)))
    rows = [[*key, f"{100 * np.mean(each):.2f}", min(each), max(each)] for key, each in areas.items()]
    print_table("AUROC over the classes", ["Anomalies", "Method", "Mean", "Lowest", "Highest"], rows)


if __name__ == "__main__":
    main()
