"""Scoring and training beside anomalib's PatchCore: the same files, one thread, and one image at a time.

Times are also given in passes. A pass is timm's ResNet-18 to stage 3, in eager torch, on 256 x 256 pixels.
"""

import argparse
import csv
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch

from benchmarks import anomalib_peer as peer
from benchmarks.harness import print_table, timed, trained
from benchmarks.runs import saved_model
from benchmarks.sets import InspectionSet, files
from benchmarks.speed_plot import Point, plot
from dlmsvdd import Detector
from dlmsvdd.data.dataset import Dataset, Sample
from dlmsvdd.backbones.extract import chunks
from dlmsvdd.stats.ranking import auroc

TURN = 10  # images that one scorer takes before the next has its turn, so that all meet the same conditions
PASS, PRESETS = "A pass", ("edge", "fast")
Scorers = dict[str, Callable[[Path], object]]


def one_pass() -> Callable[[Path], object]:
    pixels = torch.randn(1, 3, peer.SIDE, peer.SIDE)
    network = timm.create_model("resnet18", features_only=True, out_indices=[3]).eval().requires_grad_(False)
    return lambda _: network(pixels) and None


def ours(data: InspectionSet, results: Path) -> Scorers:
    def scorer(detector: Detector) -> peer.Scorer:
        return lambda file: detector.score(file, heatmaps=True)[0].score or 0.0

    return {each: scorer(Detector.load(saved_model(data, each, results)[0])) for each in PRESETS}


def in_turns(scorers: Scorers, images: list[Path]) -> dict[str, tuple[list, np.ndarray]]:
    """Each scorer's answers, and its CPU seconds for each image."""
    runs: dict[str, list[tuple[object, float]]] = {name: [] for name in scorers}
    for turn in chunks(images, TURN):
        for name, scorer in scorers.items():
            scorer(turn[0])
            runs[name] += [timed(scorer, image) for image in turn]
    return {name: ([a for a, _ in each], np.array([t for _, t in each])) for name, each in runs.items()}


def spread_over(samples: list[Sample], most: int) -> list[Sample]:
    return samples[:: -(-len(samples) // most)]


def on_every_set(sets: list[InspectionSet], images: int, results: Path) -> None:
    rows = []
    for data in sets:
        runs = in_turns(ours(data, results) | {PASS: one_pass()}, files(spread_over(data.test.samples, images)))
        unit, row = np.median(runs[PASS][1]), [data.name]
        for seconds in (runs[each][1] for each in PRESETS):
            row += [f"{1000 * np.median(seconds):.0f}", *(f"{f(seconds) / unit:.2f}" for f in (np.median, np.mean))]
        rows.append(row)
    header = [f"{preset}, {figure}" for preset in PRESETS for figure in ("ms", "median passes", "mean passes")]
    print_table("Scoring one file, with its anomaly map", ["Set", *header], rows)


def beside_patchcore(data: InspectionSet, results: Path, means: dict[str, float]) -> list[Point]:
    """`means` has each preset's and each peer's mean AUROC over the sets."""
    scorers = ours(data, results)
    for name in peer.PATCHCORES:
        module = peer.kept_patchcore(name, files(data.good), results / f"{data.name} {name}.safetensors")
        with tempfile.TemporaryDirectory() as folder:
            exports = peer.exports(module, Path(folder), files(data.good))
        scorers |= {f"{name}, {runtime}": each for runtime, each in exports.items()}
    runs = in_turns(scorers | {PASS: one_pass()}, files(data.test.samples))
    truth, unit = np.array([each.anomalous for each in data.test.samples]), float(np.median(runs[PASS][1]))
    points = [
        Point(name, float(np.median(seconds)), auroc(np.array(scores), truth), means.get(name.partition(",")[0]))
        for name, (scores, seconds) in runs.items()
        if name != PASS
    ]
    rows = [[p.name, f"{1000 * p.seconds:.1f}", f"{p.seconds / unit:.2f}", p.auroc, p.mean_auroc] for p in points]
    header = ["", "Milliseconds", "Passes", "AUROC", "Mean AUROC over the sets"]
    print_table(f"On {data.name}, where a pass takes {1000 * unit:.1f} ms", header, rows)
    return points


def mean_aurocs(sets: list[InspectionSet], results: Path, peers: Path | None) -> dict[str, float]:
    """A peer's figure comes from the table `peers` where that has it, and is otherwise measured."""
    table = csv.DictReader(peers.read_text().splitlines()) if peers else ()
    given = {(row["set"], row["method"]): float(row["image_auroc"]) / 100 for row in table}

    def of(data: InspectionSet, name: str) -> float:
        if name in PRESETS:
            return saved_model(data, name, results)[1].auroc or 0.0
        return given.get((data.name, name)) or peer.kept_auroc(name, data, results)

    areas = {name: [of(data, name) for data in sets] for name in (*PRESETS, *peer.PATCHCORES)}
    rows = [[name, *each, float(np.mean(each))] for name, each in areas.items()]
    print_table("Image AUROC", ["", *(data.name for data in sets), "Mean"], rows)
    return {name: float(np.mean(each)) for name, each in areas.items()}


def training(data: InspectionSet, presets: list[str]) -> None:
    rows, network = [], one_pass()
    for preset in presets:
        trained(Dataset(data.good[:5]), preset=preset)  # so that no import, download or trace is timed
        before = [timed(network, None)[1] for _ in range(2 * TURN)]
        seconds = timed(lambda: trained(Dataset(data.good), preset=preset))[1]  # noqa: B023
        unit = np.median(before + [timed(network, None)[1] for _ in range(2 * TURN)])
        rows.append([preset, f"{seconds:.1f}", f"{seconds / len(data.good) / unit:.2f}"])
    print_table(f"Training on the {len(data.good)} good images of {data.name}", ["", "Seconds", "Passes each"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder of sets")
    parser.add_argument("--on", required=True, help="the set on which the peers and training are timed")
    parser.add_argument("--results", type=Path, required=True, help="a folder that keeps the trained models")
    parser.add_argument("--peers", type=Path, help="a CSV of set, method and image_auroc, in percent")
    parser.add_argument("--images", type=int, default=40, help="of each set, to time")
    parser.add_argument("--train", nargs="*", default=PRESETS, help="the presets whose training is timed")
    parser.add_argument("--plot", type=Path, help="a PNG to write")
    given = parser.parse_args()
    torch.set_num_threads(1)
    sets = [InspectionSet.read(root) for root in sorted(filter(Path.is_dir, given.data.iterdir()))]
    data = InspectionSet.read(given.data / given.on)
    points = beside_patchcore(data, given.results, mean_aurocs(sets, given.results, given.peers))
    if given.plot:
        plot(points, data.name, len(sets), given.plot)
    on_every_set(sets, given.images, given.results)
    training(data, given.train)


if __name__ == "__main__":
    main()
