"""Randomly pivoted Cholesky: landmarks drawn in proportion to what is still unexplained."""

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import LOWEST_EXPONENT, kernel_sum
from dlmsvdd.kernels.lowrank import LowRankGram

RESIDUAL_FLOOR = 1e-9  # below this a point's residual is rounding error, and a pivot on it would amplify that


def rpcholesky(points: Tensor, gamma: float, rank: int, generator: Generator) -> LowRankGram:
    norms = points.square().sum(1)
    columns = points.new_zeros(min(rank, len(points)), len(points))  # Z', filled a row at a time
    residual = torch.ones_like(norms)
    pivots: list[int] = []
    for done, draw in enumerate(torch.rand(len(columns), generator=generator, device="cpu").tolist()):
        cumulative = residual.cumsum(0)
        if cumulative[-1] == 0:
            break
        pivot = int(torch.searchsorted(cumulative, draw * cumulative[-1], right=True))
        distances = norms + norms[pivot] - 2 * (points @ points[pivot])
        column = (distances * -gamma).clamp(LOWEST_EXPONENT, 0).exp() - columns[:done, pivot] @ columns[:done]
        columns[done] = column / residual[pivot].sqrt()
        residual -= columns[done].square()
        residual[residual < RESIDUAL_FLOOR] = 0
        residual[pivot] = 0
        pivots.append(pivot)

    factor = columns[: len(pivots)].T
    landmarks, upper = points[pivots], factor[pivots].T  # z(x) = k(x, landmarks) @ inverse(upper)
    return LowRankGram(
        factor,
        lambda w: kernel_sum(landmarks, torch.linalg.solve_triangular(upper, w[:, None], upper=True)[:, 0], gamma),
    )
