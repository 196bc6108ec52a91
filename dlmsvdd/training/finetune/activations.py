"""What the frozen part of the network gives the part that is trained, cached within a memory budget."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.features.branches import Branch
from dlmsvdd.features.extract import batches_by
from dlmsvdd.features.network import Levels
from dlmsvdd.training.training_set import TrainingSet

Item = tuple[int, tuple[int, ...]]  # an image, and the axes on which it is flipped


class Activations:
    """Runs training images through a branch's tail. Those past the budget pass the frozen part again at each use."""

    def __init__(self, data: TrainingSet, branch: Branch, budget_mb: int) -> None:
        if branch.tail is None:
            raise ValueError("the branch has no stages to train")
        self.data, self.view, self.tail = data, branch.view, branch.tail
        self.room = budget_mb * 2**20
        self.cache: dict[Item, Levels] = {}
        self.needed = branch.frozen_levels(data.extractor.backbone.taps)

    def features(self, items: Sequence[Item]) -> Iterator[list[tuple[int, Tensor]]]:
        """Yield batches of (position in `items`, feature map), through the tail as it is now."""
        extractor = self.data.extractor
        sizes = [extractor.preprocessing.input_size(tuple(self.data.survey.sizes[index])) for index, _ in items]
        for members in batches_by(sizes, extractor.batch_size):
            levels = extractor.backbone.run(self.tail, self._frozen([items[i] for i in members]), sizes[members[0]])
            yield list(zip(members, extractor.backbone.pool(self.view, levels, sizes[members[0]]), strict=True))

    @torch.no_grad()
    def _frozen(self, items: Sequence[Item]) -> Levels:
        extractor = self.data.extractor
        found = {item: self.cache[item] for item in items if item in self.cache}
        if missing := [item for item in items if item not in found]:
            pixels = np.stack([self.data.network_input(index).flipped(flip).whole for index, flip in missing])
            levels = extractor.backbone.frozen(torch.from_numpy(pixels), self.needed)
            for position, item in enumerate(missing):
                found[item] = {k: levels[k][position : position + 1].to("cpu", copy=True) for k in self.needed}
                self.room -= sum(tensor.nbytes for tensor in found[item].values())
                if self.room >= 0:
                    self.cache[item] = found[item]
        device = extractor.backbone.device
        return {level: torch.cat([found[item][level] for item in items]).to(device) for level in found[items[0]]}
