"""The fast Walsh-Hadamard transform."""

import math

import scipy.linalg
import torch
from torch import Tensor

RADIX = 16  # a pass of 16-point transforms does the work of four passes of butterflies, in one trip through memory


def hadamard(x: Tensor) -> Tensor:
    """The orthonormal transform along the last axis, whose length n is a power of 2, in O(n log n). Differentiable."""
    length = left = int(x.shape[-1])
    if length & (length - 1):
        raise ValueError(f"the length must be a power of 2, and is {length}")
    shape = x.shape
    while left > 1:
        size = min(RADIX, left)
        small = torch.from_numpy(scipy.linalg.hadamard(size) / math.sqrt(size)).to(x)
        # Transform the index's last digit, then move it to the front. After every digit's turn the order is restored.
        x = (x.reshape(-1, length // size, size) @ small).transpose(1, 2)
        left //= size
    return x.reshape(shape)
