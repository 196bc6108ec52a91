"""Exporting a model as one ONNX file, by tracing its own preprocessing, backbone and scoring module."""

import json
import os
import warnings
from dataclasses import replace
from pathlib import Path
from textwrap import shorten
from typing import Any, Literal

import numpy as np
import onnx
import torch
from scipy import ndimage
from torch import Tensor

from dlmsvdd.arrays import converted
from dlmsvdd.data.files import atomic_write
from dlmsvdd.errors import ConfigError, ModelError
from dlmsvdd.features.align import warp
from dlmsvdd.features.graph_backbone import GraphBackbone
from dlmsvdd.features.preprocess import NetworkInput
from dlmsvdd.images.geometry import Size, box_size
from dlmsvdd.model.decision import heatmap_of
from dlmsvdd.model.io.saved import in_torch
from dlmsvdd.model.io.splicing import StandIn, splice
from dlmsvdd.model.io.torch_networks import with_networks
from dlmsvdd.model.model import Model
from dlmsvdd.package import version
from dlmsvdd.runtimes.graph import Graph, open_session
from dlmsvdd.runtimes.onnx_graphs import export_graph

Depth = Literal["uint8", "uint16", "float32"]

OUTPUTS = "score", "threshold", "p_value", "anomalous", "heatmap"
TOLERANCE = 0.01, 0.01  # relative to a score, and absolute
INT8_TOLERANCE = 0.03, 0.25  # a pixel that is resized a hair otherwise may round the other way, as may what follows


def export_model(model: Model, file: Path, dtype: Depth | None) -> None:
    """`dtype` is the input's, by default the deepest that it was trained on."""
    config, steps = model.decision.config, model.extractor.preprocessing
    if config.min_defect_area:
        raise ConfigError("a model with min_defect_area cannot be exported: ONNX has no connected components")
    if config.precision == "bfloat16":
        raise ConfigError("an export computes in float32 or int8, and this threshold was calibrated in bfloat16")
    dtype = dtype or ("float32" if steps.intensity.float32 else "uint16" if steps.intensity.uint16 else "uint8")
    if dtype not in ("uint8", "uint16", "float32"):
        raise ConfigError(f"dtype must be uint8, uint16 or float32, and is {dtype!r}")
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise ModelError(f"cannot write '{file}': {'it is a folder' if file.is_dir() else 'no such writable folder'}")

    low, high = model.decision.usual.low, model.decision.usual.high
    usual = round((low.height + high.height) / 2), round((low.width + high.width) / 2)
    fixed, causes = steps.input_size(box_size(steps.roi) if steps.roi else usual), []
    one_size = isinstance(steps.size, tuple) or steps.roi is not None
    # Tiles are laid out as they are traced, and some backbones can be traced at one size only.
    for size in [fixed] if config.tiles > 1 or one_size else [None, fixed]:
        try:
            graph = _checked_graph(model, dtype, size, usual)
            break
        except Exception as error:  # the exporter and the runtime raise many kinds
            causes.append(shorten(str(error.__cause__ or error), 300))
    else:
        raise ModelError(f"this model cannot be exported: {causes[-1]}")
    if size is not None and not one_size:
        message = f"The export gives the model's scores only for images with the aspect ratio of {usual[1]}x{usual[0]}."
        warnings.warn(message, stacklevel=3)
    try:
        with atomic_write(file) as stream:
            stream.write(graph)
    except OSError as error:
        raise ModelError(f"cannot write '{file}': {error.strerror}") from error


def _checked_graph(model: Model, dtype: Depth, size: Size | None, usual: Size) -> bytes:
    """Trace the model, and refuse a graph that disagrees with it. With a `size`, the network sees only that size."""
    levels = model.extractor.preprocessing.intensity.levels(dtype)
    shapes = [(*usual, 3), (*usual, 1), *([] if size else [(70, 190, 3), (210, 90, 1)])]
    probes = [_probe(shape, levels, dtype) for shape in shapes]
    tolerance = INT8_TOLERANCE if model.extractor.backbone.precision == "int8" else TOLERANCE
    results = list(model.score([("", pixels) for pixels in probes], model.has_anomaly_map, why=0))
    graph = _with_metadata(_trace(model, dtype, size, usual), model, dtype).SerializeToString()
    session = open_session(graph, torch.get_num_threads())
    for pixels, expected in zip(probes, results, strict=True):
        found = session.run(None, {"image": pixels})
        np.testing.assert_allclose(found[0], expected.score or 0, *tolerance)
        pose = model.extractor.prepare(pixels)[0].pose
        if expected.heatmap is not None and (pose is None or pose.matrix is None):  # a moved map has another grid
            values = heatmap_of(np.asarray(found[-1]), model.decision.config.roi, pixels.shape[:2]).values
            np.testing.assert_allclose(values, expected.heatmap.values, *tolerance)
    return bytes(graph)


def _trace(model: Model, dtype: Depth, size: Size | None, usual: Size) -> onnx.ModelProto:
    """Two graphs, joined. The first computes the network's input size, which the exporter cannot carry further."""
    model, graphs = _traceable(model)
    extractor, scoring = model.extractor, model.scoring
    steps, good_scores = extractor.preprocessing, torch.from_numpy(model.decision.calibration.scores).float()
    (black, white), names = steps.intensity.levels(dtype), ["whole", "detail"][: 1 + (steps.tiles > 1)]

    count, aligner = len(names), extractor.aligner
    names += ["matrix", "found", "filled"][: 2 + (steps.fill == "reflection")] if aligner else []

    def prepare(image: Tensor) -> list[Tensor]:
        planes = steps.planes((image.float() - black) / (white - black))
        placed = aligner(planes, steps.roi) if aligner else None
        prepared = steps(planes, extractor.ignored, size, placed.matrix if placed else None)
        placing = [placed.matrix, placed.found, prepared.filled] if placed else []
        return [each for each in [prepared.whole, prepared.detail][:count] + placing if each is not None]

    def score(*prepared: Tensor) -> list[Tensor]:
        image = NetworkInput(prepared[0], prepared[count - 1])
        (features,) = extractor.extract([image], {head.branch for head in scoring.heads})
        readings = [each.float() for each in scoring.read(features)]  # every ONNX runtime has float32
        value, anomaly_map, _, taught = scoring.judge(readings, usual[0] * usual[1], *prepared[count + 2 :])
        if isinstance(taught, Tensor):
            value = value.clamp_min(model.decision.sure_score).where(taught, value)
        if aligner:
            matrix, found = prepared[count : count + 2]
            value = value.where(found, value.clamp_min(model.decision.sure_score))
            if anomaly_map is not None and not steps.roi:
                anomaly_map = warp(anomaly_map[None, None], _inverse(matrix), None, "bilinear")[0, 0]
        threshold = torch.full_like(value, model.decision.threshold)
        p_value = (1 + (good_scores >= value).float().sum()) / (len(good_scores) + 1)
        return [value, threshold, p_value, value > threshold, *([] if anomaly_map is None else [anomaly_map])]

    image = torch.from_numpy(np.zeros((*(usual if steps.roi else (120, 200)), 3), dtype))
    first = export_graph(prepare, {"image": image}, names, {0: 1, 1: 1, 2: 1})
    examples = dict(zip(names, prepare(image), strict=True))
    with torch.no_grad():
        score(*examples.values())  # which fills in what scorers cache, and a trace cannot compute
    second = export_graph(
        score, examples, OUTPUTS[: 4 + model.has_anomaly_map], {} if size else dict.fromkeys((1, 2), steps.stride)
    )
    for axis, name in enumerate(("height", "width", "channels")):
        first.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    first = onnx.compose.add_prefix(first, "prepare/", rename_inputs=False)
    return onnx.compose.merge_models(first, splice(second, graphs), [(f"prepare/{name}", name) for name in names])


def _traceable(model: Model) -> tuple[Model, list[Graph]]:
    """The model as torch code. int8 networks have none, so they are returned to be spliced in."""
    backbone, graphs = model.extractor.backbone, list[Graph]()

    def stand_in(graph: Graph) -> Any:
        graphs.append(graph)
        return StandIn(graph, len(graphs) - 1)

    if isinstance(backbone, GraphBackbone) and backbone.precision == "int8":
        backbone = replace(backbone, graph=stand_in(backbone.graph))
        model = with_networks(model, backbone, lambda branch: stand_in(branch.tail), torch.from_numpy)
    else:
        model = in_torch(model)
        model.extractor.backbone.runtime = "torch"
    lessons = {i: converted(each, lambda x: torch.from_numpy(x).float()) for i, each in model.scoring.lessons.items()}
    return replace(model, scoring=replace(model.scoring, lessons=lessons)), graphs


def _inverse(matrix: Tensor) -> Tensor:
    """Of a 2 x 3 matrix that keeps areas."""
    a, b, x, c, d, y = matrix.flatten().unbind()
    return torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y]).view(2, 3)


def _probe(shape: tuple[int, int, int], levels: tuple[float, float], dtype: Depth) -> np.ndarray:
    """A picture of blotches. A flat one would let a wrong resize pass."""
    noise = ndimage.uniform_filter(np.random.default_rng(0).random(shape, np.float32), (3, 3, 1))
    return np.asarray(levels[0] + (levels[1] - levels[0]) * noise, dtype)


def _with_metadata(graph: onnx.ModelProto, model: Model, dtype: Depth) -> onnx.ModelProto:
    graph.producer_name, graph.producer_version, decision = "dlmsvdd", version(), model.decision
    graph.doc_string = (
        f"image: upright {dtype} pixels, (height, width, channels), grey or RGB. Higher is more anomalous."
    )
    facts = {
        "threshold": decision.threshold,
        "false_alarm_rate": decision.expected_false_alarms,
        "review_threshold": decision.config.review_rate and decision.review_threshold,
        "data_hash": decision.training_record.data_hash,
    }
    onnx.helper.set_model_props(graph, {name: json.dumps(value) for name, value in facts.items()})
    return graph
