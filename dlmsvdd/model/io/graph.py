"""The scoring path in tensor operations alone, so that a trace of it holds for an image of any size.

It follows `prepare`, `Pooling`, `Fusion` and `Model`, which use Python's numbers and NumPy. An export is checked
against them before it is written.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from dlmsvdd.features.backbone import Source
from dlmsvdd.features.preprocess import BRIGHTEST, SHORTEST_SIDE, Frame, Preprocessing
from dlmsvdd.features.views import Size
from dlmsvdd.images.statistics import Look
from dlmsvdd.model.fusion import GUARD, SHARPNESS
from dlmsvdd.model.model import Model
from dlmsvdd.model.pooling import CONTEXT, EXTENT, PEAK_SHARE

OUTPUTS = "score", "threshold", "p_value", "anomalous", "heatmap"


def score_pixels(model: Model, levels: tuple[float, float], size: Size | None, image: Tensor) -> list[Tensor]:
    """OUTPUTS for (height, width, 1 or 3) pixels. With a `size`, the network sees every image at that size."""
    grids, fusion, calibration = _describe(model, levels, size, image), model.fusion, model.calibration.scores
    cells = [head.cells(grids[head.source]).float() for head in model.heads]
    pooled = [_in_context(_peak(each, model).mean(), each.mean()) for each in cells]
    standard = [(each - scale.middle) / scale.spread for each, scale in zip(pooled, fusion.scales, strict=True)]
    novelty = torch.stack(
        [each for each, labelled in zip(standard, fusion.labelled, strict=True) if not labelled]
    ).max()
    guard = torch.minimum(novelty - GUARD, 2 * (novelty.clamp_min(GUARD) / 2).log())
    score, maps = torch.maximum(_combine(standard, fusion.weights, fusion.labelled), guard), []

    if patch := [i for i, head in enumerate(model.heads) if head.source.view == "patch"]:
        local = [
            (_in_context(cells[i], model.backgrounds[i]) - fusion.scales[i].middle) / fusion.scales[i].spread
            for i in patch
        ]
        weights = [fusion.weights[i] for i in patch]
        maps = [_combine(local, weights if any(weights) else [1.0] * len(patch), [fusion.labelled[i] for i in patch])]
        highest = float(calibration[-1])
        excess = (maps[0] - highest).relu()
        width = (excess.sum() / _peak(excess, model).sum().clamp_min(1e-30)).clamp_min(1)
        score = score + (score - highest).relu() * EXTENT * width.log()

    higher = (torch.from_numpy(calibration).float() >= score).float().sum()
    threshold = torch.full_like(score, model.threshold)
    return [score, threshold, (1 + higher) / (len(calibration) + 1), score > threshold, *maps]


def _describe(model: Model, levels: tuple[float, float], size: Size | None, image: Tensor) -> dict[Source, Tensor]:
    extractor, (black, white) = model.extractor, levels
    settings, sources = extractor.preprocessing, {head.source for head in model.heads}
    unit = ((image.float() - black) / (white - black)).clamp(-BRIGHTEST, BRIGHTEST).permute(2, 0, 1)[None]
    if extractor.ignored is not None:
        mask = extractor.ignored.to(torch.uint8)
        for axis in (0, 1):
            places = (torch.arange(image.shape[axis]) + 0.5) * (extractor.ignored.shape[axis] / image.shape[axis])
            mask = mask.index_select(axis, places.long())
        unit = torch.where(mask.bool(), 0.5, unit)
    sides = _input_size(settings, image) if size is None else torch.tensor(size)
    mean, std = (torch.tensor(values)[:, None, None] for values in (settings.mean, settings.std))

    def resized(times: int) -> Tensor:
        return (_Resize.apply(unit, sides * times) - mean) / std

    if settings.tiles == 1:
        return {source: grids[0] for source, grids in extractor.backbone.describe(resized(1), sources).items()}
    whole, detail = (resized(times).reshape(3, *(sides * times).tolist()) for times in (1, settings.tiles))
    return extractor.describe([Frame(whole, detail, (0, 0), Look(0, 0, 0, 0))], sources)[0]


def _input_size(settings: Preprocessing, image: Tensor) -> Tensor:
    if isinstance(settings.size, tuple):
        return torch.tensor(settings.input_size((1, 1)))
    cells, fewest = settings.size / settings.stride, math.ceil(SHORTEST_SIDE / settings.stride)
    shape = torch._shape_as_tensor(image).double()
    stretch = (shape[0] / shape[1]).sqrt().clamp(min=fewest / cells).clamp(max=max(1, cells / fewest))
    sides = torch.stack([cells * stretch, torch.full_like(stretch, cells) / stretch])
    return sides.round().clamp(min=fewest).long() * settings.stride


class _Resize(torch.autograd.Function):
    """The exporter has no rule of its own for an antialiased resize."""

    @staticmethod
    def forward(_: Any, pixels: Tensor, sides: Tensor) -> Tensor:
        return F.interpolate(pixels, sides.tolist(), mode="bicubic", antialias=True)

    @staticmethod
    def symbolic(graph: Any, pixels: Any, sides: Any) -> Any:
        first = graph.op("Gather", graph.op("Shape", pixels), graph.op("Constant", value_t=torch.tensor([0, 1])))
        nothing, shape = graph.op("prim::Constant"), graph.op("Concat", first, sides, axis_i=0)
        nothing.setType(torch._C.OptionalType.ofTensor())
        options = {"mode_s": "cubic", "antialias_i": 1, "cubic_coeff_a_f": -0.5, "exclude_outside_i": 1}
        return graph.op("Resize", pixels, nothing, nothing, shape, **options)


def _peak(cells: Tensor, model: Model) -> Tensor:
    count = torch.ones_like(cells).sum().double() * PEAK_SHARE / model.config.tiles**2
    return cells.flatten().topk(count.round().clamp(min=1).long()).values  # type: ignore[arg-type]


def _in_context(peak: Tensor, mean: Tensor | float) -> Tensor:
    return (peak + CONTEXT * mean) / (1 + CONTEXT)


def _combine(standard: Sequence[Tensor], weights: Sequence[float], labelled: Sequence[bool]) -> Tensor:
    terms = []
    for kind in (False, True):
        members = [i for i, each in enumerate(labelled) if each == kind]
        if (share := sum(weights[i] for i in members)) > 0:
            mean = torch.stack([standard[i] * (weights[i] / share) for i in members]).sum(0)
            terms.append(SHARPNESS * mean + math.log(share / sum(weights)))
    high, low = torch.maximum(terms[0], terms[-1]), torch.minimum(terms[0], terms[-1])
    return (high if len(terms) == 1 else high + (1 + (low - high).exp()).log()) / SHARPNESS
