"""The objective that a config names, and the classes that it separates."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from dlmsvdd.config import OBJECTIVE_KEYS, Config
from dlmsvdd.data.samples import Sample
from dlmsvdd.data.vocabulary import listed
from dlmsvdd.errors import ConfigError, DataError
from dlmsvdd.objectives import AdaptiveLabels, AngularMargin, DifferenceAlignment, LatentBoost, Objective

# To add one, write its module, and name it here and in the config.
OBJECTIVES: dict[str, tuple[type[Objective], dict[str, Any]]] = {
    "a_softmax": (AngularMargin, {"kind": "a"}),
    "am_softmax": (AngularMargin, {"kind": "am"}),
    "aam_softmax": (AngularMargin, {"kind": "aam"}),
    "latent_boost": (LatentBoost, {}),
    "alr": (AdaptiveLabels, {}),
    "alr_s": (AdaptiveLabels, {"smoothing": 0.1}),
    "difference_alignment": (DifferenceAlignment, {}),
}


def build_objective(config: Config, width: int, classes: int) -> Objective:
    kind, fixed = OBJECTIVES[config.objective.name]
    own = {key.removeprefix("objective.") for key, users in OBJECTIVE_KEYS.items() if config.objective.name in users}
    given = {key: value for key, value in config.objective if key in own - {"weight"} and value != "auto"}
    with torch.device("cpu"):
        return kind(width, classes, **fixed, **given)


def class_numbers(samples: Sequence[Sample]) -> np.ndarray:
    """A defect's class is its kind, and a good image's its variant, or else that it is good."""
    return np.unique([f"{sample.anomalous:d}{_class_name(sample)}" for sample in samples], return_inverse=True)[1]


def check_objective(config: Config, samples: Sequence[Sample]) -> None:
    """Refuse data with too few classes for the objective, and settings that it cannot take."""
    if (name := config.objective.name) == "none":
        return
    try:
        build_objective(config, 1, int(class_numbers(samples).max(initial=-1)) + 1)
    except DataError as error:
        raise DataError(
            f"objective.name cannot be {name}: {error} ({listed(sorted(set(map(_class_name, samples))))}). "
            "Each kind of defect is a class, and so is each `variant` of the good images in a manifest"
        ) from None
    except ConfigError as error:
        raise ConfigError(f"objective.{error}") from None


def _class_name(sample: Sample) -> str:
    return sample.kind or sample.variant or "good"
