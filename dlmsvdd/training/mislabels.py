"""What to tell the user about their data and settings."""

from collections import Counter

import numpy as np

from dlmsvdd.config import Config, changed_keys
from dlmsvdd.data.labels import listed
from dlmsvdd.model.fusion import Scale
from dlmsvdd.record import BoundaryRecord, Suspect
from dlmsvdd.training.finetune.tuning import Tuning
from dlmsvdd.training.training_set import Corpus, rows

SUSPICIOUS = 2.5  # robust standard deviations above the good images' median
MAX_SUSPECTS = 0.05  # of the good images
MIN_TO_JUDGE, MIN_TO_LEAVE_OUT = 10, 20  # good images
MAX_SHRINK = 4.0
SPECK_CELLS = 6
NEED_DEFECTS = ("boundary.margin_weight", "boundary.c2", "boundary.label_free_weight")


def doubt(corpus: Corpus, scores: np.ndarray) -> np.ndarray:
    """The good images to leave out of the fit. One hidden defect in the bank would make its whole kind look normal."""
    doubted = _too_high(corpus, scores)
    left = corpus.good & ~doubted
    return doubted & (corpus.good.sum() >= MIN_TO_LEAVE_OUT and len(set(corpus.folds[left])) > 1)


def find_suspects(corpus: Corpus, scores: np.ndarray) -> list[Suspect]:
    """Good images that score like defects, highest first, then defects that score below the typical good image."""
    high = sorted(rows(_too_high(corpus, scores) | corpus.doubted), key=lambda index: -scores[index])
    low = sorted(rows(corpus.anomalous & (scores < np.median(scores[~corpus.anomalous]))), key=lambda i: scores[i])
    samples, fitted = corpus.survey.samples, corpus.kept & ~corpus.doubted
    return [
        Suspect(file=samples[i].name, labelled=samples[i].kind or "normal", score=scores[i], fitted=fitted[i])
        for i in high + low
    ]


def suspect_warnings(suspects: list[Suspect], left_out: int) -> list[str]:
    good = [suspect.file for suspect in suspects if suspect.labelled == "normal"]
    bad = [suspect.file for suspect in suspects if suspect.labelled != "normal"]
    action = f" The fit left out {left_out}; if they are good, set fit_suspects to true." if left_out else ""
    kinds = (good, "good but score far above the others", action), (bad, "defective but score like good ones", "")
    return [
        f"These training images may be mislabelled. They are labelled {how}: {listed(names, most=20)}.{after}"
        for names, how, after in kinds
        if names
    ]


def _too_high(corpus: Corpus, scores: np.ndarray) -> np.ndarray:
    good = ~corpus.anomalous & np.isfinite(scores)
    lowest = np.sort(scores[good])[-max(1, round(MAX_SUSPECTS * good.sum()))]
    # A variant that the user has declared is expected to stand out while it is rare.
    variants = Counter(sample.variant for sample in corpus.survey.samples)
    rare = [sample.variant is not None and variants[sample.variant] < MIN_TO_JUDGE for sample in corpus.survey.samples]
    unusual = (Scale.of(scores[good])(scores) > SUSPICIOUS) & ~np.array(rare)
    return np.asarray(good & unusual & (scores >= lowest) & (good.sum() >= MIN_TO_JUDGE))


def setting_warnings(corpus: Corpus, config: Config) -> list[str]:
    found = []
    height, width = (int(side) for side in np.median(corpus.survey.sizes, axis=0))
    seen = corpus.extractor.preprocessing.input_size((height, width))
    shrink = np.sqrt(height * width / (seen[0] * seen[1])) / config.tiles
    if shrink > MAX_SHRINK:
        tiles = min(16, int(np.ceil(shrink * config.tiles / MAX_SHRINK)))
        found.append(
            f"Images of {width}x{height} are shrunk {shrink:.1f}-fold, so a defect under about {4 * shrink:.0f} pixels "
            f"across can vanish. To find such small ones, set tiles to {tiles} or more."
        )
    smallest = round(SPECK_CELLS * (shrink * corpus.extractor.preprocessing.stride) ** 2)
    if 0 < config.min_defect_area < smallest:
        found.append(
            f"min_defect_area will have little effect: even a speck makes a region of about {smallest} pixels. "
            "Raise it past that, or raise tiles or image_size to make regions finer."
        )
    return found


def idle_warnings(config: Config, boundaries: list[BoundaryRecord], tuning: Tuning, recognises: bool) -> list[str]:
    """For settings that this data left unused."""
    causes: dict[tuple[str, ...], str] = {}
    if not tuning.epochs and config.epochs != 0:
        causes["epochs", "training.", "objective."] = tuning.note
    if not any(each.labelled for each in boundaries):
        causes[NEED_DEFECTS[-1:] if recognises else NEED_DEFECTS] = "No boundary uses known defects."
    if not recognises and config.recognition.enabled:
        causes["recognition.",] = "The data has no kinds or variants to name."
    if all(each.backend == "exact" for each in boundaries):
        causes["kernel.rank",] = "The exact kernel was used; name a low-rank kernel.backend."
    keys = changed_keys(config) + ["epochs"] * (config.preset == "paper")
    idle = {
        cause: sorted({key for key in keys if any(part in key for part in parts)}) for parts, cause in causes.items()
    }
    return [f"{listed(names)} had no effect. {cause}" for cause, names in idle.items() if names]
