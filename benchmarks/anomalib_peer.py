"""anomalib's PatchCore and PaDiM, stock, at 256 pixels, and PatchCore's two exports.

Its trainer, threshold and visualiser are left out, which only saves it time.
"""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from dlmsvdd import Config
from dlmsvdd.features.extract import chunks
from dlmsvdd.runtimes.onnx_graphs import open_session

SIDE, BATCH = 256, 32
BARE = {"post_processor": False, "evaluator": False, "visualizer": False}
Scorer = Callable[[Path], float]

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or OpenVINO reports its use to its makers
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def untrained(name: str) -> Any:
    """On our default backbone."""
    from anomalib.models import Padim, Patchcore

    torch.manual_seed(0)
    options = {"backbone": Config().backbone, **BARE}
    if name == "PatchCore":
        return Patchcore(coreset_sampling_ratio=0.01, **options)
    return Padim(n_features=100, **options)  # its default for a ResNet-18


def wide_patchcore(coreset: float) -> Any:
    """On its own default backbone, Wide ResNet-50."""
    from anomalib.models import Patchcore

    torch.manual_seed(0)
    return Patchcore(coreset_sampling_ratio=coreset, **BARE)


@torch.no_grad()
def fit(module: Any, files: Sequence[Path]) -> Any:
    module.model.train()
    for batch in chunks(files, BATCH):
        module.model(torch.stack([_input(module, file) for file in batch]))
    module.fit()
    return module.eval()


def in_torch(module: Any) -> Scorer:
    return torch.no_grad()(lambda file: float(module.model(_input(module, file)[None]).pred_score))


@torch.no_grad()
def score_and_map(module: Any, file: Path) -> tuple[float, np.ndarray]:
    found = module.model(_input(module, file)[None])
    return float(found.pred_score), found.anomaly_map[0, 0].numpy()


def exports(module: Any, folder: Path) -> dict[str, Scorer]:
    """At a fixed size, which is their quickest. OpenVINO picks its own precision: bfloat16 where the CPU has it."""
    import openvino

    options = {"dynamic_shapes": None, "opset_version": 18, "external_data": False, "verbose": False}
    file = module.to_onnx(folder, input_size=(SIDE, SIDE), **options)
    session = open_session(file.read_bytes(), 1)
    compiled = openvino.Core().compile_model(file, "CPU", {"INFERENCE_NUM_THREADS": 1})
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return {
        "ONNX Runtime": lambda file: session.run(None, {"input": _resized(file)})[0].item(),
        f"OpenVINO, {precision}": lambda file: compiled(_resized(file))["pred_score"].item(),
    }


def _input(module: Any, file: Path) -> torch.Tensor:
    from anomalib.data.utils import read_image

    return module.pre_processor.transform(read_image(file, as_tensor=True))


def _resized(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB"))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255
