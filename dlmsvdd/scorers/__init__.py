"""Ways to score the cells of a feature map.

To add one, implement `Scorer` in a file of its own and name it here. Saved models use the name, so it never changes.
"""

from dlmsvdd.features.views import CONTRAST, FINE, IMAGE, UNIT
from dlmsvdd.scorers.label_free import LabelFreeBoundary
from dlmsvdd.scorers.labelled import LabelledBoundary
from dlmsvdd.scorers.layout import Layout
from dlmsvdd.scorers.protocol import Scorer

SCORERS: dict[str, Scorer] = {
    "surface": LabelFreeBoundary(CONTRAST),
    "layout": Layout(),
    "image_label_free": LabelFreeBoundary(IMAGE),
    "surface_labelled": LabelledBoundary(CONTRAST),
    "image_labelled": LabelledBoundary(IMAGE),
}
TRAINED_SCORER = "surface_trained"  # it comes from the alternation on crops, and not from cross-fitting
# Older models score with these, and no new one is trained with them.
RETIRED: dict[str, Scorer] = {"patch_label_free": LabelFreeBoundary(UNIT), "patch_labelled": LabelledBoundary(UNIT)}


def all_scorers() -> dict[str, Scorer]:
    """Every scorer that a model may name."""
    return SCORERS | {TRAINED_SCORER: LabelledBoundary(FINE)} | RETIRED
