"""The drift alarm, on streams drawn from real scores.

Each set's model is trained on a third of its good images, and scores the others as they are and under a change whose
strength is found to triple the false alarms. Calibration scores and streams are drawn from those, with replacement.
"""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from benchmarks.harness import features_shared, print_table, trained
from benchmarks.sets import InspectionSet, shuffled
from dlmsvdd import Detector
from dlmsvdd.data.dataset import Dataset
from dlmsvdd.evaluation.drift import drift_levels
from dlmsvdd.stats.calibration import calibrate

CALIBRATION, STREAM, BEFORE, WITHIN = 200, 1000, 300, 200
RATE, DEFECT_SHARE = 0.05, 0.02
Change = Callable[[Image.Image, float], Image.Image]


def expose(picture: Image.Image, stops: float) -> Image.Image:
    return picture.point(lambda value: min(255, round(value * 2**stops)))


CHANGES: dict[str, Change] = {
    "blur": lambda picture, strength: picture.filter(ImageFilter.GaussianBlur(strength * max(picture.size) / 256)),
    "darker": lambda picture, strength: expose(picture, -strength),
    "brighter": expose,
}


def scores_of(detector: Detector, images: Sequence) -> np.ndarray:
    return np.array([result.score for result in detector.score(images)])


def bracket(detector: Detector, pictures: list[Image.Image], change: Change, clean: np.ndarray) -> np.ndarray:
    """Rows of scores under two near strengths, either side of tripling. No rows if strength 8 does not triple."""
    threshold = np.quantile(clean, 1 - RATE)
    low, high, rows = 0.0, np.inf, [clean, clean]
    while high - low > 0.25 * max(low, 0.5):
        if (strength := max(0.5, 2 * low) if high == np.inf else (low + high) / 2) > 8:
            return np.empty((0, len(clean)))
        scores = scores_of(detector, [change(picture, strength) for picture in pictures])
        if np.mean(scores > threshold) >= 3 * RATE:
            high, rows[1] = strength, scores
        else:
            low, rows[0] = strength, scores
    return np.array(rows)


def score_set(root: Path) -> dict[str, np.ndarray]:
    data = InspectionSet.read(root)
    good = shuffled(data.good + [sample for sample in data.test.samples if not sample.anomalous], 0)
    if len(good) < CALIBRATION:
        return {}
    detector = trained(Dataset(good[: len(good) // 3]))
    pictures = [Image.open(str(sample.source)).convert("RGB") for sample in good[len(good) // 3 :]]
    clean, defects = scores_of(detector, pictures), [each.source for each in data.test.samples if each.anomalous]
    changed = {name: bracket(detector, pictures, change, clean) for name, change in CHANGES.items()}
    return {"clean": clean, "defects": scores_of(detector, defects), **changed}


def score_cells(models: int) -> dict[str, np.ndarray]:
    """The p-values of every other good ELPV cell, from models that are trained and calibrated on 200."""
    from dlmsvdd.service.demo.cells import all_cells

    cells, rows = all_cells().good, []
    with features_shared():
        for seed in range(models):
            order = [cells[index] for index in np.random.default_rng(seed).permutation(len(cells))]
            detector = trained(order[:CALIBRATION], seed=seed)
            p_values = [result.p_value for result in detector.score(order[CALIBRATION:])]
            rows.append([detector.record.counts["calibration"], *p_values])
    return {"p_values": np.array(rows)}


def alarms(rng: np.random.Generator, clean: np.ndarray, stream: np.ndarray) -> np.ndarray:
    """Whether the alarm is on after each image, with new calibration scores."""
    calibration = calibrate(rng.choice(clean, CALIBRATION))
    return drift_levels([calibration.p_value(score) for score in stream], CALIBRATION) > 1


def mixed(rng: np.random.Generator, usual: np.ndarray, other: np.ndarray, share: float, count: int) -> np.ndarray:
    return np.where(rng.random(count) < share, rng.choice(other, count), rng.choice(usual, count))


def simulate(scores: dict[str, np.ndarray], streams: int) -> list[object]:
    rng, clean, row = np.random.default_rng(0), scores["clean"], list[object]()
    for share in (0, DEFECT_SHARE):
        draws = (mixed(rng, clean, scores["defects"], share, STREAM) for _ in range(streams))
        row.append(float(np.mean([alarms(rng, clean, stream).any() for stream in draws])))
    for name in CHANGES:
        if not len(scores[name]):
            row.append("never triples")
            continue
        # The two strengths are mixed so that false alarms are tripled exactly.
        weak, strong = (scores[name] > np.quantile(clean, 1 - RATE)).mean(1)
        share, delays = (3 * RATE - weak) / (strong - weak), []
        for _ in range(streams):
            after = mixed(rng, scores[name][0], scores[name][1], share, WITHIN)
            on = alarms(rng, clean, np.concatenate([rng.choice(clean, BEFORE), after]))
            if not on[:BEFORE].any():
                delays.append(int(on[BEFORE:].argmax()) + 1 if on.any() else np.inf)
        row.append(f"{100 * np.isfinite(delays).mean():.1f} ({np.median(delays):.0f})")
    return row


def kept(file: Path | None, compute: Callable[..., dict[str, np.ndarray]], given: object) -> dict[str, np.ndarray]:
    if file is not None and file.exists():
        return dict(np.load(file))
    scores = compute(given)
    if file is not None:
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, allow_pickle=False, **scores)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--streams", type=int, default=1000, help="for each figure")
    parser.add_argument("--models", type=int, default=8, help="of the ELPV cells, which need the demo extra")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the scores for the next run")
    given = parser.parse_args()

    rows = []
    for root in sorted(path for path in given.data.iterdir() if path.is_dir()):
        if scores := kept(given.keep and given.keep / f"{root.name}.npz", score_set, root):
            rows.append([root.name, *simulate(scores, given.streams)])
    header = ["Set", "No change", f"No change, {DEFECT_SHARE:.0%} defects", *CHANGES]
    print_table("Streams with an alarm; for a change, with the median delay in images", header, rows)

    if given.models:
        rng, rows = np.random.default_rng(0), []
        cells = kept(given.keep and given.keep / f"elpv-{given.models}.npz", score_cells, given.models)
        for seed, (count, *p_values) in enumerate(cells["p_values"]):
            streams = (rng.permutation(p_values)[:STREAM] for _ in range(given.streams))
            fired = np.mean([drift_levels(stream, int(count)).max() > 1 for stream in streams])
            rows.append([seed, f"{np.mean(p_values):.3f}", float(fired)])
        print_table("Models with their own calibration, and no change", ["Seed", "Mean p-value", "Alarms"], rows)


if __name__ == "__main__":
    main()
