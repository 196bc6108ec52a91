"""The fast Walsh-Hadamard transform."""

import math

from dlmsvdd.arrays import Array, namespace

RADIX = 16  # a pass of 16-point transforms does the work of four passes of butterflies, in one trip through memory


def hadamard(x: Array) -> Array:
    """The orthonormal transform along the last axis, whose length n is a power of 2, in O(n log n). Differentiable."""
    length = left = int(x.shape[-1])
    if length & (length - 1):
        raise ValueError(f"the length must be a power of 2, and is {length}")
    shape = x.shape
    while left > 1:
        size = min(RADIX, left)
        signs = [[(-1) ** (row & column).bit_count() for column in range(size)] for row in range(size)]
        small = namespace(x).like(signs, x) / math.sqrt(size)
        # Transform the index's last digit, then move it to the front. After every digit's turn the order is restored.
        x = (x.reshape(-1, length // size, size) @ small).mT
        left //= size
    return x.reshape(shape)
