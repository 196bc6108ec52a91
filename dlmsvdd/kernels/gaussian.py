"""The Gaussian kernel k(a, b) = exp(-gamma |a - b|^2), and sums of it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Generator, Tensor

BLOCK_ENTRIES, GPU_ENTRIES = 2**20, 2**28
BYTES_AN_ENTRY = 64  # a few float64 buffers at once, in half of the free memory
LOWEST_EXPONENT = -60.0  # keeps float32 clear of denormals, which are slow
MIN_ROWS = 128  # of a block, or the time would go in reading the other matrix
MEDIAN_SAMPLE = 1024


def squared_distances(a: Tensor, b: Tensor) -> Tensor:
    """(m, d), (n, d) -> (m, n)."""
    return torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2).clamp_min(0)


def gaussian(a: Tensor, b: Tensor, gamma: float) -> Tensor:
    """(m, d), (n, d) -> (m, n)."""
    exponents = torch.addmm(-gamma * b.square().sum(1), a, b.T, alpha=2 * gamma)
    return exponents.sub_(gamma * a.square().sum(1, keepdim=True)).clamp_(LOWEST_EXPONENT, 0.0).exp_()


def block_entries(device: torch.device) -> int:
    """How many entries of a kernel matrix to work on at once. A CPU is quickest with few; a GPU with what fits."""
    if device.type != "cuda":
        return BLOCK_ENTRIES
    free = torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return min(GPU_ENTRIES, max(2**16, free // BYTES_AN_ENTRY))


def by_blocks(function: Callable[[Tensor], Tensor], rows: Tensor, width: int) -> Tensor:
    """Apply `function` to as many rows at a time as keep a (rows, width) buffer small."""
    if isinstance(rows.shape[0], torch.SymInt):  # an export must hold for any number of rows
        return function(rows)
    step = max(MIN_ROWS, block_entries(rows.device) // max(1, width))
    first = function(rows[:step])
    if len(rows) <= step:
        return first
    result = first.new_empty(len(rows), *first.shape[1:])
    result[:step] = first
    for start in range(step, len(rows), step):
        result[start : start + step] = function(rows[start : start + step])
    return result


def sample_rows(points: Tensor, count: int, generator: Generator) -> Tensor:
    """At most `count` distinct rows, chosen uniformly."""
    if len(points) <= count:
        return points
    return points[torch.randperm(len(points), generator=generator, device="cpu")[:count].to(points.device)]


def sample_by(points: Tensor, importance: Tensor | None, count: int, generator: Generator) -> Tensor:
    """At most `count` distinct rows, each draw in proportion to `importance`."""
    if importance is None or len(points) <= count:
        return sample_rows(points, count, generator)
    waits = torch.empty(len(points), dtype=importance.dtype, device="cpu").exponential_(generator=generator)
    return points[(importance / waits.to(importance.device)).topk(count).indices]


def median_gamma(points: Tensor, generator: Generator) -> float:
    """One over the median squared distance between distinct points; 1 when all are the same."""
    distances = torch.pdist(sample_rows(points, MEDIAN_SAMPLE, generator).double()).square()
    distances = distances[distances > 0]
    return 1 / float(distances.quantile(0.5)) if len(distances) else 1.0


def mean_kernel(points: Tensor, gamma: float, generator: Generator) -> float:
    """An estimate of the mean entry of the kernel matrix."""
    sample = sample_rows(points, MEDIAN_SAMPLE, generator)
    apart = float(gaussian(sample, sample, gamma).fill_diagonal_(0).sum()) / max(1, len(sample) * (len(sample) - 1))
    return apart + (1 - apart) / len(points)


@dataclass(frozen=True)
class KernelSum:
    """x -> sum_i weights_i k(points_i, x)."""

    points: Tensor
    weights: Tensor
    gamma: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        points, weights = self.points.to(x.dtype), self.weights.to(x.dtype)
        return by_blocks(lambda block: gaussian(block, points, self._gamma) @ weights, x, len(points))

    @cached_property
    def _gamma(self) -> float:
        """Read once: each reading waits for a GPU, and an export cannot read it at all."""
        return float(self.gamma)

    def tensors(self) -> dict[str, Tensor]:
        return {"points": self.points, "weights": self.weights, "gamma": self.gamma}


def kernel_sum(points: Tensor, weights: Tensor, gamma: float) -> KernelSum:
    """The sum over the points whose weight is not zero."""
    used = (weights != 0).reshape(len(weights), -1).any(1)
    return KernelSum(points[used], weights[used], torch.tensor(gamma, dtype=torch.float64, device=points.device))
