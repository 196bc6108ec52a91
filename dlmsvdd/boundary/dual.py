"""The dual of large-margin lp-SVDD, as in docs/method.md.

    minimise    f(a) = (a*y)' K (a*y) - sum_i a_i y_i + (1 - 1/p) sum_i a_i xi_i(a_i)
    where       xi_i(a) = (a / (p c_i))^(1 / (p - 1)), the slack of point i
    subject to  a >= 0, and each class's weights sum to its mass

`pull` names K (a*y) throughout: each point's inner product with the centre.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dlmsvdd.kernels.protocol import Gram


@dataclass(frozen=True)
class Simplex:
    """One class of points: where they are, the sum of their weights, their label and their slack cost."""

    span: slice
    mass: float
    sign: int
    cost: float

    @property
    def size(self) -> int:
        return int(self.span.stop - self.span.start)


@dataclass(frozen=True)
class Dual:
    gram: Gram
    p: float
    classes: tuple[Simplex, ...]
    signs: Tensor
    scales: Tensor  # p * c_i

    def slack(self, alpha: Tensor) -> Tensor:
        return (alpha / self.scales) ** (1 / (self.p - 1))

    def pull(self, alpha: Tensor) -> Tensor:
        return self.gram.product(alpha * self.signs)

    def value(self, alpha: Tensor, pull: Tensor) -> float:
        return float(alpha @ (self.signs * (pull - 1) + (1 - 1 / self.p) * self.slack(alpha)))

    def gradient(self, alpha: Tensor, pull: Tensor) -> Tensor:
        """The gradient of f, less a constant in each class, which no feasible direction feels."""
        return 2 * self.signs * pull + self.slack(alpha)

    def gap(self, alpha: Tensor, gradient: Tensor) -> float:
        """The Frank-Wolfe gap: an upper bound on f(alpha) - min f."""
        return float(sum(alpha[c.span] @ (gradient[c.span] - gradient[c.span].min()) for c in self.classes))

    def feasible(self, start: Tensor | None) -> Tensor:
        """`start` rescaled to each class's mass; uniform weights where it has none."""
        alpha = torch.ones_like(self.signs) if start is None else start.to(self.signs).clamp_min(0)
        for c in self.classes:
            if not alpha[c.span].sum() > 0:
                alpha[c.span] = 1
            alpha[c.span] *= c.mass / alpha[c.span].sum()
        return alpha

    def sphere(self, alpha: Tensor, pull: Tensor) -> tuple[float, float, float]:
        """|C|^2, the squared radius R and the squared margin M. M is negative when the classes overlap."""
        norm2 = float((alpha * self.signs) @ pull)
        edges = 1 - 2 * pull + norm2 - self.signs * self.slack(alpha)
        means = [float(alpha[c.span] @ edges[c.span]) / c.mass for c in self.classes]
        inner, outer = means[0], means[-1]
        return norm2, (inner + outer) / 2, (outer - inner) / 2


def dual_problem(
    gram: Gram, normals: int, anomalies: int, *, p: float, nu: float, c1: float, c2: float, device: torch.device
) -> Dual:
    """The problem over `normals` normal points followed by `anomalies` known anomalies. Without any, nu is 1."""
    total = normals + anomalies
    classes = [Simplex(slice(0, normals), (nu + 1) / 2 if anomalies else 1.0, 1, c1)]
    if anomalies:
        classes.append(Simplex(slice(normals, total), (nu - 1) / 2, -1, c2))
    signs, scales = torch.empty(2, total, dtype=torch.float64, device=device)
    for c in classes:
        signs[c.span], scales[c.span] = c.sign, p * c.cost
    return Dual(gram, p, tuple(classes), signs, scales)
