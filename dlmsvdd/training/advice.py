"""Findings about settings and photographs that do not suit each other."""

import numpy as np

from dlmsvdd.config import Config, changed_keys
from dlmsvdd.data.vocabulary import listed
from dlmsvdd.findings import Finding, warning
from dlmsvdd.record import BoundaryRecord
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.network import Trained
from dlmsvdd.training.training_set import TrainingSet, indices

MAX_SHRINK = 4.0
SPECK_CELLS = 6
MIN_TO_COMPARE = 5  # images of each class


def camera_findings(data: TrainingSet) -> list[Finding]:
    """A model can tell such classes apart by the camera alone, and then misses the defects of the good images' own."""
    images, (area, factor), unlike = indices(data.good | data.anomalous), data.recipe.conditions.other_camera, []
    bad = data.anomalous[images]
    for name in ("exposure", "sharpness") if min(bad.sum(), (~bad).sum()) >= MIN_TO_COMPARE else ():
        values = np.abs([getattr(data.shots[index].statistics, name) for index in images]) + 1e-6
        ratio = np.median(values[bad]) / np.median(values[~bad])
        if abs(auroc(values, bad) - 0.5) >= area - 0.5 and max(ratio, 1 / ratio) >= factor:
            unlike.append(name)
    message = (
        f"The defects differ from the good images in {' and '.join(unlike)}, so they may have been photographed with "
        "another camera or light. The recall in the record would then be too high. Photograph both in the same way."
    )
    return [warning("other_camera", message)] if unlike else []


def size_findings(data: TrainingSet) -> list[Finding]:
    """Where images are shrunk so far that small defects vanish, or that min_defect_area does little."""
    found, steps = [], data.extractor.preprocessing
    height, width = (int(side) for side in np.median(data.survey.sizes, axis=0))
    shrink = np.sqrt(height * width / np.prod(steps.input_sizes((height, width))[0])) / steps.tiles
    if shrink > MAX_SHRINK:
        tiles = min(16, int(np.ceil(shrink * steps.tiles / MAX_SHRINK)))
        message = (
            f"Images of {width}x{height} are shrunk {shrink:.1f}-fold, so a defect under about {4 * shrink:.0f} pixels "
            f"across can vanish. To find such small ones, set tiles to {tiles} or more, or a smaller roi."
        )
        found.append(warning("small_defects_vanish", message))
    smallest = round(SPECK_CELLS * (shrink * steps.formats[0].stride) ** 2)
    if 0 < data.config.min_defect_area < smallest:
        message = (
            f"min_defect_area will have little effect: even a speck makes a region of about {smallest} pixels. "
            "Raise it past that, or raise tiles or image_size to make regions finer."
        )
        found.append(warning("unused_setting", message))
    return found


def unused_setting_findings(
    config: Config, boundaries: list[BoundaryRecord], trained: Trained, classifies: bool
) -> list[Finding]:
    """Settings that the user changed and that this data left unused."""
    causes: dict[tuple[str, ...], str] = {}
    if not trained.epochs and config.epochs != 0:
        causes["epochs", "training.", "objective."] = trained.findings[0].message
    if not any(each.labelled for each in boundaries) and config.boundary.label_free_weight != 1:
        margins = () if classifies else ("boundary.margin_weight", "boundary.c2")
        causes[*margins, "boundary.label_free_weight"] = "No boundary uses known defects."
    if not classifies and config.recognition.enabled:
        causes["recognition.",] = "The data has no kinds or variants to name."
    if all(each.backend == "exact" for each in boundaries):
        causes["kernel.rank",] = "The exact kernel was used; name a low-rank kernel.backend."
    keys = {*changed_keys(config), "epochs"} if config.epochs != "auto" else {*changed_keys(config)}
    idle = {cause: sorted(key for key in keys if any(part in key for part in parts)) for parts, cause in causes.items()}
    return [
        warning("unused_setting", f"{listed(names)} had no effect. {cause}") for cause, names in idle.items() if names
    ]
