"""The mislabel check: training images whose held-out scores do not fit their labels."""

from collections import Counter
from dataclasses import replace

import numpy as np

from dlmsvdd.config import Config
from dlmsvdd.data.vocabulary import listed
from dlmsvdd.model.fusion import Scale
from dlmsvdd.model.strays import SUSPICIOUS
from dlmsvdd.progress import Progress
from dlmsvdd.record import Suspect
from dlmsvdd.training.crossfit import quick_scores
from dlmsvdd.training.training_set import TrainingSet, indices
from dlmsvdd.training.views import ViewPrior

MAX_SUSPECTS = 0.05  # of the good images
MIN_TO_JUDGE, ENOUGH_TO_SPARE = 10, 20  # good images. Under the second, a suspect must be twice as far out


def leave_out_suspects(data: TrainingSet, config: Config, prior: ViewPrior, progress: Progress) -> TrainingSet:
    """Mark the good images that look like defects. One of them in the bank would make its whole kind look normal."""
    if config.fit_suspects:
        return data
    scores = quick_scores(data, config, "image" if prior.image_share > 0.5 else "patch", progress)
    suspected = _too_high(data, scores, SUSPICIOUS * (1 if data.good.sum() >= ENOUGH_TO_SPARE else 2))
    return replace(data, suspected=suspected & (len(set(data.folds[data.good & ~suspected])) > 1))


def find_suspects(data: TrainingSet, scores: np.ndarray) -> list[Suspect]:
    """Good images that score like defects, highest first, then defects that score below the typical good image."""
    high = sorted(indices(_too_high(data, scores) | data.suspected), key=lambda index: -scores[index])
    low = sorted(indices(data.anomalous & (scores < np.median(scores[~data.anomalous]))), key=lambda i: scores[i])
    samples, fitted = data.survey.samples, data.in_memory & ~data.suspected
    return [
        Suspect(file=samples[i].name, labelled=samples[i].kind or "normal", score=scores[i], fitted=fitted[i])
        for i in high + low
    ]


def suspect_warnings(suspects: list[Suspect], left_out: int) -> list[str]:
    good = [suspect.file for suspect in suspects if suspect.labelled == "normal"]
    bad = [suspect.file for suspect in suspects if suspect.labelled != "normal"]
    action = f" The fit left out {left_out}; if they are good, set fit_suspects to true." if left_out else ""
    if len(good) > left_out:
        action += " If one that was fitted is a defect, defects like it will pass."
    groups = (good, "good but score far above the others", action), (bad, "defective but score like good ones", "")
    return [
        f"These training images may be mislabelled. They are labelled {how}: {listed(names, most=20)}.{after}"
        for names, how, after in groups
        if names
    ]


def _too_high(data: TrainingSet, scores: np.ndarray, limit: float = SUSPICIOUS) -> np.ndarray:
    good = ~data.anomalous & np.isfinite(scores)
    lowest = np.sort(scores[good])[-max(1, round(MAX_SUSPECTS * good.sum()))]
    # A variant that the user has declared is expected to stand out while it is rare.
    variants = Counter(sample.variant for sample in data.survey.samples)
    rare = [sample.variant is not None and variants[sample.variant] < MIN_TO_JUDGE for sample in data.survey.samples]
    unusual = (Scale.of(scores[good])(scores) > limit) & ~np.array(rare)
    return np.asarray(good & unusual & (scores >= lowest) & (good.sum() >= MIN_TO_JUDGE))
