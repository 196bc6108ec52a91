"""False alarms on fresh parts, when each of 40 good training images is repeated as 6 noisy frames."""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table, trained
from benchmarks.sets import InspectionSet, each_set, shuffled
from dlmsvdd.data.dataset import Sample
from dlmsvdd.images.decode import decode

PARTS, FRAMES, NOISE = 40, 6, 2.0  # the noise is in levels of 255


def frame(sample: Sample, rng: np.random.Generator) -> np.ndarray:
    pixels = decode(sample.source)
    return np.asarray((pixels + rng.normal(0, NOISE, pixels.shape)).clip(0, 255).round(), np.uint8)


def figures(data: InspectionSet, seed: int) -> list[float]:
    """False alarms with one frame of each part, with all, and with all and `groups` off; then the parts found."""
    rng, good = np.random.default_rng(seed), shuffled(data.good, seed)
    bursts = [[frame(sample, rng) for _ in range(FRAMES)] for sample in good[:PARTS]]
    fresh, every = [frame(sample, rng) for sample in good[PARTS:]], [each for burst in bursts for each in burst]
    detectors = (
        trained([burst[0] for burst in bursts], seed=seed),
        trained(every, seed=seed),
        trained(every, seed=seed, groups="off", epochs=0),
    )
    rates = [float(np.mean([each.verdict == "anomalous" for each in one.score(fresh)])) for one in detectors]
    return [*rates, parts.good if (parts := detectors[1].record.parts) else np.nan]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", required=True, help="with 8-bit images, each of another part")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()

    rows = []
    for data in each_set(given.data, given.sets):
        *rates, parts = np.mean([figures(data, seed) for seed in range(given.seeds)], axis=0)
        rows.append([data.name, *rates, f"{parts:.0f}"])
    print_table("False alarms", ["Set", "One frame", "Bursts", "Bursts, groups off, frozen", "Parts found"], rows)


if __name__ == "__main__":
    main()
