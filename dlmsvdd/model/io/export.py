"""Tracing a model, checking the graph against the model's own results, and writing it."""

import json
import os
import warnings
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import torch
from scipy import ndimage

from dlmsvdd.errors import ConfigError, ModelError
from dlmsvdd.features.views import Size
from dlmsvdd.model.io.graph import OUTPUTS, score_pixels
from dlmsvdd.model.model import Model
from dlmsvdd.runtimes.onnx_graphs import open_session, trace

Depth = Literal["uint8", "uint16", "float32"]

TOLERANCE = 0.01  # of a score, and of its size where that is over 1


def export_model(model: Model, file: Path, dtype: Depth | None) -> None:
    """`model` is on the CPU. `dtype` is the input's, by default the deepest that the model was trained on."""
    config, steps = model.config, model.extractor.preprocessing
    if config.min_defect_area:
        raise ConfigError("a model with min_defect_area cannot be exported: ONNX has no connected components")
    if config.precision != "float32":
        raise ConfigError(f"an export computes in float32, and this threshold was calibrated in {config.precision}")
    dtype = dtype or ("float32" if steps.intensity.float32 else "uint16" if steps.intensity.uint16 else "uint8")
    if dtype not in ("uint8", "uint16", "float32"):
        raise ConfigError(f"dtype must be uint8, uint16 or float32, and is {dtype!r}")
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise ModelError(f"cannot write '{file}': {'it is a folder' if file.is_dir() else 'no such writable folder'}")

    low, high = model.looks.low, model.looks.high
    usual = round((low.height + high.height) / 2), round((low.width + high.width) / 2)
    fixed, causes = steps.input_size(usual), []
    for size in [fixed] if config.tiles > 1 else [None, fixed]:  # tiles are laid out when they are traced
        try:
            graph = _checked_graph(model, dtype, size, usual)
            break
        except Exception as error:  # the exporter and the runtime raise many kinds
            causes.append(" ".join(str(error).split())[:300])
    else:
        raise ModelError(f"this model cannot be exported: {causes[-1]}")
    if size is not None and not isinstance(steps.size, tuple):
        message = f"The export gives the model's scores only for images with the aspect ratio of {usual[1]}x{usual[0]}."
        warnings.warn(message, stacklevel=3)
    _write(file, _described(graph, model, dtype))


def _checked_graph(model: Model, dtype: Depth, size: Size | None, usual: Size) -> bytes:
    levels = model.extractor.preprocessing.intensity.levels(dtype)
    axes: dict[str, dict[int, str]] = {"image": {0: "height", 1: "width", 2: "channels"}}
    axes |= {name: {} for name in OUTPUTS[:-1]} | ({"heatmap": {0: "rows", 1: "columns"}} if model.locates else {})
    # Traced on floats, since the exporter knows no uint16.
    example = torch.from_numpy(_probe((*usual, 3), levels, "float32"))
    parsed = onnx.load_from_string(trace(partial(score_pixels, model, levels, size), example, axes))
    _take(parsed, dtype)
    session = open_session(graph := parsed.SerializeToString(), torch.get_num_threads())
    for shape in [(*usual, 3), (*usual, 1), *([] if size else [(70, 190, 3), (210, 90, 1)])]:
        pixels = _probe(shape, levels, dtype)
        (expected,), found = model.score([("", pixels)], model.locates, 0), session.run(None, {"image": pixels})
        np.testing.assert_allclose(found[0], expected.score or 0, TOLERANCE, TOLERANCE)
        if expected.heatmap is not None:
            np.testing.assert_allclose(found[-1], expected.heatmap.values, TOLERANCE, TOLERANCE)
    return bytes(graph)


def _take(parsed: onnx.ModelProto, dtype: Depth) -> None:
    """Make the graph's input this type, with a cast to the floats that it was traced on."""
    for node in parsed.graph.node:
        node.input[:] = ["image_as_floats" if name == "image" else name for name in node.input]
    parsed.graph.node.insert(
        0, onnx.helper.make_node("Cast", ["image"], ["image_as_floats"], to=onnx.TensorProto.FLOAT)
    )
    parsed.graph.input[0].type.tensor_type.elem_type = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _probe(shape: tuple[int, int, int], levels: tuple[float, float], dtype: Depth) -> np.ndarray:
    """Blotches. A flat picture would let a wrong resize pass."""
    noise = ndimage.uniform_filter(np.random.default_rng(0).random(shape, np.float32), (3, 3, 1))
    return np.asarray(levels[0] + (levels[1] - levels[0]) * noise, dtype)


def _described(graph: bytes, model: Model, dtype: Depth) -> bytes:
    parsed, config = onnx.load_from_string(graph), model.config
    parsed.producer_name, parsed.producer_version = "dlmsvdd", version("dlmsvdd")
    parsed.doc_string = (
        f"image: upright {dtype} pixels, (height, width, channels), grey or RGB. Higher is more anomalous."
    )
    for node in parsed.graph.node:
        node.ClearField("doc_string")
    facts = {
        "threshold": model.threshold,
        "false_alarm_rate": config.false_alarm_rate,
        "review_threshold": config.review_rate and model.calibration.threshold(config.review_rate),
        "data_hash": model.record.data_hash,
    }
    onnx.helper.set_model_props(parsed, {name: json.dumps(value) for name, value in facts.items()})
    return bytes(parsed.SerializeToString())


def _write(file: Path, content: bytes) -> None:
    unfinished = file.with_name(f".partial-{os.getpid()}.onnx")
    try:
        unfinished.write_bytes(content)
        unfinished.replace(file)
    except OSError as error:
        unfinished.unlink(missing_ok=True)
        raise ModelError(f"cannot write '{file}': {error.strerror}") from error
