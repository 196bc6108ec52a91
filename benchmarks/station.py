"""On a station: a cold start, and dlmsvdd-edge's size, memory and results beside the whole product's. For Linux."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np

from benchmarks.harness import print_table
from benchmarks.sets import each_set, files, saved_model, spread_over
from benchmarks.speed import PRESETS
from dlmsvdd import Result

WHOLE = Path(sys.executable).with_name("dlmsvdd")
PACKAGE = Path(__file__).parents[1] / "packaging/edge"
ALONE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
# The peak is read in a small process, because a child starts with the peak of its parent.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(r.RUSAGE_CHILDREN)[2])"


def installed(folder: Path) -> Path:
    """The command of a new environment that has dlmsvdd-edge."""
    venv.create(folder, symlinks=True, with_pip=True)
    subprocess.run([folder / "bin/pip", "install", "-q", PACKAGE], check=True, env=ALONE)
    size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
    print(f"The environment of dlmsvdd-edge has {size / 1e6:.0f} MB, with pip and compiled modules.")
    return folder / "bin/dlmsvdd"


def scored(command: Path, model: Path, images: list[Path]) -> tuple[list[Result], float]:
    """The results, and the peak memory in MB."""
    score = [sys.executable, "-c", PEAK, command, "score", model, *images, "--json"]
    *lines, peak = subprocess.run(score, capture_output=True, check=True, env=ALONE).stdout.splitlines()  # type: ignore[arg-type]
    return [Result.model_validate_json(line) for line in lines], int(peak) * 1024 / 1e6


def cold_starts(commands: dict[str, list], rounds: int) -> None:
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(rounds + 1):
        for name, command in commands.items():
            started = time.perf_counter()
            subprocess.run(command, capture_output=True, check=True, env=ALONE)
            seconds[name].append(time.perf_counter() - started)
    medians = {name: np.median(each[1:]) for name, each in seconds.items()}
    rows = [[name, f"{each:.2f}", f"{each / medians['import torch']:.2f}"] for name, each in medians.items()]
    print_table("A new process", ["", "Seconds", "Over import torch"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--sets", nargs="+", help="only these")
    parser.add_argument("--results", type=Path, required=True, help="a folder that keeps the trained models")
    parser.add_argument("--images", type=int, default=40, help="of each set")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        edge, rows = installed(Path(folder)), []
        for data in each_set(given.data, given.sets):
            images, row = files(spread_over(data.test.samples, given.images)), [data.name]
            for preset in PRESETS:
                model = saved_model(data, preset, given.results)
                (ours, peak), (whole, _) = scored(edge, model, images), scored(WHOLE, model, images)
                same = sum((a.verdict, a.regions) == (b.verdict, b.regions) for a, b in zip(ours, whole, strict=True))
                row += [f"{peak:.0f}", f"{same} of {len(images)}"]
            rows.append(row)
        header = [f"{preset}, {figure}" for preset in PRESETS for figure in ("peak MB", "same verdict and regions")]
        print_table("dlmsvdd-edge", ["Set", *header], rows)
        commands: dict[str, list] = {
            "import torch": [sys.executable, "-c", "import torch"],
            "dlmsvdd --help": [WHOLE, "--help"],
        }
        cold_starts(commands | {f"dlmsvdd score, {preset}": [WHOLE, "score", model, images[0]]}, 5)


if __name__ == "__main__":
    main()
