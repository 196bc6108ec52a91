"""Learning the part's usual pose from the good images, and whether they have one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from dlmsvdd.arrays import in_numpy
from dlmsvdd.arrays.resampling import average, smooth
from dlmsvdd.config import Config
from dlmsvdd.data.samples import Sample
from dlmsvdd.data.survey import Survey
from dlmsvdd.data.vocabulary import listed
from dlmsvdd.errors import DataError
from dlmsvdd.features.align import Aligner, Location, Search, cut
from dlmsvdd.features.extract import Extractor
from dlmsvdd.images.geometry import Box, Size, box_size
from dlmsvdd.progress import Progress, track
from dlmsvdd.runtimes.threads import parallel_map
from dlmsvdd.training.training_set import TrainingSet

SKETCH_SIDE, WIDEST = 128, 2.5  # a sketch has about this side, and its sides are within this factor of it
TRIED, FITTED, MEASURED = 24, 64, 256  # good images that are tried for a pose, make the templates, and set the limits
FIXED_POSE, COMMON_PART = 0.15, 0.04  # shares of the sketches that the templates must explain, for auto and for rigid
ANGLES = {"auto": range(-10, 11, 5), "rigid": range(-180, 180, 5)}
REACH = {"auto": 0.25, "rigid": 0.6}
MAX_KINDS, MIN_OF_A_KIND, KINDS_GAIN = 4, 4, 1.15
USUAL = 0.05, 0.95  # the quantiles of the pose between which `auto` leaves an image alone
SAME_SHAPE = 0.02  # the most that the images' aspect ratios may differ


@dataclass(frozen=True)
class Alignment:
    aligner: Aligner | None
    notes: Sequence[str] = ()  # for the record
    warnings: Sequence[str] = ()


def fit_alignment(survey: Survey, extractor: Extractor, config: Config, progress: Progress) -> Alignment:
    if config.align == "off":
        return Alignment(None)
    good = [each for each in survey.samples if not each.anomalous][: FITTED if config.preset == "edge" else MEASURED]
    sizes = survey.originals[~survey.anomalous]
    if config.align == "auto" and np.ptp(np.log(sizes[:, 0] / sizes[:, 1])) > SAME_SHAPE:
        return Alignment(None, ["Images are not aligned, because they differ in shape."])

    drawn_on = [each for each in survey.samples if each.name == config.pose_image][:1]
    missing = f"pose_image '{config.pose_image}' is not a training image, so check the usual pose in the record."
    warnings = [missing] * bool(config.pose_image and not drawn_on)

    def sketches(samples: Sequence[Sample], search: Search) -> list[np.ndarray]:
        found = parallel_map(lambda sample: extractor.read(sample.source).sketch(search), samples)
        return list(track(found, len(samples), "finding the part", progress)) if samples else []

    size, explained = (int(sizes[:, 0].min()), int(sizes[:, 1].min())), 0.0
    for window in _windows(config.roi, size)[:: -1 if config.align == "rigid" else 1]:
        shape = _sketch_shape(box_size(window) if window else size)
        search = Search(window=window, shape=shape, angles=list(ANGLES[config.align]), reach=REACH[config.align])
        if config.preset == "edge":  # its cells are too coarse to gain from the finest steps
            search = search.model_copy(update={"steps": tuple(step for step in search.steps if step > 1)})
        first, inspected = np.stack(sketches(good[:TRIED], search)), _inspected(extractor, search, size)
        fixed = (explained := _explained(first * inspected)) >= FIXED_POSE
        if fixed or config.align == "rigid":
            every = [*first, *sketches(good[TRIED:], search)]
            start = next(iter(sketches(drawn_on, search)), None)
            aligner, explained = _templates(np.stack(every[:FITTED]), start, search, fixed, inspected)
            if explained >= COMMON_PART:
                return replace(_with_limits(aligner, every, good, config), warnings=warnings)
    if config.align == "rigid":
        raise DataError("align is rigid, but the good images show no common outline or pattern to align on")
    return Alignment(None, [f"Images are not aligned, because a fixed pose explains only {explained:.0%} of them."])


def _windows(roi: Box | None, size: Size) -> list[Box | None]:
    """Where to look for the part: around the region of interest, and the whole image."""
    if roi is None:
        return [None]
    high, wide = (max(side // 2, whole // 8) for side, whole in zip(box_size(roi), size, strict=True))
    around = max(0, roi[0] - wide), max(0, roi[1] - high), min(size[1], roi[2] + wide), min(size[0], roi[3] + high)
    return list(dict.fromkeys([around, (0, 0, size[1], size[0])]))


def _sketch_shape(size: Size) -> Size:
    stretch = float(np.clip(math.sqrt(size[0] / size[1]), 1 / WIDEST, WIDEST))
    return 4 * round(SKETCH_SIDE * stretch / 4), 4 * round(SKETCH_SIDE / stretch / 4)


def _inspected(extractor: Extractor, search: Search, size: Size) -> np.ndarray:
    """1 on the pixels of a sketch that the ignore mask has no bearing on, and otherwise 0."""
    if (hidden := extractor.preprocessing.hidden(extractor.ignored, size)) is None:
        return np.ones(search.shape, np.float32)
    mask = cut(hidden, search.window).astype(np.float32)
    return np.asarray(smooth(average(mask, search.shape), search.band)[0, 0] == 0, np.float32)


def _template(sketches: np.ndarray) -> np.ndarray:
    """The mean of the sketches, made fainter where they disagree."""
    mean = sketches.mean(0)
    squares = mean**2, sketches.var(0, ddof=1) / len(sketches)
    energy, chance = (smooth(each[None, None], 5)[0, 0] for each in squares)
    return np.asarray(mean * (1 - 2 * chance / energy.clip(min=1e-9)).clip(min=0))


def _explained(*kinds: np.ndarray) -> float:
    """The share of the sketches' energy that their kinds' templates have."""
    total = sum(float(np.square(each).sum()) for each in kinds)
    return sum(len(each) * float(np.square(_template(each)).sum()) for each in kinds) / max(total, 1e-9)


def _templates(
    sketches: np.ndarray, start: np.ndarray | None, search: Search, fixed: bool, inspected: np.ndarray
) -> tuple[Aligner, float]:
    """Align the sketches to `start` or to their mean, and take the mean again. Also returns how much it explains."""

    def aligned(to: np.ndarray) -> np.ndarray:
        aligner = Aligner(search, (to * inspected)[None])
        moved = parallel_map(lambda each: aligner.moved(each, aligner.locate(each).pose)[0], list(sketches))
        return np.stack(list(moved)) * inspected

    if start is None and fixed:
        start = _template(sketches)
    elif start is None:  # the mean is a blur, so one image sets the pose: the one that lies most as the others do
        likeness = in_numpy.unit(smooth(abs(sketches)[:, None], search.band).reshape(len(sketches), -1), 1)
        start = sketches[int((likeness @ likeness.mean(0)).argmax())]
    single = [aligned(_template(aligned(start)))]
    several = _kinds(sketches * inspected) if fixed else []
    kinds = several if several and _explained(*several) > KINDS_GAIN * _explained(*single) else single
    return Aligner(search, np.stack([_template(each) for each in kinds])), _explained(*kinds)


def _kinds(sketches: np.ndarray) -> list[np.ndarray]:
    """Sort the sketches into a few kinds of part, such as the variants of a product."""
    small = average(sketches[:, None], (sketches.shape[1] // 2, sketches.shape[2] // 2))
    labels = fcluster(linkage(small.reshape(len(small), -1), "ward"), MAX_KINDS, "maxclust")
    return [sketches[labels == label] for label in np.unique(labels) if (labels == label).sum() >= MIN_OF_A_KIND]


def _with_limits(aligner: Aligner, sketches: list[np.ndarray], good: Sequence[Sample], config: Config) -> Alignment:
    """Set what counts as found, and which poses need no correction."""
    pose, match, *_ = Location(*map(np.stack, zip(*parallel_map(aligner.locate, sketches), strict=True)))
    least = float(max(np.sort(match)[len(match) // 100], np.median(match) / 5)) / 2
    limits: dict[str, object] = {"least_match": least}
    if config.align == "auto" and not (config.roi or config.ignore_mask or config.ignore_boxes):
        low, high = np.quantile(pose, USUAL, 0).tolist()
        limits |= {"low": tuple(low), "high": tuple(high)}
    reason = "align is rigid" if config.align == "rigid" else "the good images show a fixed pose"
    usual = good[int(np.linalg.norm(pose, axis=1).argmin())].name
    note = f"Images are aligned, because {reason}. The usual pose is about that of '{usual}'."
    return Alignment(replace(aligner, search=aligner.search.model_copy(update=limits)), [note])


def lost_warnings(data: TrainingSet) -> list[str]:
    """Such images are rejected whatever they score, so calibration does not allow for them."""
    good = {i: each.pose for i, each in data.extracted.items() if not data.anomalous[i]}
    lost = [data.survey.samples[i].name for i, pose in good.items() if pose and not pose.found]
    return [
        f"The part was not found in these good images: {listed(lost)}. Images like them will be rejected, which adds "
        f"about {len(lost) / len(good):.0%} to the false alarms. Keep the part and any roi clear of the image's edges, "
        "or set align to off."
    ] * bool(lost)
