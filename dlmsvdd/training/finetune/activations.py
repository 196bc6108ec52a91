"""What the frozen part of the network gives the trained part, cached within a memory budget."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dlmsvdd.features.backbone import Source
from dlmsvdd.features.cache import Outputs
from dlmsvdd.features.extract import batches_by
from dlmsvdd.features.network import Levels
from dlmsvdd.training.training_set import Corpus

Item = tuple[int, tuple[int, ...]]  # an image, and the axes on which it is flipped


class Activations:
    """Items past the budget are decoded and run through the frozen part again at each use."""

    def __init__(self, corpus: Corpus, source: Source, budget_bytes: int) -> None:
        if source.tail is None:
            raise ValueError("the source has no stages to train")
        self.corpus, self.view, self.tail = corpus, source.view, source.tail
        self.room = budget_bytes
        self.cache: dict[Item, Outputs] = {}
        self.needed = corpus.extractor.backbone.feeds(source)

    def grids(self, items: Sequence[Item]) -> Iterator[list[tuple[int, Tensor]]]:
        """Batches of (position in `items`, grid), through the tail as it is now."""
        extractor = self.corpus.extractor
        sizes = [extractor.preprocessing.input_size(tuple(self.corpus.survey.sizes[index])) for index, _ in items]
        for members in batches_by(sizes, extractor.inputs):
            levels = extractor.backbone.run(self.tail, self._frozen([items[i] for i in members]))
            yield list(zip(members, extractor.backbone.view(self.view, levels, sizes[members[0]]), strict=True))

    @torch.no_grad()
    def _frozen(self, items: Sequence[Item]) -> Levels:
        backbone = self.corpus.extractor.backbone
        found = {item: self.cache[item] for item in items if item in self.cache}
        if missing := [item for item in items if item not in found]:
            pixels = torch.stack([self.corpus.frame(index).whole.flip(flip) for index, flip in missing])
            levels = backbone.frozen(pixels, self.needed)
            for position, item in enumerate(missing):
                found[item] = {
                    level: levels[level][position : position + 1].to("cpu", copy=True) for level in self.needed
                }
                self.room -= sum(tensor.nbytes for tensor in found[item].values())
                if self.room >= 0:
                    self.cache[item] = found[item]
        return {int(k): torch.cat([found[item][k] for item in items]).to(backbone.device) for k in self.needed}
