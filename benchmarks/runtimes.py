"""The default backbone alone, on ONNX Runtime and on OpenVINO, in float32 and int8, on one thread."""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

from benchmarks import anomalib_peer  # noqa: F401  # it turns off OpenVINO's telemetry
from benchmarks.harness import print_table
from benchmarks.speed import PASS, Scorers, in_turns, one_pass
from dlmsvdd import Config
from dlmsvdd.backbones.loading import backbone_of
from dlmsvdd.backbones.views import CONTRAST
from dlmsvdd.backbones.graph import open_session
from dlmsvdd.backbones.plans import self_contained

IMAGES = 60


def on_both(model: bytes, side: int) -> dict[str, Callable[[Path], object]]:
    """OpenVINO gets a fixed size, which is its quickest."""
    import openvino

    pixels, core = np.random.default_rng(0).standard_normal((1, 3, side, side), np.float32), openvino.Core()
    session, fixed = open_session(model, 1), core.read_model(model)
    fixed.reshape(list(pixels.shape))
    compiled = core.compile_model(fixed, "CPU", {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"})
    feed = {session.get_inputs()[0].name: pixels}
    return {"ONNX Runtime": lambda _: session.run(None, feed) and None, "OpenVINO": lambda _: compiled(pixels) and None}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[144, 384])
    given = parser.parse_args()
    torch.set_num_threads(1)
    backbone, scorers = backbone_of(Config(device="cpu")), Scorers()
    for precision in "float32", "int8":
        graph = backbone.changed(precision=precision).graph([frozenset(CONTRAST.levels(backbone.taps))])
        model = self_contained(graph).SerializeToString()
        for side in given.sides:
            scorers |= {f"{name}, {precision}, {side} px": run for name, run in on_both(model, side).items()}
    runs = in_turns(scorers | {PASS: one_pass()}, [Path()] * IMAGES)
    medians = {name: np.median(seconds) for name, (_, seconds) in runs.items()}
    rows = [[name, f"{1000 * each:.1f}", f"{each / medians[PASS]:.2f}"] for name, each in medians.items()]
    print_table("The backbone alone", ["", "Milliseconds", "Passes"], rows)


if __name__ == "__main__":
    main()
