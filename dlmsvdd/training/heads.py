"""Fitting one view's boundary, with or without known defects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from dlmsvdd.boundary.fit import Boundary, Settings, fit_boundary, seeded
from dlmsvdd.boundary.selection import candidates, usual_settings
from dlmsvdd.config import Config, View, ViewConfig
from dlmsvdd.features.backbone import Source
from dlmsvdd.kernels.auto import Kernel
from dlmsvdd.kernels.gaussian import median_gamma, sample_rows
from dlmsvdd.kernels.protocol import Centre
from dlmsvdd.model.head import Head, Projection, Remoteness
from dlmsvdd.scorers.bank import POOL, cover, neighbour_distance, principal_axes, project, sample_cells

# Patches are scaled to a median squared distance of 1, so these gammas are multiples of the median heuristic.
PATCH_LABEL_FREE = 32.0, 1.0  # gamma, nu
PATCH_LABELLED = 0.5, 60.0
LABEL_FREE_DIMENSIONS, LABELLED_DIMENSIONS = 128, 512
PLACE_SPAN = 0.35  # a patch that is usual in one place can be a fault in another
SPACING_NEIGHBOURS, MIN_SPACING = 5, 0.1
MINING_ROUNDS = 2
BACKGROUND_IMAGES = 5


@dataclass(frozen=True)
class Fitted:
    head: Head
    boundary: Boundary
    settings: Settings
    background: float  # the mean score of good cells
    start: Tensor | None = None  # the weights of the first solve, which a later fit on the same images starts from


def settings_to_try(config: Config, view: View, normal: Sequence[Tensor], defects: int) -> list[Settings]:
    """The usual settings, then their neighbours; a setting that the config gives is not varied."""
    if view == "patch":
        median, usual = 1.0, PATCH_LABELLED if defects else PATCH_LABEL_FREE
    else:
        median = min(1e6, median_gamma(torch.cat(list(normal)).flatten(0, 1), seeded(config.seed)))
        usual = usual_settings(defects)
    return candidates(base_settings(config, view, median), usual, config.boundary.gamma, config.boundary.margin_weight)


def base_settings(config: Config, view: View, gamma: float) -> Settings:
    given, shared, own = config.boundary, config.kernel, view_config(config, view).kernel
    rank = own.rank or (None if shared.rank == "auto" else shared.rank)
    kernel = Kernel(
        own.backend or shared.backend, rank, shared.landmarks, shared.residual, shared.memory_mb, shared.refine
    )
    c1, c2 = (None if isinstance(cost, str) else cost for cost in (given.c1, given.c2))
    return Settings(gamma, 1.0, given.p, c1, c2, kernel, given.tol, seed=config.seed)


def view_config(config: Config, view: View) -> ViewConfig:
    return config.views.patch if view == "patch" else config.views.image


def fit_label_free(source: Source, normal: Sequence[Tensor], bank_size: int, settings: Settings) -> Fitted:
    """A narrow boundary around the good images' cells."""
    generator = seeded(settings.seed)
    vectors, places = sample_cells(normal, max(POOL, 4 * bank_size), generator)
    if source.view == "patch":
        projection = principal_axes(vectors, LABEL_FREE_DIMENSIONS, generator, whiten=False)
        projection = replace(projection, span=vectors.new_tensor(PLACE_SPAN))
        bank = cover(project(projection, vectors, places), bank_size)
        spacing = neighbour_distance(bank, SPACING_NEIGHBOURS).clamp_min(MIN_SPACING).sqrt()
    else:
        projection = Projection(vectors.double().mean(0))
        bank = sample_rows(projection(vectors), bank_size, generator)
        spacing = torch.ones_like(bank[:, 0])
    boundary = fit_boundary(bank, None, settings)
    used = boundary.alpha > 1e-12
    weights = (boundary.alpha[used] * len(bank)).to(bank.dtype)
    function = Remoteness(bank[used], weights, bank.new_tensor(settings.gamma), spacing[used])
    return _fitted(Head(source, projection, function), boundary, settings, normal)


def fit_labelled(
    source: Source,
    normal: Sequence[Tensor],
    faults: Sequence[Tensor],
    bank_size: int,
    options: Sequence[Settings],
    earlier: Fitted | None = None,
) -> list[Fitted]:
    """A wide boundary between the good images' cells and the faulty ones, (cells, width), for each of `options`.

    `earlier` is a fit on other features of the same images. Its projection is kept, and its weights are the start.
    """
    generator = seeded(options[0].seed)
    vectors, _ = sample_cells(normal, POOL, generator)
    # Drawn apart from the projection, so that every fit on these images samples the same rows.
    order = torch.randperm(len(vectors), generator=generator, device="cpu").to(vectors.device)
    faulty = sample_rows(torch.cat(list(faults)), bank_size // 2, generator)
    if earlier is not None:
        projection = earlier.head.projection
    elif source.view == "patch":
        projection = principal_axes(vectors, LABELLED_DIMENSIONS, generator, whiten=True)
    else:
        projection = Projection(vectors.double().mean(0))
    points, anomalous = projection(vectors), projection(faulty)

    chosen = order[: bank_size // 4 if source.view == "patch" else bank_size]
    boundary = fit_boundary(points[chosen], anomalous, options[0], earlier.start if earlier else None)
    start = boundary.alpha
    for _ in range(MINING_ROUNDS if source.view == "patch" and len(chosen) < len(points) else 0):
        # An image is judged by its worst patches, so the good patches that look most like faults join the bank.
        hardest = boundary.centre(points).index_fill_(0, chosen, torch.inf).argsort()
        chosen = torch.cat([chosen, hardest[: min(bank_size // 8, len(points) - len(chosen))]])
        boundary = fit_boundary(points[chosen], anomalous, options[0])
    others = [fit_boundary(points[chosen], anomalous, settings, boundary.alpha) for settings in options[1:]]
    return [
        replace(_fitted(Head(source, projection, _stored_as(each, points.dtype)), each, settings, normal), start=start)
        for each, settings in zip([boundary, *others], options, strict=True)
    ]


def _fitted(head: Head, boundary: Boundary, settings: Settings, normal: Sequence[Tensor]) -> Fitted:
    background = torch.stack([head.cells(grid).mean() for grid in normal[:BACKGROUND_IMAGES]]).median()
    return Fitted(head, boundary, settings, float(background))


def _stored_as(boundary: Boundary, dtype: torch.dtype) -> Centre:
    """A low-rank centre has large weights that cancel, so only an exact one can drop to single precision."""
    centre = boundary.centre
    if boundary.backend != "exact":
        return centre
    return type(centre)(**{name: tensor.to(dtype) for name, tensor in centre.tensors().items()})
