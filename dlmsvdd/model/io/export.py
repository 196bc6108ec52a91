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

from dlmsvdd.alignment.warp import cut, warp
from dlmsvdd.arrays import converted
from dlmsvdd.backbones.branches import FeatureMaps
from dlmsvdd.backbones.exporter import export_graph
from dlmsvdd.backbones.frame import frame_measures, sampled_lines, thumbnail_of
from dlmsvdd.backbones.graph import Graph, open_session
from dlmsvdd.backbones.onnx_backbone import OnnxBackbone
from dlmsvdd.backbones.preprocess import NetworkInput, Prepared
from dlmsvdd.data.files import atomic_write
from dlmsvdd.errors import ConfigError, ModelError
from dlmsvdd.images.geometry import Size, box_size
from dlmsvdd.model.decision import heatmap_of
from dlmsvdd.model.io.saved import in_torch
from dlmsvdd.model.io.splicing import StandIn, splice
from dlmsvdd.model.io.torch_networks import with_networks
from dlmsvdd.model.model import Model
from dlmsvdd.package import version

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
    fixed, causes = steps.input_sizes(box_size(steps.roi) if steps.roi else usual), []
    one_size = isinstance(steps.formats[0].size, tuple) or steps.roi is not None
    # Tiles are laid out as they are traced, and some backbones can be traced at one size only.
    for size in [fixed] if steps.tiles > 1 or one_size else [None, fixed]:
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


def _checked_graph(model: Model, dtype: Depth, size: list[Size] | None, usual: Size) -> bytes:
    """Trace the model, and refuse a graph that disagrees with it. With a `size`, the network sees only that size."""
    levels = model.extractor.preprocessing.intensity.levels(dtype)
    shapes = [(*usual, 3), (*usual, 1), *([] if size else [(70, 190, 3), (210, 90, 1)])]
    probes = [_probe(shape, levels, dtype) for shape in shapes]
    tolerance = INT8_TOLERANCE if model.extractor.backbones[0].precision == "int8" else TOLERANCE
    results = list(model.score([("", pixels) for pixels in probes], model.has_anomaly_map, why=0))
    graph = _with_metadata(_trace(model, dtype, size, usual), model, dtype).SerializeToString()
    session = open_session(graph, torch.get_num_threads())
    for pixels, expected in zip(probes, results, strict=True):
        found = session.run(None, {"image": pixels})
        np.testing.assert_allclose(found[:2], [expected.score or 0, expected.threshold or 0], *tolerance)
        pose = model.extractor.prepare(pixels)[1].pose
        if expected.heatmap is not None and (pose is None or pose.matrix is None):  # a moved map has another grid
            values = heatmap_of(np.asarray(found[-1]), model.decision.config.roi, pixels.shape[:2]).values
            np.testing.assert_allclose(values, expected.heatmap.values, *tolerance)
    return bytes(graph)


def _trace(model: Model, dtype: Depth, size: list[Size] | None, usual: Size) -> onnx.ModelProto:
    """Two graphs, joined. The first computes the networks' input sizes, which the exporter cannot carry further."""
    model, graphs = _traceable(model)
    extractor, decision, steps = model.extractor, model.decision, model.extractor.preprocessing
    (black, white), aligner = steps.intensity.levels(dtype), extractor.aligner

    def prepare(image: Tensor) -> dict[str, Tensor]:
        planes = steps.planes((image.float() - black) / (white - black))
        placed = aligner(planes, steps.roi) if aligner else None
        prepared = steps(planes, extractor.ignored, size, placed.matrix if placed else None)
        found = {f"whole{number}": each.whole for number, each in enumerate(prepared.inputs)}
        found |= {f"detail{number}": each.detail for number, each in enumerate(prepared.inputs) if steps.tiles > 1}
        rejected = [] if placed is None else [~placed.found]
        if decision.guard:
            small = thumbnail_of(steps.formats[0].colours(prepared.inputs[0].whole))
            measures = frame_measures(small, sampled_lines(cut(planes, steps.roi)[0].permute(1, 2, 0)))
            rejected.append(decision.guard.outside(measures).any())
        found |= {"rejected": torch.stack(rejected).any()} if rejected else {}
        found |= {"matrix": placed.matrix, "unseen": ~placed.whole} if placed else {}
        return found if prepared.filled is None else found | {"filled": prepared.filled}

    def score(*tensors: Tensor) -> list[Tensor]:
        given = dict(zip(examples, tensors, strict=True))
        inputs = [NetworkInput(given[f"whole{n}"], given.get(f"detail{n}")) for n in range(len(steps.formats))]
        variants = model.classifiers["variant"].branches if "variant" in model.classifiers else []
        (features,) = extractor.extract([Prepared(inputs)], {*variants, *(head.branch for head in model.scoring.heads)})
        variant = _variant(model, features) if variants else None
        readings = [each.float() for each in model.scoring.read(features)]  # every ONNX runtime has float32
        value, anomaly_map, _ = model.scoring.judge(
            readings, usual[0] * usual[1], given.get("filled"), variant, decision.sure_score
        )
        if "rejected" in given:
            value = value.clamp_min(decision.sure_score).where(given["rejected"], value)
        if aligner and anomaly_map is not None and not steps.roi:
            anomaly_map = warp(anomaly_map[None, None], _inverse(given["matrix"]), None, "bilinear")[0, 0]
        threshold, p_value = _threshold_and_p_value(model, value, variant)
        anomalous = (value > threshold) | given["unseen"] if aligner else value > threshold
        return [value, threshold, p_value, anomalous, *([] if anomaly_map is None else [anomaly_map])]

    image = torch.from_numpy(np.zeros((*(usual if steps.roi else (120, 200)), 3), dtype))
    examples = prepare(image)
    first = export_graph(
        lambda x: list(prepare(x).values()), {"image": image}, list(examples), {"image": {0: 1, 1: 1, 2: 1}}
    )
    with torch.no_grad():
        score(*examples.values())  # which fills in what scorers cache, and a trace cannot compute
    strides = {"filled": steps.formats[0].stride} | {f"whole{n}": each.stride for n, each in enumerate(steps.formats)}
    free = {} if size else {name: {1: stride, 2: stride} for name, stride in strides.items()}
    second = export_graph(score, examples, OUTPUTS[: 4 + model.has_anomaly_map], free)
    for axis, name in enumerate(("height", "width", "channels")):
        first.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    first = onnx.compose.add_prefix(first, "prepare/", rename_inputs=False)
    return onnx.compose.merge_models(first, splice(second, graphs), [(f"prepare/{name}", name) for name in examples])


def _variant(model: Model, features: FeatureMaps) -> Tensor:
    """The number of the likeliest variant, (1,)."""
    classifier = model.classifiers["variant"]
    point = features[classifier.branches[0]].reshape(1, -1) * classifier.scales
    logits: Tensor = classifier.recogniser.scaling.logits(classifier.recogniser.boundaries.excess(point))
    return logits.argmax(1)


def _threshold_and_p_value(model: Model, score: Tensor, variant: Tensor | None) -> tuple[Tensor, ...]:
    rules = [model.decision] if variant is None else map(model.decision.for_variant, model.classifiers["variant"].names)
    found = []
    for rule in rules:
        scores, weights = (
            torch.from_numpy(each).float() for each in (rule.calibration.scores, rule.calibration.weights)
        )
        p_value = (1 + (weights * (scores >= score)).sum()) / (rule.calibration.parts + 1)
        found.append(torch.stack([torch.full_like(score, rule.threshold), p_value]))
    return (found[0] if variant is None else torch.stack(found).index_select(0, variant)[0]).unbind()


def _traceable(model: Model) -> tuple[Model, list[Graph]]:
    """The model as torch code. int8 networks have none, so they are returned to be spliced in."""
    backbones, graphs = model.extractor.backbones, list[Graph]()

    def stand_in(graph: Graph) -> Any:
        graphs.append(graph)
        return StandIn(graph, len(graphs) - 1)

    if isinstance(backbones[0], OnnxBackbone) and backbones[0].precision == "int8":
        backbones = [replace(each, graph=stand_in(each.graph)) for each in backbones]
        model = with_networks(model, backbones, lambda branch: stand_in(branch.tail), torch.from_numpy)
    else:
        model = in_torch(model)
        for backbone in model.extractor.backbones:
            backbone.on_graphs = False
    classifiers = {subject: converted(each, torch.from_numpy) for subject, each in model.classifiers.items()}
    return replace(model, classifiers=classifiers), graphs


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
