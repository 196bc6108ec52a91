"""Ways to score the cells of a feature map.

To add one, implement `Scorer` in a file of its own and name it here. Saved models use the name, so it never changes.
"""

from dlmsvdd.features.views import CONTRAST, IMAGE, UNIT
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
# Older models score with these, and no new one is trained with them.
RETIRED: dict[str, Scorer] = {"patch_label_free": LabelFreeBoundary(UNIT), "patch_labelled": LabelledBoundary(UNIT)}
