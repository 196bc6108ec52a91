"""Spots of 6 pixels in a 160 x 160 area of a 2,000 x 1,500 frame: with `roi`, on a crop, and on the whole frame."""

import argparse

import numpy as np
from scipy import ndimage

from benchmarks.harness import print_table, trained

FRAME, LEFT, TOP, SIDE, SPOT = (1500, 2000), 1210, 540, 160, 6
GOOD, TESTED = 30, 20
AREA = np.s_[TOP : TOP + SIDE, LEFT : LEFT + SIDE]


def frame(rng: np.random.Generator, spot: np.ndarray | None = None) -> np.ndarray:
    """A brushed surface among clutter that differs in every frame. `spot` is a row and a column within the area."""
    pixels = rng.integers(0, 255, (15, 20), np.uint8).repeat(100, 0).repeat(100, 1)
    grain = ndimage.gaussian_filter(rng.normal(size=(SIDE, SIDE)), (0.7, 2.5))
    pixels[AREA] = rng.uniform(120, 135) + 9 * grain / grain.std()
    if spot is not None:
        pixels[AREA][spot[0] : spot[0] + SPOT, spot[1] : spot[1] + SPOT] = 60
    return pixels


def counts(way: str, seed: int) -> list[int]:
    """False alarms, spots found, and spots that the first region holds."""
    rng, view = np.random.default_rng(seed), AREA if way == "crop" else np.s_[:]
    settings = {"roi": [LEFT, TOP, LEFT + SIDE, TOP + SIDE]} if way == "roi" else {}
    detector = trained([frame(rng)[view] for _ in range(GOOD)], seed=seed, **settings)
    spots = rng.integers(0, SIDE - SPOT, (TESTED, 2))
    good, bad = (detector.score([frame(rng, spot)[view] for spot in each]) for each in ([None] * TESTED, spots))
    centres = spots[:, ::-1] + SPOT / 2 + (0 if way == "crop" else np.array([LEFT, TOP]))
    boxes = np.array([result.regions[0].box if result.regions else (0, 0, 0, 0) for result in bad])
    boxed = ((boxes[:, :2] <= centres) & (centres < boxes[:, 2:])).all(1)
    return [*(sum(result.verdict == "anomalous" for result in each) for each in (good, bad)), int(boxed.sum())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = parser.parse_args().seeds
    rows = ([way, *np.sum([counts(way, seed) for seed in range(seeds)], axis=0)] for way in ("roi", "crop", "frame"))
    print_table(f"Of {TESTED * seeds} images each", ["Inspected", "False alarms", "Spots found", "Boxed"], rows)


if __name__ == "__main__":
    main()
