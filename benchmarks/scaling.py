"""How time, peak memory, model size and latency grow with the number of training images, on one thread."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.harness import in_a_new_process, memory, print_table, timed, trained
from benchmarks.sets import InspectionSet, files

KEPT = 0.9  # of each side, in a crop


def write_crops(originals: list[Path], count: int, folder: Path) -> list[Path]:
    """Random crops, since copies of a picture would be dropped."""
    luck, written = np.random.default_rng(0), [folder / f"{number}.png" for number in range(count)]
    for number, file in enumerate(written):
        with Image.open(originals[number % len(originals)]) as image:
            sides = np.array(image.size) * luck.uniform(KEPT, 1)
            corner = luck.uniform(0, image.size - sides)
            image.resize(image.size, box=(*corner, *(corner + sides))).save(file, compress_level=1)
    return written


def measure(train: list[Path], root: Path) -> list[float]:
    torch.set_num_threads(1)
    test = InspectionSet.read(root).test
    trained(train[:5], image_size=32)  # so that no import is timed
    detector, seconds = timed(trained, train)
    peak = memory("VmHWM")
    with tempfile.TemporaryDirectory() as folder:
        detector.save(folder)
        size = sum(file.stat().st_size for file in Path(folder).iterdir())
    latency = np.median([timed(detector.score, file)[1] for file in files(test.samples)[:50]])
    return [seconds, peak / 2**20, size / 2**20, 1000 * float(latency), 100 * (detector.evaluate(test).auroc or 0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="one set")
    parser.add_argument("--sizes", type=int, nargs=2, default=[500, 5000])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        crops = write_crops(files(InspectionSet.read(given.data).good), max(given.sizes), Path(folder))
        few, many = (np.array(in_a_new_process(measure, crops[:size], given.data)) for size in given.sizes)
    rows = [[size, *(f"{value:.1f}" for value in each)] for size, each in zip(given.sizes, (few, many), strict=True)]
    rows.append(["Ratio", *(f"{value:.2f}" for value in many / few)])
    print_table("Growth", ["Images", "Seconds", "Peak MiB", "Model MiB", "Milliseconds to score", "AUROC"], rows)


if __name__ == "__main__":
    main()
