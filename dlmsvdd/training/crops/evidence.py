"""What held-out images say about the scorer that was trained on crops, and so how much it weighs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dlmsvdd.features.preprocess import NetworkInput
from dlmsvdd.model.fusion import Fusion
from dlmsvdd.progress import Progress, track
from dlmsvdd.runtimes.threads import parallel_map
from dlmsvdd.stats.ranking import clear_gain
from dlmsvdd.training.crops.pixels import busy_places, denormalised, normalised, window
from dlmsvdd.training.crops.sampling import ATTEMPTS
from dlmsvdd.training.crops.synthetic import add_defect
from dlmsvdd.training.crossfit import CrossFit, fused_scores, held_out_auroc
from dlmsvdd.training.training_set import TrainingSet
from dlmsvdd.training.weights import fit_portion, with_portion

SPOILED = 20  # held-out good images that get a synthetic defect
KNOWN_PORTION, SYNTHETIC_PORTIONS = 0.5, (0.1, 0.35)  # of the donors' weight, with known defects and without
PORTION_PER_GAIN = 3.0  # between those two, for each unit of AUROC that the model gains on synthetic defects
MIN_AUROC, MAX_LOSS = 0.6, 0.01


@dataclass(frozen=True)
class Evidence:
    fits: Sequence[CrossFit]  # the frozen scorers and then the trained one, with their scores of the images below
    anomalous: np.ndarray
    synthetic: bool  # whether the defects are


def synthetic_evidence(
    data: TrainingSet, fits: Sequence[CrossFit], images: Sequence[int], side: int, seed: int, progress: Progress
) -> Evidence:
    """The good images' held-out scores, and those of some of the given ones with a synthetic defect."""
    uncached = replace(data.extractor, backbone=data.extractor.backbone.changed(cache=None))

    def scores(index: int) -> list[float]:
        image = _spoiled(data, index, side, np.random.default_rng([seed, index]))
        (features,) = uncached.extract([image], {fit.head.branch for fit in fits})
        return [fit.held_out_score(data, index, features) for fit in fits]

    chosen = images[:SPOILED]
    found = np.array(list(track(parallel_map(scores, chosen), len(chosen), "trying synthetic defects", progress)))
    good = ~data.anomalous
    joined = [replace(fit, scores=np.r_[fit.scores[good], new]) for fit, new in zip(fits, found.T, strict=True)]
    return Evidence(joined, np.arange(good.sum() + len(chosen)) >= good.sum(), synthetic=True)


def weigh(evidence: Evidence, frozen: Fusion, donors: Sequence[int]) -> tuple[float, str]:
    """The portion of the weight of the `donors` that the trained scorer takes, and the figures behind it.

    Synthetic defects flatter a scorer that was trained on them. If it learned from nothing else, any loss on them
    rules it out, and its portion follows the gain: where the frozen scorers find them too, it adds mostly noise.
    They say little of what it learned from known defects.
    """
    fits, anomalous = evidence.fits, evidence.anomalous
    known = any(frozen.labelled)
    portion = KNOWN_PORTION if known else SYNTHETIC_PORTIONS[1]
    joined = fused_scores(fits, with_portion(frozen, fits[-1].scale(anomalous), donors, portion))
    scored = np.isfinite(joined)
    without = np.where(scored, fused_scores(fits[:-1], frozen), np.nan)
    alone, before, after = (held_out_auroc(each, anomalous) or 0.0 for each in (fits[-1].scores, without, joined))
    figures = (
        f"on {anomalous[scored].sum()} held-out {'synthetic' if evidence.synthetic else 'known'} defects its AUROC is "
        f"{alone:.3f}, and the model's is {after:.3f} with it and {before:.3f} without"
    )
    clear_loss = clear_gain(without[scored], joined[scored], anomalous[scored]) > MAX_LOSS
    if alone < MIN_AUROC or clear_loss or (not known and after < before):
        return 0.0, figures
    if not evidence.synthetic:
        return fit_portion(fits, anomalous, frozen, donors, portion), figures
    return portion if known else float(np.clip(PORTION_PER_GAIN * (after - before), *SYNTHETIC_PORTIONS)), figures


def _spoiled(data: TrainingSet, index: int, side: int, rng: np.random.Generator) -> NetworkInput:
    image, steps = data.network_input(index), data.extractor.preprocessing
    pixels = denormalised(image.detail, steps)
    places, side = busy_places(pixels), min(side, *pixels.shape[1:])
    for _ in range(ATTEMPTS):
        crop, (top, left) = window(pixels, place := places.draw(rng), side)
        if found := add_defect(crop, (place[0] - top, place[1] - left), window(pixels, places.draw(rng), side)[0], rng):
            detail = image.detail.copy()
            detail[:, top : top + side, left : left + side] = normalised(found[0], steps)
            return NetworkInput(detail if steps.tiles == 1 else image.whole, detail)
    return image
