"""The Nystrom approximation on uniformly sampled landmarks."""

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import by_blocks, gaussian, kernel_sum, sample_rows
from dlmsvdd.kernels.lowrank import LowRankGram

EIGENVALUE_FLOOR = 1e-10  # relative to the largest; duplicate landmarks give zeros


def nystrom(points: Tensor, gamma: float, rank: int, generator: Generator) -> LowRankGram:
    landmarks = sample_rows(points, rank, generator)
    values, vectors = torch.linalg.eigh(gaussian(landmarks, landmarks, gamma))
    kept = values > EIGENVALUE_FLOOR * values[-1]
    whitening = vectors[:, kept] / values[kept].sqrt()  # z(x) = k(x, landmarks) @ whitening
    factor = by_blocks(lambda block: gaussian(block, landmarks, gamma) @ whitening, points, len(landmarks))
    return LowRankGram(factor, lambda w: kernel_sum(landmarks, whitening @ w, gamma))
