"""The Nystrom approximation on landmarks that are sampled uniformly or placed by k-means."""

import torch
from torch import Generator, Tensor

from dlmsvdd.kernels.gaussian import by_blocks, gaussian, kernel_sum, sample_rows
from dlmsvdd.kernels.kmeans import kmeans
from dlmsvdd.kernels.lowrank import LowRankGram
from dlmsvdd.kernels.protocol import Approximation

EIGENVALUE_FLOOR = 1e-10  # relative to the largest; duplicate landmarks give zeros


def nystrom(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> LowRankGram:
    landmarks = (kmeans if wanted.landmarks == "kmeans" else sample_rows)(points, wanted.rank, generator)
    values, vectors = torch.linalg.eigh(gaussian(landmarks, landmarks, gamma))
    kept = values > EIGENVALUE_FLOOR * values[-1]
    whitening = vectors[:, kept] / values[kept].sqrt()  # z(x) = k(x, landmarks) @ whitening
    factor = by_blocks(lambda block: gaussian(block, landmarks, gamma) @ whitening, points, len(landmarks))
    return LowRankGram(factor, lambda w: kernel_sum(landmarks, whitening @ w, gamma))
