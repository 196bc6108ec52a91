"""Fitting the coordinates in which a kernel compares cells."""

import torch
from torch import Generator, Tensor

from dlmsvdd.functions.projection import Projection
from dlmsvdd.kernels.gaussian import median_gamma, sample_rows

COVARIANCE_SAMPLE = 8192
MAX_GAMMA = 1e4  # of unit vectors. Flat images have patches that differ by rounding error alone


def principal_axes(vectors: Tensor, dimensions: int, generator: Generator, *, whiten: bool) -> Projection:
    """Fit a projection onto the leading principal axes, scaled so that the median squared distance is 1.

    Whitening is partial: it shrinks only the axes that vary more than the average, and magnifies no noise.
    """
    sample = sample_rows(vectors, COVARIANCE_SAMPLE, generator)
    mean = sample.mean(0)
    centred = sample - mean
    variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(sample))
    matrix = axes[:, -dimensions:]
    if whiten:
        matrix = matrix * (1 + variances[-dimensions:].clamp_min(0) / variances.mean().clamp_min(1e-12)).rsqrt()
    gamma = min(MAX_GAMMA, median_gamma(sample_rows(centred, 512, generator) @ matrix.float(), generator))
    return Projection(mean, (matrix * gamma**0.5).float().contiguous())  # as it is once saved and loaded
