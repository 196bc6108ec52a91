"""A model as a manifest and named tensors. docs/models.md describes the format."""

import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError
from torch import Tensor

from dlmsvdd.boundary.classes import ClassBoundaries
from dlmsvdd.boundary.recogniser import Recogniser, Scaling
from dlmsvdd.config import Config, Subject, View
from dlmsvdd.errors import ConfigError, ModelError
from dlmsvdd.features.backbone import Backbone, Source, Taps, rebuild_network
from dlmsvdd.features.extract import Extractor
from dlmsvdd.features.origin import Origin
from dlmsvdd.features.preprocess import Preprocessing
from dlmsvdd.images.statistics import UsualLooks
from dlmsvdd.kernels.fourier import FourierSum
from dlmsvdd.kernels.gaussian import KernelSum
from dlmsvdd.kernels.protocol import Centre
from dlmsvdd.kernels.structured import HadamardSum
from dlmsvdd.model.classifier import Namer
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.model.head import Head, Projection, Remoteness
from dlmsvdd.model.io.folder import MANIFEST, read_folder, write_folder
from dlmsvdd.model.model import Model
from dlmsvdd.model.neighbours import Examples
from dlmsvdd.record import Record
from dlmsvdd.runtimes.onnx_runtime import runtime_allowed
from dlmsvdd.stats.calibration import Calibration

FUNCTIONS: dict[str, Callable[..., Centre]] = {
    "remoteness": Remoteness,
    "kernel_sum": KernelSum,
    "fourier_sum": FourierSum,
    "hadamard_sum": HadamardSum,
}


class SavedHead(BaseModel):
    view: View
    function: str
    tail_start: int | None  # the level that its trained stages read


class SavedNamer(BaseModel):
    names: list[str]
    views: list[View]
    tail_start: int | None  # as for a head; it has one view then
    function: str
    limit: float | None  # None names every image


class Manifest(BaseModel):
    config: Config
    threshold: float  # for readers; the model works it out from the calibration scores
    scoring_path: Literal["torch-float32", "torch-bfloat16"] = "torch-float32"
    preprocessing: Preprocessing
    backbone: Origin
    taps: Taps
    heads: list[SavedHead]
    backgrounds: list[float]
    fusion: Fusion
    looks: UsualLooks
    record: Record
    examples: list[str]
    namers: dict[Subject, SavedNamer] = {}


def save_model(model: Model, folder: Path) -> None:
    extractor, backbone = model.extractor, model.extractor.backbone
    parts: dict[str, Mapping[str, Tensor]] = {
        "backbone": backbone.network.state_dict(),
        "scores": {
            "good": torch.from_numpy(model.calibration.scores),
            "defects": torch.from_numpy(model.defect_scores),
        },
        "examples": {"embeddings": model.examples.embeddings},
        "masks": {} if extractor.ignored is None else {"ignored": extractor.ignored},
    }
    heads = []
    for number, head in enumerate(model.heads):
        tail = head.source.tail
        parts[f"heads.{number}.projection"] = head.projection.tensors()
        parts[f"heads.{number}.function"] = head.function.tensors()
        parts[f"heads.{number}.tail"] = tail.state_dict() if tail else {}
        function = _function_name(head.function)
        heads.append(SavedHead(view=head.source.view, function=function, tail_start=tail.start if tail else None))
    namers = {subject: _save_namer(namer, f"namers.{subject}", parts) for subject, namer in model.namers.items()}
    manifest = Manifest(
        config=model.config,
        threshold=model.threshold,
        scoring_path="torch-float32" if backbone.precision == "float32" else "torch-bfloat16",
        preprocessing=extractor.preprocessing,
        backbone=backbone.origin,
        taps=backbone.taps,
        heads=heads,
        backgrounds=model.backgrounds,
        fusion=model.fusion,
        looks=model.looks,
        record=model.record,
        examples=model.examples.names,
        namers=namers,
    )
    tensors = {
        f"{prefix}.{name}": tensor.detach().to("cpu", copy=True).contiguous()
        for prefix, part in parts.items()
        for name, tensor in part.items()
    }
    write_folder(folder, manifest.model_dump(mode="json"), safetensors.torch.save(tensors))


def _function_name(function: Centre) -> str:
    return next(name for name, kind in FUNCTIONS.items() if kind is type(function))


def _save_namer(namer: Namer, prefix: str, parts: dict[str, Mapping[str, Tensor]]) -> SavedNamer:
    recogniser, tail = namer.recogniser, namer.sources[0].tail
    boundaries = recogniser.boundaries
    parts[f"{prefix}.points"] = {"scales": namer.scales, "means": recogniser.means}
    parts[f"{prefix}.spheres"] = {"offsets": boundaries.offsets, "margins": boundaries.margins}
    parts[f"{prefix}.function"] = boundaries.centres.tensors()
    parts[f"{prefix}.scaling"] = vars(recogniser.scaling)
    parts[f"{prefix}.tail"] = tail.state_dict() if tail else {}
    return SavedNamer(
        names=namer.names,
        views=[source.view for source in namer.sources],
        tail_start=tail.start if tail else None,
        function=_function_name(boundaries.centres),
        limit=recogniser.limit if math.isfinite(recogniser.limit) else None,
    )


def load_model(folder: Path, device: torch.device) -> Model:
    fields, weights = read_folder(folder)
    runtime_allowed()  # a bad setting is not the model's fault
    try:
        with torch.device("cpu"):
            tensors = safetensors.torch.load(weights)
        return _assemble(Manifest.model_validate(fields), tensors, device)
    except torch.OutOfMemoryError as error:
        raise ModelError(f"the model does not fit in the free memory of {device}") from error
    except ConfigError as error:
        raise ModelError(f"the model's backbone cannot be built: {error}") from error
    except (ValidationError, SafetensorError, KeyError, TypeError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:300]
        raise ModelError(f"{MANIFEST} and the weights do not make a model: {cause}") from error


def _assemble(manifest: Manifest, tensors: dict[str, Tensor], device: torch.device) -> Model:
    def part(prefix: str, place: torch.device | str = device) -> dict[str, Tensor]:
        start = f"{prefix}."
        # A copy is aligned as a new tensor is, and so takes the same arithmetic.
        return {
            name.removeprefix(start): t.to(place, copy=True) for name, t in tensors.items() if name.startswith(start)
        }

    network = rebuild_network(manifest.backbone)
    network.load_state_dict(part("backbone", "cpu"))
    backbone = Backbone(network, manifest.backbone, manifest.taps, device, manifest.config.precision)

    def source(view: View, tail_start: int | None, prefix: str) -> Source:
        if tail_start is None:
            return Source(view)
        last = backbone.reads(view)[-1]
        tail = backbone.network.tail(last, last - tail_start)
        tail.load_state_dict(part(f"{prefix}.tail"))
        return Source(view, tail)

    def head(saved: SavedHead, prefix: str) -> Head:
        function = FUNCTIONS[saved.function](**part(f"{prefix}.function"))
        return Head(source(saved.view, saved.tail_start, prefix), Projection(**part(f"{prefix}.projection")), function)

    def namer(saved: SavedNamer, prefix: str) -> Namer:
        centres, points = FUNCTIONS[saved.function](**part(f"{prefix}.function")), part(f"{prefix}.points")
        boundaries, scaling = (
            ClassBoundaries(centres, **part(f"{prefix}.spheres")),
            Scaling(**part(f"{prefix}.scaling")),
        )
        recogniser = Recogniser(boundaries, points["means"], scaling, math.inf if saved.limit is None else saved.limit)
        sources = [source(view, saved.tail_start, prefix) for view in saved.views]
        return Namer(saved.names, sources, points["scales"], recogniser)

    return Model(
        config=manifest.config,
        extractor=Extractor(backbone, manifest.preprocessing, tensors.get("masks.ignored")),
        heads=[head(saved, f"heads.{number}") for number, saved in enumerate(manifest.heads)],
        backgrounds=manifest.backgrounds,
        fusion=manifest.fusion,
        calibration=Calibration(tensors["scores.good"].numpy()),
        defect_scores=tensors["scores.defects"].numpy(),
        looks=manifest.looks,
        examples=Examples(manifest.examples, tensors["examples.embeddings"]),
        namers={subject: namer(saved, f"namers.{subject}") for subject, saved in manifest.namers.items()},
        record=manifest.record,
    )
