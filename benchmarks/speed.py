"""Training and scoring beside anomalib on one inspection set: the same files, backbone, size and single thread."""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch

from benchmarks import anomalib_peer as peer
from benchmarks.harness import print_table, timed, trained
from benchmarks.sets import InspectionSet, files
from dlmsvdd import Config, Detector
from dlmsvdd.data.dataset import Dataset
from dlmsvdd.features.extract import chunks
from dlmsvdd.features.views import CONTRAST
from dlmsvdd.images.decode import decode
from dlmsvdd.runtimes.onnx_graphs import open_session
from dlmsvdd.stats.ranking import auroc

TURN = 10  # images that one scorer takes before the next has its turn, so that all meet the same conditions


def ours(detector: Detector) -> peer.Scorer:
    return lambda file: detector.score(file, heatmaps=True)[0].score or 0.0


def exported(detector: Detector, file: Path) -> peer.Scorer:
    detector.export(file)
    session = open_session(file.read_bytes(), 1)
    return lambda image: float(session.run(None, {"image": decode(image)})[0])


def backbones(detector: Detector) -> dict[str, Callable[[Path], object]]:
    """One pass over pixels that are ready. The first two are timm's own model in eager torch."""
    pixels, backbone = torch.randn(1, 3, peer.SIDE, peer.SIDE), detector._trained.extractor.backbone
    whole, cut = (
        timm.create_model(Config().backbone, features_only=True, out_indices=[last]).eval().requires_grad_(False)
        for last in (4, 3)
    )
    return {
        "Backbone alone, eager": lambda _: whole(pixels),
        "Backbone alone, eager, to stage 3": lambda _: cut(pixels),
        "Backbone alone, as we run it, to stage 3": lambda _: backbone.frozen(pixels, [CONTRAST]),
    }


def in_turns(scorers: dict[str, Callable[[Path], object]], images: list[Path]) -> dict[str, tuple[list, float]]:
    """Each scorer's answers, and its median CPU seconds an image."""
    runs: dict[str, list[tuple[object, float]]] = {name: [] for name in scorers}
    for turn in chunks(images, TURN):
        for name, scorer in scorers.items():
            scorer(turn[0])
            runs[name] += [timed(scorer, image) for image in turn]
    return {name: ([a for a, _ in each], float(np.median([t for _, t in each]))) for name, each in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="one set")
    parser.add_argument("--images", type=int, default=200, help="at most, to train on and to score")
    given = parser.parse_args()
    torch.set_num_threads(1)
    data = InspectionSet.read(given.data)
    good, test = data.good[: given.images], data.test.samples[:: -(-len(data.test.samples) // given.images)]

    trained(Dataset(good[:5]), image_size=32)  # so that no import or download is timed
    sets = {"dlmsvdd": Dataset(good), f"dlmsvdd, {len(data.defects)} defects": Dataset(good + data.defects)}
    before = {name: timed(trained, each) for name, each in sets.items()}
    peers = {name: timed(peer.fit, peer.untrained(name), files(good)) for name in ("PaDiM", "PatchCore")}
    # Ours are short, so they run before and after the peers', in case the machine's speed drifts.
    fits = {name: (model, (seconds + timed(trained, sets[name])[1]) / 2) for name, (model, seconds) in before.items()}
    scorers: dict[str, Callable[[Path], object]] = {name: ours(model) for name, (model, _) in fits.items()}
    scorers |= {name: peer.in_torch(module) for name, (module, _) in peers.items()}
    with tempfile.TemporaryDirectory() as folder:
        scorers["dlmsvdd, exported"] = exported(fits["dlmsvdd"][0], Path(folder, "ours.onnx"))
        for name, scorer in peer.exports(peers["PatchCore"][0], Path(folder)).items():
            scorers[f"PatchCore, {name}"] = scorer
    alone = backbones(fits["dlmsvdd"][0])
    runs = in_turns(scorers | alone, files(test))

    truth = np.array([sample.anomalous for sample in test])
    areas = {name: auroc(np.array(runs[name][0]), truth) for name in scorers}
    slowest, one_pass = peers["PatchCore"][1], runs["Backbone alone, eager"][1]
    rows: list[list[object]] = [
        [name, f"{seconds:.1f}", f"{slowest / seconds:.1f}", f"{seconds / len(good) / one_pass:.2f}", areas[name]]
        for name, (_, seconds) in (fits | peers).items()
    ]
    print_table("Training", ["", "Seconds", "Times as fast as PatchCore", "Eager passes an image", "AUROC"], rows)
    rows = [
        [name, f"{1000 * seconds:.1f}", f"{seconds / runs['PatchCore'][1]:.2f}", areas.get(name)]
        for name, (_, seconds) in runs.items()
    ]
    print_table("Scoring one file, with its heat map", ["", "Milliseconds", "Over PatchCore's", "AUROC"], rows)


if __name__ == "__main__":
    main()
