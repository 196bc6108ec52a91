"""Measuring a model on labelled images."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy.stats import betabinom
from sklearn.metrics import average_precision_score

from dlmsvdd.config import Subject
from dlmsvdd.data.labels import names_no_kind
from dlmsvdd.data.samples import Dataset, Sample, Skipped
from dlmsvdd.errors import DataError, ImageError
from dlmsvdd.evaluation.figures import Evaluation, KindResult
from dlmsvdd.images.decode import decode_mask
from dlmsvdd.images.geometry import resample
from dlmsvdd.model.model import Model
from dlmsvdd.progress import Progress, track
from dlmsvdd.results import Heatmap, Result
from dlmsvdd.stats.ranking import auroc, auroc_interval

PIXEL_GRID = 256  # every image counts as this many pixels a side, so a large one weighs no more than a small one
BINS = 2**16


@dataclass(frozen=True)
class Outcome:
    sample: Sample
    score: float
    kind: str | None
    variant: str | None


class PixelTally:
    """Counts of good and faulty pixels by score, in bins fine enough to rank by, so that memory does not grow."""

    def __init__(self) -> None:
        self.counts = np.zeros((2, BINS))

    def add(self, heatmap: Heatmap, mask: np.ndarray | None) -> None:
        size = PIXEL_GRID, PIXEL_GRID
        bins = ((np.arcsinh(resample(heatmap.values, size)) + 16) * (BINS / 32)).clip(0, BINS - 1).astype(int)
        cover = np.zeros(size) if mask is None else resample(mask, size)
        faulty = cover >= 0.5 if cover.max() >= 0.5 else cover > cover.max() / 2  # a hairline must not vanish
        self.counts += [np.bincount(bins[chosen], minlength=BINS) for chosen in (~faulty, faulty)]

    def auroc(self) -> float | None:
        good, bad = self.counts
        return float(bad @ (good.cumsum() - good / 2) / good.sum() / bad.sum()) if good.any() and bad.any() else None


def evaluate(model: Model, dataset: Dataset, progress: Progress) -> tuple[Evaluation, list[Outcome]]:
    samples, skipped = dataset.samples, list(dataset.skipped)
    with_masks = model.has_anomaly_map and any(sample.mask is not None for sample in samples)
    results = model.score([(sample.name, sample.source) for sample in samples], with_masks, why=1)
    outcomes, unscored, pixels, familiar = [], [], PixelTally(), 0
    for sample, result in track(zip(samples, results, strict=True), len(samples), "scoring", progress):
        if result.score is None:
            unscored.append(Skipped(sample.name, result.error or ""))
            continue
        outcomes.append(Outcome(sample, result.score, result.kind, result.variant))
        familiar += any(neighbour.distance < 1e-4 for neighbour in result.nearest or [])
        try:
            _tally(pixels, sample, result)
        except ImageError as error:
            skipped.append(Skipped(f"the mask of {sample.name}", str(error)))
    if not outcomes:
        causes = "; ".join(f"{item.file} ({item.reason})" for item in unscored[:3])
        raise DataError(f"no image could be scored: {causes or 'the data holds none'}")

    scores = np.array([outcome.score for outcome in outcomes])
    kinds = np.array([outcome.sample.kind for outcome in outcomes])
    bad = np.array([outcome.sample.anomalous for outcome in outcomes])
    flagged, both = scores > model.decision.threshold, bad.any() and not bad.all()
    found = [(each.sample.kind, each.kind) for each in outcomes if each.score > model.decision.threshold]
    named = _named_correctly(model, "kind", found)
    variants = [(each.sample.variant, each.variant) for each in outcomes if not each.sample.anomalous]
    by_kind = {}
    for kind in sorted(set(kinds[bad])):
        members = kinds == kind
        area = auroc(scores[members | ~bad], bad[members | ~bad]) if both else None
        by_kind[str(kind)] = KindResult(
            count=members.sum(), recall=flagged[members].mean(), auroc=area, named=named.get(kind)
        )
    evaluation = Evaluation(
        auroc=auroc(scores, bad) if both else None,
        auroc_interval=auroc_interval(scores, bad) if both else None,
        average_precision=average_precision_score(bad, scores) if both else None,
        pixel_auroc=pixels.auroc(),
        false_alarm_rate=None if bad.all() else flagged[~bad].mean(),
        recall=flagged[bad].mean() if bad.any() else None,
        kind_accuracy=_mean(named),
        variant_accuracy=_mean(_named_correctly(model, "variant", variants)),
        threshold=model.decision.threshold,
        counts={"normal": int((~bad).sum()), "anomalous": int(bad.sum())},
        kinds=by_kind,
        readings=dataset.readings,
        skipped=skipped,
        unscored=unscored,
        warnings=_warnings(model, familiar, flagged[~bad]),
    )
    return evaluation, outcomes


def _named_correctly(model: Model, subject: Subject, answers: list[tuple[str | None, str | None]]) -> dict[str, float]:
    """From (truth, answer), the share of each class that is named, or is called none if the model never learned it."""
    if subject not in model.classifiers:
        return {}
    learned, right = set(model.classifiers[subject].names), defaultdict(list)
    for truth, answer in answers:
        if truth is not None:
            right[truth].append(answer == (truth if truth in learned else None))
    unnamed = names_no_kind(right.keys()) - learned
    return {name: float(np.mean(each)) for name, each in right.items() if name not in unnamed}


def _mean(shares: dict[str, float]) -> float | None:
    return float(np.mean(list(shares.values()))) if shares else None


def _tally(pixels: PixelTally, sample: Sample, result: Result) -> None:
    """Count an image's pixels. A defect without a mask is left out: which of its pixels are good is unknown."""
    if (heatmap := result.heatmap) is None or (sample.anomalous and sample.mask is None):
        return
    pixels.add(heatmap, None if sample.mask is None else decode_mask(sample.mask, (heatmap.height, heatmap.width)))


def _warnings(model: Model, familiar: int, alarms: np.ndarray) -> list[str]:
    found = [f"{familiar} of these images were trained on, so the figures are too optimistic."] if familiar else []
    # Given the calibration scores, the true rate has a beta distribution, and so the count a beta-binomial one.
    calibration = model.decision.calibration.scores
    rank = int((calibration >= model.decision.threshold).sum())
    if alarms.any() and betabinom.sf(alarms.sum() - 1, len(alarms), rank, len(calibration) + 1 - rank) < 0.001:
        found.append(
            f"{alarms.mean():.0%} of the good images raise an alarm, too many for chance: they differ from the "
            "training images more than those do from each other. Train on images like these too, and if several "
            "pictures show one part, give them one `group` in a manifest."
        )
    return found
