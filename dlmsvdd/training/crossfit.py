"""Boundaries on frozen features, with a score for each image from a fit that never saw it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from dlmsvdd.boundary.fit import Settings
from dlmsvdd.boundary.selection import choose
from dlmsvdd.config import Config, View
from dlmsvdd.features.backbone import Source
from dlmsvdd.model.head import Head
from dlmsvdd.progress import Progress
from dlmsvdd.record import Trial
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.heads import Fitted, fit_label_free, fit_labelled, settings_to_try, view_config
from dlmsvdd.training.mining import Fault
from dlmsvdd.training.training_set import ALWAYS_FITTED, Corpus, rows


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
    fitter = _Fitter(corpus, config, Source(view), faults, view_config(config, view).bank_size)
    phase, steps = f"fitting the {view} view{' to defects' if faults else ''}", len(fitter.folds) + 1
    options = fitter.options()
    scores, heads = fitter.hold_out(options, lambda done: progress(phase, done, steps))
    scored = np.isfinite(scores[0])
    best = choose(list(scores[:, scored]), corpus.anomalous[scored])
    # As in the folds, the first option mines the bank.
    final = fitter.fit(corpus.kept, [options[0], options[best]] if best else options[:1])[-1]
    progress(phase, steps, steps)
    trials = [
        Trial(gamma=settings.gamma, margin_weight=settings.nu, auroc=held_out_auroc(each, corpus.anomalous))
        for settings, each in zip(options, scores, strict=True)
    ]
    return Member(final, {fold: each[best] for fold, each in heads.items()}, scores[best], trials)


def screen(corpus: Corpus, config: Config, view: View, progress: Progress) -> np.ndarray:
    """Held-out label-free scores, quickly: from half the bank, with nothing to serve."""
    fitter = _Fitter(corpus, config, Source(view), (), view_config(config, view).bank_size // 2)
    scores, _ = fitter.hold_out(fitter.options(), lambda done: progress("checking labels", done, len(fitter.folds)))
    return np.asarray(scores[0])


def held_out_auroc(scores: np.ndarray, anomalous: np.ndarray) -> float | None:
    scored = np.isfinite(scores)
    return auroc(scores[scored], anomalous[scored]) if len(set(anomalous[scored])) == 2 else None


@dataclass(frozen=True)
class _Fitter:
    corpus: Corpus
    config: Config
    source: Source
    faults: Sequence[Fault]
    bank_size: int

    @property
    def folds(self) -> list[int]:
        return sorted(set(self.corpus.folds.tolist()) - {ALWAYS_FITTED})

    def options(self) -> list[Settings]:
        defects = len({fault.image for fault in self.faults})
        return settings_to_try(self.config, self.source.view, self._normal(self.corpus.kept), defects)

    def fit(self, used: np.ndarray, options: Sequence[Settings]) -> list[Fitted]:
        if not self.faults:
            return [fit_label_free(self.source, self._normal(used), self.bank_size, options[0])]
        faulty = [fault.vectors for fault in self.faults if used[fault.image]]
        return fit_labelled(self.source, self._normal(used), faulty, self.bank_size, options)

    def hold_out(
        self, options: Sequence[Settings], report: Callable[[int], None]
    ) -> tuple[np.ndarray, dict[int, list[Head]]]:
        """Scores, (options, images), and the heads that were fitted without each fold."""
        corpus, heads = self.corpus, {}
        scores = np.full((len(options), len(corpus.folds)), np.nan)
        report(0)
        for done, fold in enumerate(self.folds, 1):
            heads[fold] = [fitted.head for fitted in self.fit(corpus.folds != fold, options)]
            for index in rows(corpus.kept & (corpus.folds == fold)):
                scores[:, index] = [corpus.score(head, corpus.grids[index][self.source]) for head in heads[fold]]
            report(done)
        return scores, heads

    def _normal(self, used: np.ndarray) -> list[Tensor]:
        return [self.corpus.grids[index][self.source] for index in rows(self.corpus.good & used)]
