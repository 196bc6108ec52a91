"""Ways to score the cells of a feature map.

To add one, implement `Scorer` in a file of its own and name it here. Saved models use the name, so it never changes.
"""

from dlmsvdd.features.views import IMAGE, PATCH
from dlmsvdd.scorers.label_free import LabelFreeBoundary
from dlmsvdd.scorers.labelled import LabelledBoundary
from dlmsvdd.scorers.protocol import Scorer

SCORERS: dict[str, Scorer] = {
    "patch_label_free": LabelFreeBoundary(PATCH),
    "image_label_free": LabelFreeBoundary(IMAGE),
    "patch_labelled": LabelledBoundary(PATCH),
    "image_labelled": LabelledBoundary(IMAGE),
}
