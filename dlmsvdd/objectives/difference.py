"""Difference alignment ("Robust Similarity Learning with Difference Alignment Regularization")."""

from typing import Literal

import torch
from torch import Tensor

from dlmsvdd.errors import ConfigError
from dlmsvdd.objectives.base import Objective, check_range


class DifferenceAlignment(Objective):
    """Cross-entropy + `share` * the variation among differences u = f(a) - f(b) of samples from different classes.

    The `form` "scalar" is the mean of ||u| - |u'|| over every two differences. "vector" is the mean of |u - u'| over
    those that join the same two classes in the same order; across pairs of classes its only minimum is collapse.
    At most `pairs` differences are drawn from each batch, so the cost does not grow with the data.
    """

    needs = "it compares differences between classes"

    def __init__(
        self,
        width: int,
        classes: int,
        form: Literal["scalar", "vector"] = "scalar",
        *,
        share: float = 0.5,
        pairs: int = 256,
        seed: int = 0,
    ) -> None:
        super().__init__(width, classes)
        if form not in ("scalar", "vector"):
            raise ConfigError(f"form must be scalar or vector, and is {form!r}")
        self.form, self.share = form, check_range("share", share, 0)
        self.pairs = int(check_range("pairs", pairs, 2, 4096))
        self.generator = torch.Generator("cpu").manual_seed(seed)

    def loss(self, embeddings: Tensor, labels: Tensor, progress: float | None) -> Tensor:
        return super().loss(embeddings, labels, progress) + self.share * self.variation(embeddings, labels)

    def variation(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """The regulariser alone, to add to any loss. It is 0 for a batch with nothing to compare."""
        pairs = (labels[:, None] < labels).nonzero()
        if len(pairs) > self.pairs:
            drawn = torch.randperm(len(pairs), generator=self.generator, device="cpu")[: self.pairs]
            pairs = pairs[drawn.to(pairs.device)]
        if len(pairs) < 2:
            return embeddings.sum() * 0
        differences = embeddings[pairs[:, 0]] - embeddings[pairs[:, 1]]
        if self.form == "scalar":
            return torch.pdist(torch.linalg.vector_norm(differences, dim=1, keepdim=True)).mean()
        joined = labels[pairs]
        first, second = (joined[:, None] == joined).all(2).triu(1).nonzero().T
        gaps = torch.linalg.vector_norm(differences[first] - differences[second], dim=1)
        return gaps.sum() / max(1, len(gaps))
