"""NumPy's versions of the operations that scoring needs, against torch's own."""

import numpy as np
import pytest
import torch

from dlmsvdd.arrays import fetch, in_numpy, in_torch


def check(name, *arguments):
    tensors = [torch.from_numpy(each) if isinstance(each, np.ndarray) else each for each in arguments]
    found, expected = getattr(in_numpy, name)(*arguments), getattr(in_torch, name)(*tensors).numpy()
    assert found.dtype == expected.dtype
    np.testing.assert_allclose(found, expected, 0, 5e-5)


def draw(seed):
    """Maps that are laid out as decoded pixels are, or as a network's are, and another size."""
    rng = np.random.default_rng(seed)
    height, width, *size = (2 ** rng.uniform(1.6, 7.5, 4)).astype(int).tolist()
    maps = rng.random((1, height, width, rng.choice([1, 3])), np.float32).transpose(0, 3, 1, 2)
    return maps if seed % 2 else maps.copy(), tuple(size), rng


@pytest.mark.parametrize("seed", range(20))
def test_resizing_and_smoothing_agree(seed):
    maps, size, _ = draw(seed)
    for how in ["nearest"], ["nearest-exact"], ["bilinear"], ["bilinear", True], ["bicubic", True]:
        check("resize", maps, size, *how)
    check("average", maps, size)
    check("smooth", maps, 3)
    check("smooth_average", maps, 3, size)


@pytest.mark.parametrize("seed", range(10))
def test_warping_agrees_inside_and_outside_the_image(seed):
    maps, size, rng = draw(seed)
    x, y = rng.uniform(-1.3, 1.3, (2, *size)).astype(np.float32)
    for how in ("bilinear", "border"), ("bicubic", "border"), ("bicubic", "reflection"):
        check("sample", maps, x, y, *how)
    check("affine", maps[0, 0], (np.eye(2, 3) + rng.normal(0, 0.2, (2, 3))).astype(np.float32))
    check("correlate", maps[0, 0], rng.random((2, 3, 3), np.float32), 2)


def test_fetching_keeps_the_order_and_shapes_of_arrays_and_tensors():
    found = fetch([torch.arange(6.0).view(2, 3).T, np.float32([7]), torch.tensor(8.0)])
    assert [each.tolist() for each in found] == [[[0, 3], [1, 4], [2, 5]], [7], 8]
