"""Boundaries on frozen features, with a score for each image from a fit that never saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dlmsvdd.boundary.fit import Settings
from dlmsvdd.boundary.selection import choose
from dlmsvdd.config import Config, View
from dlmsvdd.features.backbone import Source
from dlmsvdd.model.head import Head
from dlmsvdd.progress import Progress
from dlmsvdd.ranking import auroc
from dlmsvdd.record import Trial
from dlmsvdd.training.corpus import ALWAYS_FITTED, Corpus, rows
from dlmsvdd.training.heads import Fitted, fit_label_free, fit_labelled, settings_to_try, view_config
from dlmsvdd.training.mining import Fault


@dataclass(frozen=True)
class Member:
    """A boundary that the model will serve, and the evidence about it."""

    fitted: Fitted
    without: dict[int, Head]  # for each fold, a head that never saw it
    scores: np.ndarray  # each image's held-out score; NaN where there is none
    trials: list[Trial]

    @property
    def head(self) -> Head:
        return self.fitted.head


def cross_fit(corpus: Corpus, config: Config, view: View, faults: Sequence[Fault], progress: Progress) -> Member:
    """The boundary of one view; label-free if there are no `faults`."""
    source, bank_size, good = Source(view), view_config(config, view).bank_size, corpus.kept & ~corpus.anomalous

    def fit(used: np.ndarray, options: Sequence[Settings]) -> list[Fitted]:
        normal = [corpus.grids[index][source] for index in rows(good & used)]
        if not faults:
            return [fit_label_free(source, normal, bank_size, options[0])]
        return fit_labelled(source, normal, [f.vectors for f in faults if used[f.image]], bank_size, options)

    everything = [corpus.grids[index][source] for index in rows(good)]
    options = settings_to_try(config, view, everything, len({fault.image for fault in faults}))
    phase = f"fitting the {view} view{' to defects' if faults else ''}"
    return _cross_fit(corpus, source, fit, options, lambda done, total: progress(phase, done, total))


def held_out_auroc(scores: np.ndarray, anomalous: np.ndarray) -> float | None:
    scored = np.isfinite(scores)
    return auroc(scores[scored], anomalous[scored]) if len(set(anomalous[scored])) == 2 else None


def _cross_fit(
    corpus: Corpus,
    source: Source,
    fit: Callable[[np.ndarray, Sequence[Settings]], list[Fitted]],
    options: list[Settings],
    report: Callable[[int, int], None],
) -> Member:
    folds = sorted(set(corpus.folds.tolist()) - {ALWAYS_FITTED})
    scores = np.full((len(options), len(corpus.folds)), np.nan)
    heads = {}
    for done, fold in enumerate(folds):
        report(done, len(folds) + 1)
        heads[fold] = [fitted.head for fitted in fit(corpus.folds != fold, options)]
        for index in rows(corpus.kept & (corpus.folds == fold)):
            scores[:, index] = [corpus.score(head, index, corpus.grids[index][source]) for head in heads[fold]]

    report(len(folds), len(folds) + 1)
    scored = np.isfinite(scores[0])
    best = choose(list(scores[:, scored]), corpus.anomalous[scored])
    # As in the folds, the first option mines the bank.
    final = fit(corpus.kept, [options[0], options[best]] if best else options[:1])[-1]
    report(len(folds) + 1, len(folds) + 1)
    trials = [
        Trial(gamma=settings.gamma, margin_weight=settings.nu, auroc=held_out_auroc(each, corpus.anomalous))
        for settings, each in zip(options, scores, strict=True)
    ]
    return Member(final, {fold: each[best] for fold, each in heads.items()}, scores[best], trials)
