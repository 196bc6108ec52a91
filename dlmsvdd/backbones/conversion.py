"""A backbone's frozen network or one of its tails as a graph, in float32 or in int8."""

import copy

import numpy as np
import torch
from onnx import ModelProto
from PIL import Image, ImageDraw

from dlmsvdd.arrays import to_numpy
from dlmsvdd.backbones.graph import Graph
from dlmsvdd.backbones.int8 import quantise
from dlmsvdd.backbones.network import Network
from dlmsvdd.backbones.plans import detached
from dlmsvdd.backbones.spec import BackboneSpec, Taps
from dlmsvdd.backbones.tracing import kept_model, trace
from dlmsvdd.backbones.weights import dump_weights

PICTURES, SIDE, SHAPES = 8, 128, 400  # that set the range of each int8 activation


def float_graph(network: Network, frozen: Network, spec: BackboneSpec, taps: Taps) -> Graph:
    """Trace `network`, which is the `frozen` one or a tail of it. Raises if it cannot be traced."""
    stored = {name: to_numpy(each) for name, each in dump_weights(network, spec).items()}
    cells = ((4, 6), (5, 9)) if taps.any_size else ()
    sizes = [(rows * taps.stride, columns * taps.stride) for rows, columns in cells] or [spec.usual_size] * 2
    noise, start, device = torch.Generator("cpu").manual_seed(0), network.start, next(frozen.parameters()).device
    with torch.device("cpu"), torch.no_grad():
        pixels = (torch.randn(2 + number, 3, *size, generator=noise) for number, size in enumerate(sizes))
        first, second = (frozen({0: each.to(device)}, start)[start].cpu() if start else each for each in pixels)
        varying = (axis for axis in range(first.ndim) if first.shape[axis] != second.shape[axis])
        free = {axis: 1 if start or not axis else taps.stride for axis in varying}
        network = network if device.type == "cpu" else copy.deepcopy(network).cpu()
        return trace(network, repr((spec, network)), (first.contiguous(), second), free, stored)


def int8_graph(graph: Graph, spec: BackboneSpec, inputs: np.ndarray | None = None, key: str | None = None) -> Graph:
    """Quantise a graph. A tail's `inputs` are what the frozen network makes of the `drawn_pictures`.

    With a `key` that stands for its weights, the machine keeps the result.
    """

    def work() -> ModelProto:
        return quantise(graph, drawn_pictures(spec) if inputs is None else inputs)

    return detached(work() if key is None else kept_model((key, spec), work), graph.start)


def drawn_pictures(spec: BackboneSpec) -> np.ndarray:
    """Normalised pictures of overlapping shapes, which have about the statistics of photographs.

    They set the int8 ranges. Good images would not do: a defect that is brighter or sharper than all of them would be
    clipped to look like them.
    """
    rng, pictures = np.random.default_rng(0), []
    for number in range(PICTURES):
        pen = ImageDraw.Draw(picture := Image.new("RGB", (2 * SIDE, 2 * SIDE)))
        for size in np.sort(SIDE * np.exp(rng.uniform(-4, 0, SHAPES) * rng.random(SHAPES) ** 0.3))[::-1]:
            middle, half = rng.uniform(0, 2 * SIDE, 2), size * rng.uniform(0.2, 1, 2)
            colour = np.clip(rng.normal(128, 64) + rng.normal(0, 40 * (number % 2), 3), 0, 255).astype(int)
            shape = pen.ellipse if rng.random() < 0.7 else pen.rectangle
            shape([*(middle - half), *(middle + half)], tuple(colour.tolist()))
        pictures.append(np.asarray(picture.reduce(2)))
    return ((np.array(pictures) / 255 - spec.mean) / spec.std).transpose(0, 3, 1, 2).astype(np.float32, order="C")
