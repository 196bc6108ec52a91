"""The pretrained network on its device, and the branches that read features from it."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from dlmsvdd.config import Precision
from dlmsvdd.errors import ConfigError
from dlmsvdd.features.network import Levels, Network
from dlmsvdd.features.spec import BackboneSpec, Taps
from dlmsvdd.features.views import CONTRAST, IMAGE, UNIT, View
from dlmsvdd.images.geometry import Size
from dlmsvdd.runtimes.protocol import Outputs, Program
from dlmsvdd.runtimes.selection import requested_runtime, runner_for

T = TypeVar("T")
Output = View | int  # of the frozen network: a view, or one of its levels

FEATURES_VERSION = 1  # raise it with any change to a view, so that cached features and graphs are not used
MAX_BATCH = 64
DEEPEST_STRIDE = 32


@dataclass(frozen=True)
class Branch:
    """Where a feature map comes from: a view of the frozen network, or of `tail`, a fine-tuned copy of its end."""

    view: View
    tail: Network | None = None


FeatureMaps = dict[Branch, Tensor]  # of one image, each (rows, columns, width)
WHOLE_IMAGE = Branch(IMAGE)


class Backbone:
    """A frozen pretrained network. It takes normalised pixels, (batch, 3, height, width)."""

    def __init__(
        self, network: Network, spec: BackboneSpec, taps: Taps, device: torch.device, precision: Precision = "float32"
    ) -> None:
        self.network = network.eval().requires_grad_(False).to(device).to(memory_format=torch.channels_last)
        self.spec, self.taps, self.device, self.precision = spec, taps, device, precision
        self.runtime = requested_runtime()
        self.max_batch = MAX_BATCH  # it falls when the device runs out of memory
        if device.type == "cuda":  # TF32 would make a score depend on its batch and device; torch has only this switch
            torch.backends.cudnn.allow_tf32 = False

    @cached_property
    def identity(self) -> str:
        """A digest that is equal for backbones that give the same features."""
        facts = FEATURES_VERSION, self.spec.architecture, self.spec.options, self.taps, self.precision
        digest = hashlib.sha256(repr(facts).encode())
        for tensor in self.network.state_dict().values():
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def outputs_for(self, branch: Branch) -> set[Output]:
        """What the frozen network must compute for a branch."""
        if branch.tail is None:
            return {branch.view}
        return {branch.tail.start, *(level for level in branch.view.levels(self.taps) if level < branch.tail.start)}

    @torch.no_grad()
    def frozen(self, pixels: Tensor, wanted: Collection[Output]) -> Outputs:
        """Compute views and levels on the chosen runtime, in one pass that stops at the last level needed."""
        run = runner_for(self._program(wanted), wanted, "torch" if 0 in wanted else self.runtime)
        parts = self.within_memory(lambda: [run(part) for part in pixels.split(self.max_batch)])
        return parts[0] if len(parts) == 1 else {name: torch.cat([part[name] for part in parts]) for name in wanted}

    def run(self, network: Network, levels: Levels, size: Size, upto: int | None = None) -> Levels:
        """Run the network, or a tail of it, in torch for inputs of this size. The levels come back as float32."""
        # On some CPUs, oneDNN's strided bfloat16 convolution returns garbage for a tall output of one column.
        if self.precision == "float32" or (self.device.type == "cpu" and size[1] <= DEEPEST_STRIDE < size[0]):
            return network(levels, upto)
        with torch.autocast(self.device.type, torch.bfloat16):
            return {level: value.float() for level, value in network(levels, upto).items()}

    def pool(self, view: View, levels: Levels, size: Size) -> Tensor:
        """Turn the levels of inputs of this size into a view's feature maps."""
        grid = size[0] // self.taps.stride, size[1] // self.taps.stride
        return view.pool([levels[level] for level in view.levels(self.taps)], grid)

    def within_memory(self, work: Callable[[], T]) -> T:
        """Call `work`, and call it again with `max_batch` halved each time that the device runs out of memory."""
        while True:
            try:
                return work()
            except torch.OutOfMemoryError as error:
                if self.max_batch == 1:
                    raise ConfigError(
                        f"{self.device} runs out of memory even with one image at a time; lower image_size, "
                        "training.batch_size or training.stages, or use another device"
                    ) from error
            self.max_batch //= 2
            torch.cuda.empty_cache()

    def _program(self, wanted: Collection[Output]) -> Program:
        outputs = tuple(sorted({*range(1, self.taps.image + 1), CONTRAST, UNIT, IMAGE, *wanted}, key=str))
        # A transformer gains little on another runtime, and a trace of one may hold for one size only.
        cnn = self.spec.library == "timm" and self.taps.any_size and "dynamic_img_size" not in self.spec.options
        cnn = cnn and not self.spec.second
        portable = cnn and (self.device.type, self.precision) == ("cpu", "float32")
        return Program(self._in_torch, outputs, lambda: self.identity, self.taps.stride, portable)

    def _in_torch(self, pixels: Tensor, wanted: Collection[Output]) -> Outputs:
        if self.device.type == "cuda":
            pixels = pixels.pin_memory().to(self.device, non_blocking=True)
        levels, size = {0: pixels.contiguous(memory_format=torch.channels_last)}, (pixels.shape[2], pixels.shape[3])
        if upto := max(name if isinstance(name, int) else name.levels(self.taps)[-1] for name in wanted):
            levels = self.run(self.network, levels, size, upto)
        return {name: levels[name] if isinstance(name, int) else self.pool(name, levels, size) for name in wanted}
