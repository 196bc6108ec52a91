"""Distances between two sets of points, and the Gaussian kernel k(a, b) = exp(-gamma |a - b|^2)."""

from dlmsvdd.arrays import Array, namespace

LOWEST_EXPONENT = -60.0  # keeps float32 clear of denormals, which are slow


def squared_distances(a: Array, b: Array) -> Array:
    """(m, d), (n, d) -> (m, n)."""
    return namespace(a).add_product((a * a).sum(1)[:, None] + (b * b).sum(1), a, b.T, -2).clip(min=0)


def gaussian(a: Array, b: Array, gamma: float) -> Array:
    """(m, d), (n, d) -> (m, n)."""
    return gaussian_with(a, b, -gamma * (b * b).sum(1), gamma)


def gaussian_with(a: Array, b: Array, bias: Array, gamma: float) -> Array:
    """`gaussian`, for a caller that keeps `bias`, which is -gamma |b|^2."""
    xp = namespace(a)
    exponents = xp.add_product(bias, a, b.T, 2 * gamma)
    exponents -= gamma * (a * a).sum(1)[:, None]
    return xp.exp_in_place(exponents, LOWEST_EXPONENT)
