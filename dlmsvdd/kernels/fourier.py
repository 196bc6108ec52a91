"""Fourier features with a dense matrix of frequencies: independent, orthogonal, or from a low-discrepancy sequence."""

import math

import torch
from torch import Generator, Tensor
from torch.quasirandom import SobolEngine

from dlmsvdd.errors import ConfigError
from dlmsvdd.functions.centres import FourierSum
from dlmsvdd.kernels.lowrank import LowRankGram
from dlmsvdd.kernels.protocol import Approximation
from dlmsvdd.kernels.random_features import pairs_in, random_feature_gram


def rff(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> LowRankGram:
    """Random Fourier features (Rahimi and Recht)."""
    return _gram(points, gamma, normal_draws(points.shape[1], pairs_in(wanted.rank), generator))


def orf(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> LowRankGram:
    """Orthogonal random features (Yu et al.): each run of d frequencies keeps its lengths and is made orthogonal."""
    width, blocks = points.shape[1], []
    for block in normal_draws(width, pairs_in(wanted.rank), generator).split(width, 1):
        blocks.append(torch.linalg.qr(block).Q * torch.linalg.vector_norm(block, dim=0))
    return _gram(points, gamma, torch.cat(blocks, 1))


def qmc(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> LowRankGram:
    """Quasi-Monte-Carlo features (Yang et al.): a scrambled Sobol sequence through the normal quantile function."""
    if (width := points.shape[1]) > SobolEngine.MAXDIM:
        raise ConfigError(f"the qmc backend takes up to {SobolEngine.MAXDIM} dimensions, and the points have {width}")
    seed = int(torch.randint(2**31, (), generator=generator, device="cpu"))
    with torch.device("cpu"):
        corners = SobolEngine(width, scramble=True, seed=seed).draw(pairs_in(wanted.rank), dtype=torch.float64)
    centres = corners + 2.0 ** -(SobolEngine.MAXBIT + 1)  # a corner at 0 would be an infinite frequency
    return _gram(points, gamma, torch.special.ndtri(centres).T.contiguous())


def normal_draws(rows: int, columns: int, generator: Generator) -> Tensor:
    return torch.randn(rows, columns, generator=generator, dtype=torch.float64, device="cpu")


def _gram(points: Tensor, gamma: float, standard: Tensor) -> LowRankGram:
    """Each column of `standard` has a standard normal distribution, up to a sign that the kernel does not feel."""
    return random_feature_gram(
        FourierSum, points, gamma, 2 * standard.shape[1], frequencies=standard * math.sqrt(2 * gamma)
    )
