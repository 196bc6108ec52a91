"""The drift alarm, on streams drawn from real results.

Each set's model is trained on a third of its good images, with the network frozen. It scores the others as they are,
and under each change. Calibration images and streams are drawn from those, with replacement.
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image, ImageChops, ImageFilter
from pydantic import BaseModel

from benchmarks.harness import kept, print_table, trained
from benchmarks.sets import InspectionSet, shuffled
from dlmsvdd import Detector
from dlmsvdd.calibration.baseline import baseline_of
from dlmsvdd.calibration.conformal import calibrate
from dlmsvdd.data.dataset import Dataset
from dlmsvdd.evaluation.drift import levels_by_cause
from dlmsvdd.results import Conditions, DriftCause

CALIBRATION, STREAM, BEFORE, WITHIN = 200, 1000, 300, 200
RATE, DEFECT_SHARE = 0.05, 0.02
Change = Callable[[Image.Image, float], Image.Image]
Rows = list[list[float]]  # for each image, its score and then its conditions


def expose(picture: Image.Image, stops: float) -> Image.Image:
    return picture.point(lambda value: min(255, round(value * 2**stops)))


def blur(picture: Image.Image, strength: float) -> Image.Image:
    return picture.filter(ImageFilter.GaussianBlur(strength * max(picture.size) / 256))


def warm(picture: Image.Image) -> Image.Image:
    return ImageChops.multiply(picture, Image.new("RGB", picture.size, (255, 242, 230)))


def shift(picture: Image.Image) -> Image.Image:
    """Down by 3%, with the top edge mirrored in."""
    rows = round(0.03 * picture.height)
    return Image.fromarray(np.pad(np.asarray(picture), ((rows, 0), (0, 0), (0, 0)), "reflect")[:-rows])


# These are made just strong enough to triple the false alarms.
SCALED: dict[str, tuple[DriftCause, Change]] = {
    "Blurred": ("sharpness", blur),
    "Darker": ("exposure", lambda picture, strength: expose(picture, -strength)),
    "Brighter": ("exposure", expose),
}
FIXED: dict[str, tuple[DriftCause, Callable[[Image.Image], Image.Image]]] = {
    "Warmer": ("colour", warm),
    "Shifted": ("position", shift),
}


class Scored(BaseModel):
    clean: Rows
    defects: Rows
    changed: dict[str, tuple[Rows, Rows, float]]  # under two strengths, and the share to draw from the second


def rows_of(detector: Detector, images: Sequence) -> Rows:
    return [[each.score or 0, *dict(each.conditions or ()).values()] for each in detector.score(images)]


def tripling(detector: Detector, pictures: list[Image.Image], change: Change, clean: Rows) -> tuple[Rows, Rows, float]:
    """Two near strengths, mixed so that false alarms are tripled exactly. Strength 8 is the most that is tried."""
    threshold = np.quantile(np.array(clean)[:, 0], 1 - RATE)
    low, high, rows, rates = 0.0, np.inf, [clean, clean], [RATE, RATE]
    while high - low > 0.25 * max(low, 0.5):
        if (strength := max(0.5, 2 * low) if high == np.inf else (low + high) / 2) > 8:
            return rows[0], rows[0], 0
        found = rows_of(detector, [change(picture, strength) for picture in pictures])
        strong = (rate := float(np.mean(np.array(found)[:, 0] > threshold))) >= 3 * RATE
        low, high = (low, strength) if strong else (strength, high)
        rows[strong], rates[strong] = found, rate
    return rows[0], rows[1], (3 * RATE - rates[0]) / (rates[1] - rates[0])


def score_set(data: InspectionSet) -> Scored:
    good = shuffled(data.good + [sample for sample in data.test.samples if not sample.anomalous], 0)
    detector = trained(Dataset(good[: len(good) // 3]), preset="fast", groups="off")
    pictures = [Image.open(str(sample.source)).convert("RGB") for sample in good[len(good) // 3 :]]
    clean, defects = rows_of(detector, pictures), [each.source for each in data.test.samples if each.anomalous]
    changed = {name: tripling(detector, pictures, change, clean) for name, (_, change) in SCALED.items()}
    changed |= {name: (clean, rows_of(detector, list(map(each, pictures))), 1) for name, (_, each) in FIXED.items()}
    return Scored(clean=clean, defects=rows_of(detector, defects), changed=changed)


def alarms(rng: np.random.Generator, clean: np.ndarray, stream: np.ndarray) -> dict[DriftCause, np.ndarray]:
    """For each cause, whether its alarm is on after each image, with new calibration images."""
    good, named = rng.choice(clean, CALIBRATION), lambda row: dict(zip(Conditions.model_fields, row[1:], strict=True))
    baseline = baseline_of([Conditions(**named(row)) for row in good], range(CALIBRATION))
    p_values = list(map(calibrate(good[:, 0]).p_value, stream[:, 0]))
    levels = levels_by_cause(p_values, CALIBRATION, list(map(named, stream)), baseline, rng.random(len(stream)))
    return {cause: each > 1 for cause, each in levels.items()}


def mixed(rng: np.random.Generator, usual: np.ndarray, other: np.ndarray, share: float, count: int) -> np.ndarray:
    return np.where(rng.random((count, 1)) < share, rng.choice(other, count), rng.choice(usual, count))


def simulate(scored: Scored, streams: int) -> list[object]:
    rng, clean, row = np.random.default_rng(0), np.array(scored.clean), list[object]()
    for share in (0, DEFECT_SHARE):
        draws = (mixed(rng, clean, np.array(scored.defects), share, STREAM) for _ in range(streams))
        row.append(float(np.mean([np.any(list(alarms(rng, clean, stream).values())) for stream in draws])))
    for name, (weak, strong, share) in scored.changed.items():
        pair, delays, named = (np.array(weak), np.array(strong)), [], []
        for _ in range(streams):
            stream = np.concatenate([rng.choice(clean, BEFORE), mixed(rng, *pair, share, WITHIN)])
            by_cause = alarms(rng, clean, stream)
            if not (on := np.any(list(by_cause.values()), axis=0))[:BEFORE].any():
                delays.append(int(on[BEFORE:].argmax()) + 1 if on.any() else np.inf)
                named.append(by_cause[(SCALED.get(name) or FIXED[name])[0]].any())
        row.append(f"{100 * np.isfinite(delays).mean():.0f} / {100 * np.mean(named):.0f} ({np.median(delays):.0f})")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", default=["ballscrew", "brickwork", "magnetic_tile", "solar_cells"])
    parser.add_argument("--streams", type=int, default=1000, help="for each figure")
    parser.add_argument("--results", type=Path, help="a folder that keeps the scores for the next run")
    given = parser.parse_args()

    def row(name: str) -> list[object]:
        scored = kept(Scored, given.results, f"{name} drift", partial(score_set, InspectionSet.read(given.data / name)))
        return [name, *simulate(scored, given.streams)]

    header = ["Set", "No change", f"No change, {DEFECT_SHARE:.0%} defects", *SCALED, *FIXED]
    print_table("Streams with an alarm / with the right cause named (median delay)", header, map(row, given.sets))


if __name__ == "__main__":
    main()
