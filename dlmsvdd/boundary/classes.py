"""One boundary for each class, around its points and pushed off all the others'. They share one Gram matrix."""

from collections.abc import Callable

import torch
from torch import Tensor

from dlmsvdd.boundary.fit import Settings, pose, seeded
from dlmsvdd.boundary.frank_wolfe import solve
from dlmsvdd.functions.protocol import Centre
from dlmsvdd.functions.recogniser import ClassBoundaries
from dlmsvdd.kernels.auto import prepare_gram
from dlmsvdd.kernels.protocol import Gram


def fit_classes(
    points: Tensor, labels: Tensor, classes: int, settings: Settings, solved: Callable[[], None] = lambda: None
) -> ClassBoundaries:
    """`labels` are 0 to `classes` - 1, and each occurs. `solved` is called after each class."""
    points, shares = points.detach().double(), 1 / labels.bincount()[labels].double()
    prepared = prepare_gram(points, labels, settings.gamma, settings.kernel, seeded(settings.seed), lambda _: shares)
    labels, spheres = labels[prepared.rows], []
    weights = torch.zeros(len(labels), classes, dtype=torch.float64, device=points.device)
    for label in range(classes):
        others = labels != label
        order, count = others.long().argsort(stable=True), int(others.sum())
        dual = pose(_Reordered(prepared.gram, order), len(labels) - count, count, settings, points.device)
        solution = solve(dual, tol=settings.tol, max_steps=settings.max_steps)
        weights[order, label] = solution.alpha * dual.signs
        spheres.append(dual.sphere(solution.alpha, solution.pull))
        solved()
    norm2, radius2, margin2 = weights.new_tensor(spheres).T
    return ClassBoundaries(prepared.gram.centre(weights), 1 + norm2 - radius2, margin2)


class _Reordered:
    """A Gram matrix with its points in another order, since the dual wants the enclosed class first."""

    def __init__(self, gram: Gram, order: Tensor) -> None:
        self.gram, self.order, self.back = gram, order, order.argsort()

    def product(self, weights: Tensor) -> Tensor:
        return self.gram.product(weights[self.back])[self.order]

    def row(self, index: int) -> Tensor:
        return self.gram.row(int(self.order[index]))[self.order]

    def centre(self, weights: Tensor) -> Centre:
        return self.gram.centre(weights[self.back])
