"""Warnings about settings that do not suit the training data."""

import numpy as np

from dlmsvdd.config import Config, changed_keys
from dlmsvdd.data.vocabulary import listed
from dlmsvdd.record import BoundaryRecord
from dlmsvdd.training.finetune.tuning import Tuning
from dlmsvdd.training.training_set import TrainingSet

MAX_SHRINK = 4.0
SPECK_CELLS = 6
NEED_DEFECTS = ("boundary.margin_weight", "boundary.c2", "boundary.label_free_weight")


def size_warnings(data: TrainingSet, config: Config) -> list[str]:
    """Warn where images are shrunk so far that small defects vanish, or that min_defect_area does little."""
    found = []
    height, width = (int(side) for side in np.median(data.survey.sizes, axis=0))
    seen = data.extractor.preprocessing.input_size((height, width))
    shrink = np.sqrt(height * width / (seen[0] * seen[1])) / config.tiles
    if shrink > MAX_SHRINK:
        tiles = min(16, int(np.ceil(shrink * config.tiles / MAX_SHRINK)))
        found.append(
            f"Images of {width}x{height} are shrunk {shrink:.1f}-fold, so a defect under about {4 * shrink:.0f} pixels "
            f"across can vanish. To find such small ones, set tiles to {tiles} or more, or a smaller roi."
        )
    smallest = round(SPECK_CELLS * (shrink * data.extractor.preprocessing.stride) ** 2)
    if 0 < config.min_defect_area < smallest:
        found.append(
            f"min_defect_area will have little effect: even a speck makes a region of about {smallest} pixels. "
            "Raise it past that, or raise tiles or image_size to make regions finer."
        )
    return found


def unused_setting_warnings(
    config: Config, boundaries: list[BoundaryRecord], tuning: Tuning, classifies: bool
) -> list[str]:
    """Warn of settings that the user changed and that this data left unused."""
    causes: dict[tuple[str, ...], str] = {}
    if not tuning.epochs and config.epochs != 0:
        causes["epochs", "training.", "objective."] = tuning.note
    if not any(each.labelled and each.trials for each in boundaries):  # the boundary on crops has no trials
        has_margin = classifies or any(each.labelled for each in boundaries)
        causes[NEED_DEFECTS[-1:] if has_margin else NEED_DEFECTS] = "No boundary uses known defects."
    if not classifies and config.recognition.enabled:
        causes["recognition.",] = "The data has no kinds or variants to name."
    if all(each.backend == "exact" for each in boundaries):
        causes["kernel.rank",] = "The exact kernel was used; name a low-rank kernel.backend."
    keys = changed_keys(config) + ["epochs"] * (config.preset == "paper")
    idle = {
        cause: sorted({key for key in keys if any(part in key for part in parts)}) for parts, cause in causes.items()
    }
    return [f"{listed(names)} had no effect. {cause}" for cause, names in idle.items() if names]
