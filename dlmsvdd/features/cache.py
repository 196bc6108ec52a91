"""The feature cache: what the frozen network gave for pixels that it has seen, so that training again is quicker."""

import hashlib
from collections.abc import Collection

import torch
from torch import Tensor

from dlmsvdd.features.backbone import Backbone, Output
from dlmsvdd.runtimes.caches import TensorCache
from dlmsvdd.runtimes.protocol import Outputs


def cached_outputs(
    backbone: Backbone, cache: TensorCache | None, pixels: Tensor, wanted: Collection[Output]
) -> Outputs:
    """Return `backbone.frozen(pixels, wanted)`, computing it only for the images that are not in the cache."""
    if cache is None or 0 in wanted:  # level 0 is the pixels themselves
        return backbone.frozen(pixels, wanted)
    digests = [hashlib.sha256(image.contiguous().numpy().data).hexdigest() for image in pixels]

    def key(image: int, name: Output) -> str:
        facts = f"{backbone.identity} {tuple(pixels.shape[1:])} {digests[image]} {name}"
        return hashlib.sha256(facts.encode()).hexdigest()

    images = range(len(pixels))
    found = {(i, name): value for i in images for name in wanted if (value := cache.get(key(i, name))) is not None}
    if new := [i for i in images if any((i, name) not in found for name in wanted)]:
        for name, batch in backbone.frozen(pixels[new], wanted).items():
            for position, i in enumerate(new):
                if (i, name) not in found:
                    found[i, name] = batch[position : position + 1].to("cpu", copy=True)
                    cache.put(key(i, name), found[i, name])
    return {name: torch.cat([found[i, name] for i in images]).to(backbone.device) for name in wanted}
