"""The feature cache: what the frozen network gave for pixels that it has seen, so that training again is quicker."""

import hashlib
from collections.abc import Callable, Collection

import torch
from torch import Tensor

from dlmsvdd.arrays import to_numpy
from dlmsvdd.backbones.branches import Branch
from dlmsvdd.backbones.caches import TensorCache

Output = Branch | int  # of the frozen network: a feature map, or one of its levels
Outputs = dict[Output, Tensor]


def cached_outputs(
    compute: Callable[[Tensor], Outputs], identity: str, cache: TensorCache, pixels: Tensor, wanted: Collection[Output]
) -> Outputs:
    """Return `compute(pixels)` on the CPU, computing it only for the images that are not in the cache."""
    digests = [hashlib.sha256(to_numpy(image).data).hexdigest() for image in pixels]

    def key(image: int, name: Output) -> str:
        return hashlib.sha256(f"{identity} {tuple(pixels.shape[1:])} {digests[image]} {name}".encode()).hexdigest()

    images = range(len(pixels))
    found = {(i, name): value for i in images for name in wanted if (value := cache.get(key(i, name))) is not None}
    if new := [i for i in images if any((i, name) not in found for name in wanted)]:
        for name, batch in compute(pixels[new]).items():
            for position, i in enumerate(new):
                if (i, name) not in found:
                    found[i, name] = batch[position : position + 1].to("cpu", copy=True)
                    cache.put(key(i, name), found[i, name])
    return {name: torch.cat([found[i, name] for i in images]) for name in wanted}
