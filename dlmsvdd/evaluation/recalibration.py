"""Setting a model's threshold again, on fresh good images from the line."""

from dataclasses import replace

import numpy as np

from dlmsvdd.data.samples import Dataset, Skipped
from dlmsvdd.data.survey import MIN_GOOD
from dlmsvdd.errors import DataError
from dlmsvdd.evaluation.outcomes import score_labelled
from dlmsvdd.model.decision import DecisionRule
from dlmsvdd.model.model import Model
from dlmsvdd.model.strays import stray_warnings
from dlmsvdd.progress import Progress
from dlmsvdd.record import PartCounts
from dlmsvdd.stats.calibration import calibrate, without_stray


def recalibrate(model: Model, dataset: Dataset, progress: Progress) -> DecisionRule:
    """The good images replace the calibration scores, and any defects join the known ones."""
    decision, config, fresh, skipped = model.decision, model.decision.config, [], list(dataset.skipped)
    for sample, result, outcome in score_labelled(model, dataset.samples, False, progress):
        if outcome is None or outcome.familiar:  # the model knows such an image, and would score it too low
            skipped.append(Skipped(sample.name, result.error or "the model was trained on it"))
        else:
            fresh.append(outcome)
    good = [each for each in fresh if not each.sample.anomalous]
    causes = "; ".join(f"{each.file} ({each.reason})" for each in skipped[:3])
    left_out = f" {len(skipped)} left out, such as: {causes}." if skipped else ""
    if len(good) < MIN_GOOD:
        raise DataError(
            f"calibration needs at least {MIN_GOOD} new good images, and the data has {len(good)}.{left_out}"
        )

    scores, names = np.array([each.score for each in good]), [each.sample.name for each in good]
    calibration = calibrate(scores if config.fit_suspects else without_stray(scores, config.false_alarm_rate))
    record, parts = decision.training_record.model_copy(deep=True), len({each.part for each in good})
    record.counts["calibration"] = len(calibration.scores)
    record.parts = PartCounts(good=record.parts.good if record.parts else record.counts["normal"], calibration=parts)
    record.choices.append(f"The threshold was calibrated again, on {len(good)} fresh good images of {parts} parts.")
    warnings = stray_warnings(names, scores, calibration, config.false_alarm_rate)
    return replace(
        decision,
        calibration=calibration,
        defect_scores=np.r_[decision.defect_scores, [each.score for each in fresh if each.sample.anomalous]],
        training_record=record,
        fixed_threshold=None,
        calibration_warnings=warnings + [f"Not every image counted in calibration.{left_out}"] * bool(skipped),
    )
