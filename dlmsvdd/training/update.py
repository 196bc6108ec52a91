"""Updating a model with a few more images, without the old ones and without training again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dlmsvdd.data.dataset_limits import check_update_size
from dlmsvdd.data.labelling import ALL_NORMAL, LOOSE
from dlmsvdd.data.samples import Dataset, Sample, Skipped
from dlmsvdd.data.vocabulary import listed, looks_like_false_alarms, may_name_defects
from dlmsvdd.errors import DataError, ImageError, Option
from dlmsvdd.features.branches import WHOLE_IMAGE
from dlmsvdd.features.extract import Extracted
from dlmsvdd.images.decode import decode_mask
from dlmsvdd.images.picture import UNREAD_FRAMES
from dlmsvdd.model.decision import DecisionRule
from dlmsvdd.model.model import Model
from dlmsvdd.model.neighbours import NeighbourIndex
from dlmsvdd.progress import Progress, track
from dlmsvdd.record import Update
from dlmsvdd.training.teaching import Shown, learn_defect, learn_good, spare

TARGET = 0.75  # a taught good image scores under this share of the good images that set the threshold
DOUBT = "The false-alarm rate may no longer hold"


@dataclass(frozen=True)
class _Image:
    sample: Sample
    shown: Shown


def update(model: Model, dataset: Dataset, progress: Progress) -> Model:
    """Teach the images that the model gets wrong. The threshold and the calibration scores stay as they are."""
    images, skipped = _read(model, dataset, progress)
    good, defects = ([each for each in images if each.sample.anomalous == side] for side in (False, True))
    scoring, decision, wrong, doubtful = model.scoring, model.decision, [], []
    target = min(decision.review_threshold, float(np.quantile(decision.calibration.scores, TARGET)))
    for image in track(good + defects, len(images), "learning", progress):
        if not image.sample.anomalous:
            if image.shown.score(model.scoring) > decision.review_threshold:
                wrong.append(image)
                scoring = learn_good(spare(scoring, image.shown), image.shown, target)
        elif min(image.shown.score(each) for each in (model.scoring, scoring)) <= decision.threshold:
            wrong.append(image)
            shown = [each.shown for each in good]
            scoring, distinct = learn_defect(scoring, image.shown, shown, decision.sure_score)
            was_good = model.role(image.shown.features) in ("good", "calibration")
            doubtful += [image.sample.name] * (was_good or not distinct)

    left = [each.sample.name for each in good if each.shown.score(scoring) > decision.review_threshold]
    left += [each.sample.name for each in defects if each.shown.score(scoring) <= decision.threshold]
    learned = [each.sample for each in wrong if each.sample.name not in left]
    skipped += [Skipped(name, "it is too like an image with the other label") for name in left]
    decision = _recorded(decision, dataset, learned, skipped, doubtful)
    return replace(model, scoring=scoring, decision=decision, neighbours=_with_images(model.neighbours, wrong))


def check_labelled(folder: Path | None, dataset: Dataset, model: Model) -> None:
    """Refuse labels that are likely the wrong way round. `folder` is where loose images would be taken as good."""
    if mistaken := [sample.kind for sample in dataset.samples if sample.kind and looks_like_false_alarms(sample.kind)]:
        message = f"'{mistaken[0]}' would be learned as a kind of defect. If its images are good, add "
        raise DataError(message, Option("normal", f"'{mistaken[0]}'"))
    if folder is None or [(each.name, each.role) for each in dataset.classes] != [(LOOSE, "normal")]:
        return
    if may_name_defects(name := folder.absolute().stem, model.decision.class_names.get("kind", ())):
        raise DataError(
            f"the images in '{name}' have no label, so they would be learned as good. If they are defects, add ",
            Option("anomalous", f"'{name}'"),
            "; if they are good, add ",
            ALL_NORMAL,
        )


def _read(model: Model, dataset: Dataset, progress: Progress) -> tuple[list[_Image], list[Skipped]]:
    samples, skipped, images = dataset.samples, list(dataset.skipped), []
    check_update_size(len(samples))
    branches = {WHOLE_IMAGE, *(head.branch for head in model.scoring.heads)}
    found = model.extractor.stream([sample.source for sample in samples], branches, lambda _, each: each)
    for extracted, sample in zip(track(found, len(samples), "reading", progress), samples, strict=True):
        try:
            images.append(_Image(sample, _shown(model, sample, extracted)))
        except ImageError as error:
            skipped.append(Skipped(sample.name, str(error)))
    if not images:
        causes = "; ".join(f"{each.file} ({each.reason})" for each in skipped[:3])
        raise DataError(f"no image can be learned: {causes or 'the data holds none'}")
    return images, skipped


def _shown(model: Model, sample: Sample, extracted: Extracted | str) -> Shown:
    if isinstance(extracted, str):
        raise ImageError(extracted)
    if extracted.pose and not extracted.pose.found:
        raise ImageError("the part is not found in it, so it is rejected whatever is learned")
    if UNREAD_FRAMES in extracted.doubts:
        raise ImageError("it has several pages or frames, and which of them to learn is not known")
    statistics, mask = extracted.statistics, None
    if sample.anomalous and sample.mask is not None:
        whole = decode_mask(sample.mask, (int(statistics.height), int(statistics.width)))
        if whole.any() and not (mask := model.extractor.inspected(whole, extracted.pose)).any():
            raise ImageError("its marked defect lies outside what the model inspects")
    return Shown(extracted.features, int(np.prod(model.decision.inspected(statistics))), mask, extracted.filled)


def _recorded(
    decision: DecisionRule, dataset: Dataset, learned: list[Sample], skipped: list[Skipped], doubtful: list[str]
) -> DecisionRule:
    """Add the update to the record. A doubt about the promise stays until the next calibration."""
    record, warnings = decision.training_record.model_copy(deep=True), list(decision.calibration_warnings)
    if doubtful:
        warnings.append(
            f"{DOUBT}, because these taught defects look much like good parts: {listed(doubtful)}. "
            "Calibrate on fresh good images, or train again."
        )
    holds, defects = not any(each.startswith(DOUBT) for each in warnings), sum(each.anomalous for each in learned)
    good = len(learned) - defects
    if not holds:
        promise = f"{DOUBT}."
    elif defects:
        promise = "The false-alarm rate should still hold: no good cell that the model remembers is like these defects."
    else:
        promise = "The false-alarm rate still holds."
    summary = f"The update corrected {good} good and {defects} defective images, of {len(dataset.samples)}. {promise}"
    summary += " Defects that look like the new good images will now pass." * bool(good)
    outcome = {"good": good, "defects": defects, "promise_holds": holds, "not_learned": skipped}
    record.updates.append(Update.model_validate(outcome | {"summary": summary, "readings": dataset.readings}))
    record.choices.append(summary)
    if causes := "; ".join(f"{each.file} ({each.reason})" for each in skipped[:5]):
        record.warnings.append(f"An update did not learn {len(skipped)} of its files, such as: {causes}.")
    return replace(decision, training_record=record, calibration_warnings=warnings)


def _with_images(index: NeighbourIndex, images: Sequence[_Image]) -> NeighbourIndex:
    """Remember the taught pictures, so that no evaluation takes them for new ones."""
    for image in images:
        index = index.with_image(image.sample.name, image.shown.features[WHOLE_IMAGE], image.sample.anomalous)
    return index
