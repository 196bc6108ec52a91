"""A pretrained network, and which of its levels each view reads."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from dlmsvdd.config import Precision, View
from dlmsvdd.errors import ConfigError
from dlmsvdd.features import from_timm, from_transformers
from dlmsvdd.features.cache import Memo, Output, Outputs, remembering
from dlmsvdd.features.network import Levels, Network
from dlmsvdd.features.origin import Origin
from dlmsvdd.features.views import Size, image_view, patch_view
from dlmsvdd.runtimes.onnx_runtime import graph_for, runtime_allowed

T = TypeVar("T")

FEATURES_VERSION = 1  # raise it with any change to the views, so that cached features are not used
MAX_INPUTS = 64
PATCH_STRIDES = (4, 8, 16)  # of a pyramid's levels. Deeper ones know ImageNet's classes better than texture
PATCH_DEPTHS = (0.25, 0.75, 1.0)  # of a plain transformer's blocks


class Taps(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    patch: tuple[int, ...]
    image: int
    stride: int  # input pixels between patches
    any_size: bool


@dataclass(frozen=True)
class Source:
    """A view, as the pretrained network gives it or through a trained copy of its last stages."""

    view: View
    tail: Network | None = None


class Backbone:
    def __init__(
        self, network: Network, origin: Origin, taps: Taps, device: torch.device, precision: Precision = "float32"
    ) -> None:
        self.network = network.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.origin, self.taps, self.device, self.precision = origin, taps, device, precision
        self.memo: Memo | None = None
        self.most_inputs = MAX_INPUTS  # in one pass; it falls when the device runs out of memory
        # A transformer gains little, and a trace of one may hold for one size only.
        convolutional = origin.library == "timm" and taps.any_size and "dynamic_img_size" not in origin.options
        self.traceable = runtime_allowed() and convolutional and (device.type, precision) == ("cpu", "float32")
        if device.type == "cuda":  # TF32 would make a score depend on its batch and device; torch has only this switch
            torch.backends.cudnn.allow_tf32 = False

    @cached_property
    def identity(self) -> str:
        """Equal for backbones that give the same features."""
        facts = FEATURES_VERSION, self.origin.architecture, self.origin.options, self.taps, self.precision
        digest = hashlib.sha256(repr(facts).encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def reads(self, view: View) -> tuple[int, ...]:
        return self.taps.patch if view == "patch" else (self.taps.image,)

    def feeds(self, source: Source) -> set[Output]:
        """What the frozen network must give for a source."""
        if source.tail is None:
            return {source.view}
        return {source.tail.start, *(level for level in self.reads(source.view) if level < source.tail.start)}

    @torch.no_grad()
    def frozen(self, pixels: Tensor, wanted: Collection[Output]) -> Outputs:
        """Views and levels of (batch, 3, height, width) pixels, from one pass that stops at the last level needed."""
        if torch.jit.is_tracing():
            return self._eager(pixels, wanted)
        if self.memo is None or 0 in wanted:
            return self._compute(pixels, wanted)
        found = remembering(self.memo, self.identity, pixels, wanted, self._compute)
        return {name: value.to(self.device) for name, value in found.items()}

    def run(self, network: Network, levels: Levels, upto: int | None = None) -> Levels:
        """Only the network runs in lower precision. What it gives is float32."""
        if self.precision == "float32":
            return network(levels, upto)
        with torch.autocast(self.device.type, torch.bfloat16):
            return {level: value.float() for level, value in network(levels, upto).items()}

    def within_memory(self, work: Callable[[], T]) -> T:
        """`work` again with fewer inputs a pass, each time that the device runs out of memory."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                if self.most_inputs == 1:
                    raise ConfigError(
                        f"{self.device} runs out of memory even with one image at a time; lower image_size, "
                        "training.batch_size or training.stages, or use another device"
                    ) from error
            self.most_inputs //= 2
            torch.cuda.empty_cache()

    def _compute(self, pixels: Tensor, wanted: Collection[Output]) -> Outputs:
        traced = self.traceable and 0 not in wanted
        if traced and (graph := graph_for(self.identity, self._eager, wanted, self.taps.stride)):
            return graph(pixels)
        parts = self.within_memory(lambda: [self._eager(part, wanted) for part in pixels.split(self.most_inputs)])
        return parts[0] if len(parts) == 1 else {name: torch.cat([part[name] for part in parts]) for name in wanted}

    def _eager(self, pixels: Tensor, wanted: Collection[Output]) -> Outputs:
        if self.device.type == "cuda":
            pixels = pixels.pin_memory().to(self.device, non_blocking=True)
        levels = {0: pixels if torch.jit.is_tracing() else pixels.contiguous(memory_format=torch.channels_last)}
        if upto := max(name if isinstance(name, int) else self.reads(name)[-1] for name in wanted):
            levels = self.run(self.network, levels, upto)
        size = pixels.shape[2], pixels.shape[3]
        return {name: levels[name] if isinstance(name, int) else self.view(name, levels, size) for name in wanted}

    def view(self, view: View, levels: Levels, size: Size) -> Tensor:
        """(batch, rows, columns, width), for inputs of this size."""
        grid = size[0] // self.taps.stride, size[1] // self.taps.stride
        read = [levels[level] for level in self.reads(view)]
        return patch_view(read, grid) if view == "patch" else image_view(read[0], grid)

    @torch.no_grad()
    def describe(self, pixels: Tensor, sources: Collection[Source]) -> dict[Source, Tensor]:
        """Each source's view of (batch, 3, height, width) pixels."""
        found = self.frozen(pixels, {name for source in sources for name in self.feeds(source)})
        size = pixels.shape[2], pixels.shape[3]
        levels = {name: value for name, value in found.items() if isinstance(name, int)}
        return {s: self.view(s.view, self.run(s.tail, levels), size) if s.tail else found[s.view] for s in sources}


def fetch_backbone(name: str, weights: str | None, device: torch.device, precision: Precision = "float32") -> Backbone:
    """From the Hugging Face hub or its cache, a transformers folder, or a timm architecture with a weights file."""
    architecture = from_timm.timm_name(name)
    if architecture is None and Path(name).is_file():
        raise ConfigError(
            f"backbone: '{name}' is a file. Name its architecture as `backbone`, and the file as `weights`"
        )
    if architecture is None and "/" not in name and not Path(name).is_dir():
        raise ConfigError(f"backbone: {name!r} is not a timm model, a transformers model (owner/name) or a folder")
    if architecture is None and weights is not None:
        raise ConfigError("weights is for timm backbones; give a transformers model's folder as `backbone`")
    try:
        with torch.device("cpu"):
            network, origin = from_timm.fetch(architecture, weights) if architecture else from_transformers.fetch(name)
            taps = _probe(network.eval(), origin)
    except Exception as error:  # the hub and the two libraries raise many kinds
        cause = " ".join(str(error).split())[:400]
        raise ConfigError(f"backbone {name!r} cannot be loaded: {cause}") from error
    return Backbone(network, origin, taps, device, precision)


def rebuild_network(origin: Origin) -> Network:
    """The architecture, with random weights."""
    with torch.device("cpu"):
        return (from_timm if origin.library == "timm" else from_transformers).rebuild(origin)


@torch.no_grad()
def _probe(network: Network, origin: Origin) -> Taps:
    convolutions = [module for module in network.modules() if isinstance(module, nn.Conv2d)]
    unit = convolutions[0].stride[0] if convolutions[0].stride[0] > 8 else 16
    any_size, height, width = True, 7 * unit, 12 * unit
    try:
        levels = network({0: torch.zeros(1, 3, height, width)})
    except (AssertionError, RuntimeError, ValueError):
        any_size, (height, width) = False, origin.usual_size
        levels = network({0: torch.zeros(1, 3, height, width)})
    last = max(levels)
    strides = {
        level: round(width / output.shape[3]) if output.ndim == 4 else convolutions[0].stride[0]
        for level, output in levels.items()
        if level
    }
    if len(set(strides.values())) == 1:
        patch = sorted({max(1, round(depth * last)) for depth in PATCH_DEPTHS})
    else:
        patch = sorted({min(reversed(strides), key=lambda level: abs(strides[level] - s)) for s in PATCH_STRIDES})
    return Taps(patch=tuple(patch), image=last, stride=strides[patch[-1]], any_size=any_size)
