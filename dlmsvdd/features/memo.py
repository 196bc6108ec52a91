"""What a frozen network gave for pixels that it has seen, kept so that runs on the same images share it."""

import hashlib
from collections.abc import Callable, Collection

import torch
from torch import Tensor

from dlmsvdd.config import View

Output = View | int  # a view, or one of the network's levels
Outputs = dict[Output, Tensor]


class Memo:
    """For one backbone. Once the budget is spent it takes no more: runs scan their images, which defeats eviction."""

    def __init__(self, budget_bytes: int) -> None:
        self.room = budget_bytes
        self.kept: dict[tuple[bytes, Output], Tensor] = {}

    def __call__(
        self, pixels: Tensor, wanted: Collection[Output], compute: Callable[[Tensor, Collection[Output]], Outputs]
    ) -> Outputs:
        """`compute(pixels, wanted)`, on the CPU, with only the new images computed."""
        digests = [_digest(image) for image in pixels]
        found = {key: self.kept[key] for digest in digests for name in wanted if (key := (digest, name)) in self.kept}
        if new := [i for i, digest in enumerate(digests) if any((digest, name) not in found for name in wanted)]:
            for name, batch in compute(pixels[new], wanted).items():
                for position, i in enumerate(new):
                    found[digests[i], name] = value = batch[position : position + 1].to("cpu", copy=True)
                    if value.nbytes <= self.room and (digests[i], name) not in self.kept:
                        self.kept[digests[i], name], self.room = value, self.room - value.nbytes
        return {name: torch.cat([found[digest, name] for digest in digests]) for name in wanted}


def _digest(image: Tensor) -> bytes:
    digest = hashlib.sha256(repr(image.shape).encode())
    digest.update(image.contiguous().numpy().data)
    return digest.digest()
