"""anomalib's PatchCore, stock, at 256 pixels, and its exports.

Its trainer, threshold and visualiser are left out, which only saves it time.
"""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from benchmarks.sets import InspectionSet, files
from dlmsvdd.backbones.extract import chunks
from dlmsvdd.backbones.graph import open_session
from dlmsvdd.stats.ranking import auroc

SIDE, BATCH = 256, 32
PATCHCORES = {"PatchCore ResNet-18": "resnet18.a1_in1k", "PatchCore Wide ResNet-50": "wide_resnet50_2"}
CORESET = 0.01  # a tenth of anomalib's default, which makes its search ten times as quick
CALIBRATING = 32  # images that set the int8 ranges
BARE = {"post_processor": False, "evaluator": False, "visualizer": False}
Scorer = Callable[[Path], float]

sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # or OpenVINO reports its use to its makers
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def untrained(name: str, coreset: float = CORESET) -> Any:
    from anomalib.models import Patchcore

    torch.manual_seed(0)
    return Patchcore(backbone=PATCHCORES[name], coreset_sampling_ratio=coreset, **BARE)


def kept_patchcore(name: str, good: Sequence[Path], file: Path) -> Any:
    """Fitting takes minutes, so the memory bank is kept in `file`."""
    module = untrained(name).eval()
    if not file.exists():
        safetensors.torch.save_file({"bank": fit(module, good).model.memory_bank}, file)
    module.model.memory_bank = safetensors.torch.load_file(file)["bank"]
    return module


def kept_auroc(name: str, data: InspectionSet, results: Path) -> float:
    if not (file := results / f"{data.name} {name}.auroc").exists():
        module = kept_patchcore(name, files(data.good), file.with_suffix(".safetensors"))
        scores = np.array([score_and_map(module, image)[0] for image in files(data.test.samples)])
        file.write_text(str(auroc(scores, np.array([each.anomalous for each in data.test.samples]))))
    return float(file.read_text())


@torch.no_grad()
def fit(module: Any, images: Sequence[Path]) -> Any:
    module.model.train()
    for batch in chunks(images, BATCH):
        module.model(torch.stack([_input(module, file) for file in batch]))
    with patch("anomalib.models.components.KCenterGreedy.update_distances", _update_distances):
        module.fit()
    return module.eval()


def _update_distances(sampler: Any, cluster_center: torch.Tensor) -> None:
    """The coreset's own step, as a matrix product, which is several times as quick."""
    points, first = sampler.features, sampler.min_distances is None
    sampler.norms = points.square().sum(1) if first else sampler.norms
    squares = torch.addmv(sampler.norms + sampler.norms[cluster_center], points, points[cluster_center], alpha=-2)
    sampler.min_distances = squares[:, None] if first else torch.minimum(sampler.min_distances, squares[:, None])


@torch.no_grad()
def score_and_map(module: Any, file: Path) -> tuple[float, np.ndarray]:
    found = module.model(_input(module, file)[None])
    return float(found.pred_score), found.anomaly_map[0, 0].numpy()


def exports(module: Any, folder: Path, good: Sequence[Path]) -> dict[str, Scorer]:
    """At a fixed size, which is their quickest. OpenVINO picks its own precision: bfloat16 where the CPU has it.

    The int8 one is made as anomalib's INT8_PTQ makes it.
    """
    import nncf
    import openvino

    options = {"dynamic_shapes": None, "opset_version": 18, "external_data": False, "verbose": False}
    file, core = module.to_onnx(folder, input_size=(SIDE, SIDE), **options), openvino.Core()
    session = open_session(file.read_bytes(), 1)
    quantised = nncf.quantize(core.read_model(file), nncf.Dataset(good[:CALIBRATING], _resized))
    usual, int8 = (core.compile_model(each, "CPU", {"INFERENCE_NUM_THREADS": 1}) for each in (file, quantised))
    precision = usual.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return {
        "ONNX Runtime": lambda file: session.run(None, {"input": _resized(file)})[0].item(),
        f"OpenVINO {precision}": lambda file: usual(_resized(file))["pred_score"].item(),
        "OpenVINO int8": lambda file: int8(_resized(file))["pred_score"].item(),
    }


def _input(module: Any, file: Path) -> torch.Tensor:
    from anomalib.data.utils import read_image

    return module.pre_processor.transform(read_image(file, as_tensor=True))


def _resized(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        pixels = np.asarray(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR).convert("RGB"))
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32) / 255
