"""Ways to score the cells of a feature map.

To add one, implement `Scorer` in a file of its own and name it here. Saved models use the name, so it never changes.
"""

from dlmsvdd.features.spec import Taps
from dlmsvdd.features.views import CONTRAST, FINE, IMAGE, SECOND
from dlmsvdd.scorers.label_free import LabelFreeBoundary
from dlmsvdd.scorers.labelled import LabelledBoundary
from dlmsvdd.scorers.layout import Layout
from dlmsvdd.scorers.protocol import Scorer

SCORERS: dict[str, Scorer] = {
    "surface": LabelFreeBoundary(CONTRAST),
    "second": LabelFreeBoundary(SECOND),
    "layout": Layout(),
    "image_label_free": LabelFreeBoundary(IMAGE),
    "surface_labelled": LabelledBoundary(CONTRAST),
    "second_labelled": LabelledBoundary(SECOND),
    "image_labelled": LabelledBoundary(IMAGE),
}
TRAINED_SCORER = "surface_trained"  # it comes from the alternation on crops, and not from cross-fitting


def scorers_for(taps: Taps) -> dict[str, Scorer]:
    """The scorers to train on a backbone: those whose view it has."""
    return {name: scorer for name, scorer in SCORERS.items() if scorer.view.levels(taps)}


def all_scorers() -> dict[str, Scorer]:
    """Every scorer that training may give a model."""
    return SCORERS | {TRAINED_SCORER: LabelledBoundary(FINE)}
