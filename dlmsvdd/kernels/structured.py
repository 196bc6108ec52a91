"""Fourier features whose frequencies are products of Hadamard and diagonal matrices, and are never formed."""

import math

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from dlmsvdd.functions.centres import HadamardSum
from dlmsvdd.kernels.fourier import normal_draws
from dlmsvdd.kernels.lowrank import LowRankGram
from dlmsvdd.kernels.protocol import Approximation
from dlmsvdd.kernels.random_features import pairs_in, random_feature_gram

SHORTEST_BLOCK = 64  # a shorter transform has too few directions to offer, and its kernel is biased


def sorf(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> LowRankGram:
    """Structured orthogonal features (Yu et al.): H D3 H D2 H D1, with random signs in each D.

    The paper gives every row one length. Here they have a normal vector's, which is right in few dimensions too.
    """
    blocks, length, lengths = _layout(points, gamma, wanted, generator)
    signs = normal_draws(3 * blocks, length, generator).sign().view(3, blocks, length)
    return random_feature_gram(HadamardSum, points, gamma, 2 * blocks * length, diagonals=signs, lengths=lengths)


def fastfood(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> LowRankGram:
    """Fastfood (Le, Sarlos and Smola): S H G P H B, with signs in B, a permutation P, and normal draws in G."""
    blocks, length, lengths = _layout(points, gamma, wanted, generator)
    signs, normal = normal_draws(blocks, length, generator).sign(), normal_draws(blocks, length, generator)
    diagonals = torch.stack([signs, F.normalize(normal) * math.sqrt(length)])  # so that rows have unit length before S
    orders = [torch.randperm(length, generator=generator, device="cpu") + block * length for block in range(blocks)]
    return random_feature_gram(
        HadamardSum, points, gamma, 2 * blocks * length, diagonals=diagonals, lengths=lengths, shuffle=torch.cat(orders)
    )


def _layout(points: Tensor, gamma: float, wanted: Approximation, generator: Generator) -> tuple[int, int, Tensor]:
    """The number of blocks, the transform's length, and the length of each frequency."""
    pairs, length = pairs_in(wanted.rank), max(SHORTEST_BLOCK, 1 << (points.shape[1] - 1).bit_length())
    lengths = torch.linalg.vector_norm(normal_draws(pairs, length, generator), dim=1) * math.sqrt(2 * gamma)
    return math.ceil(pairs / length), length, lengths
