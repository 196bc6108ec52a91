"""Two pretrained networks as one chain of levels, so that their feature maps lie on the same grid."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dlmsvdd.features.network import Levels, Network, Staged
from dlmsvdd.features.spec import BackboneSpec, Second, Taps


class Restart(nn.Module):
    """Turns the first network's input into the second's, which has one of its own cells for each of the first's."""

    def __init__(self, first: BackboneSpec, second: Second) -> None:
        super().__init__()
        self.strides = second.strides
        mean, std, new_mean, new_std = (
            torch.tensor(each)[:, None, None] for each in (first.mean, first.std, second.spec.mean, second.spec.std)
        )
        self.gain, self.offset = nn.Buffer(std / new_std), nn.Buffer((mean - new_mean) / new_std)

    def forward(self, pixels: Tensor) -> Tensor:
        old, new = self.strides
        if old != new:
            size = [side // old * new for side in pixels.shape[2:]]
            pixels = F.interpolate(pixels.contiguous(), size, mode="bicubic", antialias=True)
        return pixels * self.gain + self.offset


class Paired(Staged):
    """The first network's stages, a `Restart`, then the second's. A pass that needs only the first stops there."""

    def __init__(self, first: Network, second: Network, spec: BackboneSpec) -> None:
        if not (spec.second and isinstance(first, Staged) and isinstance(second, Staged)):
            raise ValueError("only a timm CNN such as a ResNet, or DINOv2, can be paired")
        super().__init__([*first.stages[: spec.second.after], Restart(spec, spec.second), *second.stages])
        self.restart = spec.second.after + 1  # the level that is the second network's input

    def forward(self, levels: Levels, upto: int | None = None) -> Levels:
        levels = dict(levels)
        for level, stage in enumerate(self.stages[:upto], 1):
            levels[level] = stage(levels[0 if level == self.restart else level - 1])
        return levels

    def tail(self, upto: int, depth: int | None) -> Staged:
        """A tail stays within one of the two networks."""
        return super().tail(upto, min(depth or upto, upto - self.restart) if upto > self.restart else depth)


def pair(
    first: tuple[Network, BackboneSpec, Taps], second: tuple[Network, BackboneSpec, Taps]
) -> tuple[Paired, BackboneSpec, Taps]:
    """Each network gives a patch view. The second also gives the whole-image view."""
    (network, spec, taps), (other, other_spec, other_taps) = first, second
    joint = Second(spec=other_spec, after=taps.patch[-1], strides=(taps.stride, other_taps.stride))
    spec = spec.model_copy(update={"second": joint})
    paired = Paired(network, other, spec)
    levels = {"second": tuple(paired.restart + each for each in other_taps.patch)}
    return paired, spec, taps.model_copy(update=levels | {"image": paired.restart + other_taps.image})
