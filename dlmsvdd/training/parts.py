"""Which good training images show one physical part, where the data does not say."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dlmsvdd.config import Config
from dlmsvdd.data.samples import Sample
from dlmsvdd.data.survey import Survey
from dlmsvdd.features.branches import WHOLE_IMAGE, Branch, FeatureMaps
from dlmsvdd.features.extract import Extracted
from dlmsvdd.features.views import CONTRAST
from dlmsvdd.progress import Progress, track
from dlmsvdd.scorers.twins import MIN_PARTS, Twins, find_twins
from dlmsvdd.training.views import view_scopes


@dataclass(frozen=True)
class FoundParts:
    """Each declared variant is searched apart, so that no variant is taken for a part."""

    branch: Branch
    by_variant: dict[str | None, tuple[list[int], Twins]]  # the images that were searched, and the result

    @property
    def any_found(self) -> bool:
        return any(len(set(twins.parts)) < len(images) for images, twins in self.by_variant.values())

    def grouped(self, groups: np.ndarray) -> np.ndarray:
        """A survey's groups, with one for each part that was found."""
        groups = groups.copy()
        for images, twins in self.by_variant.values():
            groups[images] = groups[images][twins.parts]
        return groups

    def twin_of(self, sample: Sample, features: FeatureMaps) -> int | None:
        """For an image that was not searched, the number of one that was and that shows the same part."""
        if not _searchable(sample) or sample.variant not in self.by_variant:
            return None
        images, twins = self.by_variant[sample.variant]
        return None if (twin := twins.twin_of(features[self.branch])) is None else images[twin]

    def warnings(self, survey: Survey) -> list[str]:
        found, good = [], survey.groups[~survey.anomalous]
        if self.any_found:
            found.append(
                f"The {len(good)} good images seem to show about {len(set(good))} separate parts, so the threshold is "
                "set for new parts, and is higher. If every image shows a different part, set groups to off."
            )
        if sets := sum(twins.unsure for _, twins in self.by_variant.values()):
            found.append(
                f"The good images hold {sets} sets of nearly identical pictures. If each set shows one physical part, "
                "new parts will raise far more false alarms than the target: photograph more parts, and give each its "
                "`group` in a manifest. If they are variants of the product, the threshold holds."
            )
        return found


def find_parts(survey: Survey, extracted: Mapping[int, Extracted], config: Config, progress: Progress) -> FoundParts:
    branch, members = Branch(CONTRAST) if "patch" in view_scopes(config) else WHOLE_IMAGE, defaultdict(list)
    for index in extracted:
        if config.groups == "auto" and _searchable(survey.samples[index]):
            members[survey.samples[index].variant].append(index)
    searched = [(variant, images) for variant, images in members.items() if len(images) >= MIN_PARTS]
    found = {
        variant: (images, find_twins([extracted[index].features[branch] for index in images]))
        for variant, images in (track(searched, len(searched), "finding repeated parts", progress) if searched else ())
    }
    return FoundParts(branch, found)


def _searchable(sample: Sample) -> bool:
    return not sample.anomalous and sample.group is None
