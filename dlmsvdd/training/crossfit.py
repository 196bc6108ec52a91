"""Cross-fitting the scorers, so that every training image has a score from a fit that never saw it.

Each scorer is fitted once without each fold, and once on all images for the model to serve.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dlmsvdd.boundary.fit import Boundary
from dlmsvdd.boundary.selection import choose
from dlmsvdd.config import Config, ViewScope, changed_keys
from dlmsvdd.features.branches import Branch, FeatureMaps
from dlmsvdd.features.views import CONTRAST, SECOND
from dlmsvdd.functions.protocol import ScoreFunction
from dlmsvdd.model.fusion import Fusion, Scale
from dlmsvdd.model.scoring import Head
from dlmsvdd.progress import Progress
from dlmsvdd.scorers import SCORERS, all_scorers
from dlmsvdd.scorers.protocol import SPECIALIST_PORTION, Fit, Scorer
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.allowance import HeldOutFit, with_allowance
from dlmsvdd.training.mining import Fault, locate_faults
from dlmsvdd.training.training_set import ALWAYS_FITTED, TrainingSet, indices
from dlmsvdd.training.views import ViewPrior, view_scopes

BACKGROUND_IMAGES = 5
EDGE_POINTS = 8  # in the bank, for each cell of an image


@dataclass(frozen=True)
class CrossFit:
    """A scorer's head, which the model will serve, and the held-out evidence about it."""

    head: Head
    background: float  # the mean score of good cells
    boundary: Boundary | None
    note: str | None
    settings: Any  # the candidate that won
    trials: list[tuple[Any, float | None]]  # every candidate, with its held-out AUROC
    faults: Sequence[Fault]  # those that it was fitted on
    without: dict[int, ScoreFunction]  # for each fold, a fit that never saw it
    scores: np.ndarray  # each image's held-out score; NaN where there is none

    @property
    def scorer(self) -> Scorer:
        return all_scorers()[self.head.scorer]

    def scale(self, anomalous: np.ndarray) -> Scale:
        return Scale.of(self.scores[~anomalous])

    def held_out_score(self, data: TrainingSet, index: int, features: FeatureMaps) -> float:
        """Score an image's features with the fit that never saw its fold."""
        return data.score(self.without[data.folds[index]], features[self.head.branch], self.head.softness)


def fit_scorers(data: TrainingSet, config: Config, prior: ViewPrior, progress: Progress) -> list[CrossFit]:
    """Cross-fit every scorer that the settings and the data can use, on the frozen network."""
    defects = data.anomalous.any()
    # Without defects nothing can give the image view a share that it starts without, and it needs the last stage.
    scopes = [scope for scope in view_scopes(config) if scope == "patch" or prior.image_share or defects]
    usable = {name: scorer for name, scorer in data.scorers.items() if scorer.view.scope in scopes}
    fits: list[CrossFit] = []
    for name, scorer in sorted(usable.items(), key=lambda each: each[1].labelled):
        faults: Sequence[Fault] = ()
        if scorer.labelled and (not defects or config.boundary.label_free_weight == 1):
            continue
        if scorer.labelled:
            guide = next(fit.head for fit in fits if fit.scorer.view.scope == scorer.view.scope)
            faults = locate_faults(data, guide, Branch(scorer.view), progress)
        good = data.good_features(Branch(scorer.view))
        if candidates := scorer.candidates(config, good, len({fault.image for fault in faults})):
            fits.append(_cross_fit(data, config, name, candidates, faults, progress))
    return fits


def quick_scores(data: TrainingSet, config: Config, scope: ViewScope, progress: Progress) -> np.ndarray:
    """Each image's highest standardised label-free score, held out. Banks are smaller, and see fewer cells."""
    found = []
    for scorer in (each for each in data.scorers.values() if each.view.scope == scope and not each.labelled):
        folds = _Folds(data, scorer, (), _bank_size(data, config, scope) // 3, 1 if scorer.specialist else 2)
        if candidates := scorer.candidates(config, data.good_features(Branch(scorer.view)), 0)[:1]:
            (cells,), _ = folds.hold_out(candidates, partial(progress, "checking labels"))
            scores = _pooled(data, cells)
            found.append(Scale.of(scores[~data.anomalous])(scores) + np.log(SPECIALIST_PORTION) * scorer.specialist)
    return np.asarray(np.max(found, axis=0))


def fused_scores(fits: Sequence[CrossFit], fusion: Fusion) -> np.ndarray:
    """Each image's held-out score from all the scorers together."""
    return np.asarray(fusion([fit.scores for fit in fits]))


def held_out_auroc(scores: np.ndarray, anomalous: np.ndarray) -> float | None:
    scored = np.isfinite(scores)
    return auroc(scores[scored], anomalous[scored]) if len(set(anomalous[scored])) == 2 else None


def background_of(function: ScoreFunction, good: Sequence[Tensor]) -> float:
    """The mean score of a good image's cells."""
    return float(torch.stack([function(features).mean() for features in good[:BACKGROUND_IMAGES]]).median())


def _bank_size(data: TrainingSet, config: Config, scope: ViewScope) -> int:
    """Unless it is given, edge's bank follows the size of its images, so the search is a fixed share of a score."""
    size: int = getattr(config.views, scope).bank_size
    if config.preset != "edge" or scope != "patch" or "views.patch.bank_size" in changed_keys(config):
        return size
    return min(size, EDGE_POINTS * data.good_features(Branch(CONTRAST))[0][..., 0].numel())


def _cross_fit(
    data: TrainingSet, config: Config, name: str, candidates: Sequence[Any], faults: Sequence[Fault], progress: Progress
) -> CrossFit:
    scorer, scope = SCORERS[name], SCORERS[name].view.scope
    folds = _Folds(data, scorer, faults, _bank_size(data, config, scope))
    phase = f"fitting the {scope} view{' to defects' * bool(faults)}"
    if scorer.specialist or scorer.view == SECOND:
        phase = f"fitting the {name} scorer"
    steps, good = len(folds.numbers) + 1, data.good_features(Branch(scorer.view))
    cells, functions = folds.hold_out(candidates, lambda done, _: progress(phase, done, steps))
    scores = np.array([_pooled(data, each) for each in cells])
    scored = np.isfinite(scores[0])
    best = choose(list(scores[:, scored]), data.anomalous[scored])
    # The first candidate always comes too, as in the folds: a scorer may choose its bank with it.
    final = folds.fit(data.in_memory, [candidates[0], candidates[best]] if best else candidates[:1])[-1]
    fit = HeldOutFit(final.function, {fold: each[best] for fold, each in functions.items()}, cells[best], final.note)
    if scope == "patch":
        fit = with_allowance(fit, data)
        scores[best] = _pooled(data, fit.cells)
    progress(phase, steps, steps)
    return CrossFit(
        head=Head(name, Branch(scorer.view), fit.function),
        background=background_of(fit.function, good),
        boundary=final.boundary,
        note=fit.note,
        settings=candidates[best],
        trials=[(tried, held_out_auroc(each, data.anomalous)) for tried, each in zip(candidates, scores, strict=True)],
        faults=faults,
        without=fit.without,
        scores=scores[best],
    )


def _pooled(data: TrainingSet, cells: dict[int, np.ndarray]) -> np.ndarray:
    """Each image's score, from its cells'; NaN where there are none."""
    return np.array([float(data.pooling(cells[i])) if i in cells else np.nan for i in range(len(data.folds))])


@dataclass(frozen=True)
class _Folds:
    """Fits one scorer on subsets of the training set."""

    data: TrainingSet
    scorer: Scorer
    faults: Sequence[Fault]
    bank_size: int
    step: int = 1  # it fits on every `step`-th row and column of cells

    @property
    def numbers(self) -> list[int]:
        return sorted(set(self.data.folds.tolist()) - {ALWAYS_FITTED})

    def fit(self, used: np.ndarray, candidates: Sequence[Any]) -> Sequence[Fit]:
        faults = [fault.vectors for fault in self.faults if used[fault.image]]
        good = self.data.good_features(Branch(self.scorer.view), used)
        good = good if self.step == 1 else [features[:: self.step, :: self.step] for features in good]
        return self.scorer.fit(good, faults, self.bank_size, candidates)

    def hold_out(
        self, candidates: Sequence[Any], report: Callable[[int, int], None]
    ) -> tuple[list[dict[int, np.ndarray]], dict[int, list[ScoreFunction]]]:
        """Return each candidate's held-out cell scores by image, and what was fitted without each fold."""
        data, functions = self.data, {}
        cells: list[dict[int, np.ndarray]] = [{} for _ in candidates]
        report(0, len(self.numbers))
        for done, fold in enumerate(self.numbers, 1):
            functions[fold] = [fit.function for fit in self.fit(data.folds != fold, candidates)]
            held = indices(data.in_memory & (data.folds == fold))
            maps = [data.features(index, Branch(self.scorer.view)) for index in held]
            for found, function in zip(cells, functions[fold], strict=True):
                found.update(zip(held, data.cell_scores(function, maps), strict=True))
            report(done, len(self.numbers))
        return cells, functions
