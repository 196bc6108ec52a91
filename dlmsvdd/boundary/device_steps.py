"""The block steps with every decision kept in tensors, so that a GPU never waits for the host between them."""

import math

import torch
from torch import Tensor

from dlmsvdd.boundary.block_steps import weights_below
from dlmsvdd.boundary.dual import Dual, Simplex

CHECK_EVERY = 25  # steps between looks at the gap, each of which is a round trip
GRID, GRID_ROUNDS = 32, 10  # the level is bracketed this many times more finely in each round


def device_steps(dual: Dual, alpha: Tensor, tol: float, max_steps: int) -> tuple[Tensor, int]:
    """As `block_steps`, but a step that proves too long is thrown away by a mask and not by a branch."""
    metric = torch.cat([torch.full_like(alpha[c.span], c.size) for c in dual.classes])
    stiffness, momentum = alpha.new_full((), 1 / len(alpha)), alpha.new_ones(())
    now = ahead = torch.stack([alpha, dual.pull(alpha)])  # weights, and their pull
    for step in range(max_steps):
        if step % CHECK_EVERY == 0 and dual.gap(now[0], dual.gradient(now[0], now[1])) <= tol:
            return now[0], step
        target = stiffness * metric * ahead[0] - 2 * dual.signs * ahead[1]
        weights = torch.cat([_proximal(target[c.span], stiffness * c.size, c, dual.p) for c in dual.classes])
        new = torch.stack([weights, dual.pull(weights)])
        move, change = new - ahead
        curvature = 2 * (move * dual.signs) @ change / (move @ (metric * move)).clamp_min(1e-300)
        taken = (curvature <= stiffness) | (stiffness >= 4)

        pace = torch.where(move @ (metric * (weights - now[0])) < 0, 1.0, momentum)  # restart if it points uphill
        following = (1 + (1 + 4 * pace**2).sqrt()) / 2
        ahead = torch.where(taken, new + (pace - 1) / following * (new - now), ahead)
        now, momentum = torch.where(taken, new, now), torch.where(taken, following, momentum)
        stiffness = torch.where(taken, 0.95 * stiffness, torch.maximum(2 * stiffness, curvature).clamp_max(4))
    return now[0], max_steps


def _proximal(target: Tensor, stiffness: Tensor, simplex: Simplex, p: float) -> Tensor:
    scale, target = p * simplex.cost, target - target.max()
    if p == 2:
        counts = torch.arange(1, len(target) + 1, device=target.device)
        sums = target.sort(descending=True).values.cumsum(0)
        weights = (target - ((sums - (stiffness + 1 / scale) * simplex.mass) / counts).max()).clamp_min(0)
        return weights * (simplex.mass / weights.sum())

    # The depth is at least that at which the highest target alone holds an equal share. It is sought in logarithms.
    share = simplex.mass / simplex.size
    least = stiffness * share + math.pow(share / scale, 1 / (p - 1))
    low, span = least.log(), ((least - target.min()) / least).log()
    places = torch.arange(1, GRID + 1, dtype=target.dtype, device=target.device)[:, None]
    for _ in range(GRID_ROUNDS):
        span = span / GRID
        masses = weights_below(target + (low + span * places).exp(), stiffness, scale, p).sum(1)
        low = low + span * (masses < simplex.mass).sum()
    weights = weights_below(target + (low + span).exp(), stiffness, scale, p)
    return weights * (simplex.mass / weights.sum())
