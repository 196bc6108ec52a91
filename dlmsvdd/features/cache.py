"""What a frozen network gave for pixels that it has seen, kept so that runs on the same images share it."""

import hashlib
from collections.abc import Callable, Collection
from typing import Protocol

import torch
from torch import Tensor

from dlmsvdd.config import View

Output = View | int  # a view, or one of the network's levels
Outputs = dict[Output, Tensor]


class Memo(Protocol):
    """Tensors on the CPU, by a key of hex digits. It may forget or decline any."""

    def get(self, key: str) -> Tensor | None: ...

    def put(self, key: str, value: Tensor) -> None: ...


class InMemory:
    """Once the budget is spent it takes no more: runs scan their images, which defeats eviction."""

    def __init__(self, budget_bytes: int) -> None:
        self.room = budget_bytes
        self.kept: dict[str, Tensor] = {}

    def get(self, key: str) -> Tensor | None:
        return self.kept.get(key)

    def put(self, key: str, value: Tensor) -> None:
        if value.nbytes <= self.room:
            self.kept[key], self.room = value, self.room - value.nbytes


def remembering(
    memo: Memo,
    network: str,
    pixels: Tensor,
    wanted: Collection[Output],
    compute: Callable[[Tensor, Collection[Output]], Outputs],
) -> Outputs:
    """`compute(pixels, wanted)`, on the CPU, with only the new images computed. `network` identifies what computes."""
    digests = [hashlib.sha256(image.contiguous().numpy().data).hexdigest() for image in pixels]

    def key(image: int, name: Output) -> str:
        return hashlib.sha256(f"{network} {tuple(pixels.shape[1:])} {digests[image]} {name}".encode()).hexdigest()

    images = range(len(pixels))
    found = {(i, name): value for i in images for name in wanted if (value := memo.get(key(i, name))) is not None}
    if new := [i for i in images if any((i, name) not in found for name in wanted)]:
        for name, batch in compute(pixels[new], wanted).items():
            for position, i in enumerate(new):
                if (i, name) not in found:
                    found[i, name] = batch[position : position + 1].to("cpu", copy=True)
                    memo.put(key(i, name), found[i, name])
    return {name: torch.cat([found[i, name] for i in images]) for name in wanted}
