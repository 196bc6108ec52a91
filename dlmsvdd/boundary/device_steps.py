"""The block steps with every decision kept in tensors, so that a GPU never waits for the host between them."""

import math

import torch
from torch import Tensor

from dlmsvdd.boundary.block_steps import weights_below
from dlmsvdd.boundary.dual import Dual, Simplex

CHECK_EVERY = 25  # steps between looks at the gap, each of which is a round trip
GRID, GRID_ROUNDS = 33, 4  # levels that are tried at once; each round tries those between the best two of the last


def device_steps(dual: Dual, alpha: Tensor, tol: float, max_steps: int) -> tuple[Tensor, int]:
    """As `block_steps`, but a step that proves too long is thrown away by a mask and not by a branch."""
    metric = torch.cat([torch.full_like(alpha[c.span], c.size) for c in dual.classes])
    stiffness, momentum = alpha.new_full((), 1 / len(alpha)), alpha.new_ones(())
    now = ahead = torch.stack([alpha, dual.pull(alpha)])  # weights, and their pull
    for step in range(max_steps):
        if step % CHECK_EVERY == 0 and dual.gap(now[0], dual.gradient(now[0], now[1])) <= tol:
            return now[0], step
        target = torch.addcmul(stiffness * metric * ahead[0], dual.signs, ahead[1], value=-2)
        weights = torch.cat([_proximal(target[c.span], stiffness * c.size, c, dual.p) for c in dual.classes])
        new = torch.stack([weights, dual.pull(weights)])
        move, change = new - ahead
        scaled = metric * move
        curvature = 2 * (move * dual.signs) @ change / (move @ scaled).clamp_min(1e-300)
        taken = (curvature <= stiffness) | (stiffness >= 4)

        pace = torch.where(scaled @ (weights - now[0]) < 0, 1.0, momentum)  # restart if it points uphill
        following = (pace * pace + 0.25).sqrt() + 0.5
        ahead = torch.where(taken, torch.lerp(new, now, (1 - pace) / following), ahead)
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
    ends = torch.stack([least, least - target.min()]).log()
    places = torch.linspace(0, 1, GRID, dtype=target.dtype, device=target.device)
    pair = torch.arange(2, device=target.device)
    for _ in range(GRID_ROUNDS):
        depths = torch.lerp(ends[0], ends[1], places)
        weights = weights_below(target + depths.exp()[:, None], stiffness, scale, p)
        masses = weights.sum(1)
        around = (masses[1:-1] < simplex.mass).sum() + pair
        ends = depths[around]
    (less, more), (under, over) = weights[around], masses[around]
    weights = torch.lerp(less, more, ((simplex.mass - under) / (over - under).clamp_min(1e-300)).clamp(0, 1))
    return weights * (simplex.mass / weights.sum())
