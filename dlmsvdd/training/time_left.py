"""Estimating how long training has left, from the work that is planned and the pace of what is done."""

import time

import numpy as np

from dlmsvdd.config import Config
from dlmsvdd.data.survey import Survey
from dlmsvdd.features.preprocess import Preprocessing
from dlmsvdd.progress import Progress, TimeLeft
from dlmsvdd.training.crops.tuning import usual_epochs
from dlmsvdd.training.training_set import room_in_memory
from dlmsvdd.training.views import view_scopes

CROP_EPOCH = 180.0  # in passes of the network over 256 x 256 pixels, as all work is counted here
MIN_DONE = 0.03  # of the work, before its pace says anything


class Estimator:
    """Passes progress on, and reports the seconds left with it. Work that is skipped leaves the plan."""

    def __init__(self, plan: dict[str, float], progress: Progress, time_left: TimeLeft) -> None:
        self.plan, self.progress, self.time_left = plan, progress, time_left
        self.left = dict(plan)
        self.work = self.seconds = 0.0
        self.last = time.monotonic()

    def __call__(self, phase: str, done: int, total: int) -> None:
        now = time.monotonic()
        if phase in self.left and total:
            names = list(self.left)
            self.left = {name: self.left[name] for name in names[names.index(phase) :]}
            step = max(0.0, self.left[phase] - self.plan[phase] * (1 - done / total))
            self.left[phase] -= step
            if self.work:  # the very first step also waits for the runtime to start
                self.seconds += now - self.last
            self.work += step
        self.last = now
        if self.work > MIN_DONE * sum(self.plan.values()):
            self.time_left(self.seconds / self.work * sum(self.left.values()))
        self.progress(phase, done, total)


def plan_work(survey: Survey, steps: Preprocessing, config: Config) -> dict[str, float]:
    """The long phases in order, each with its work. The factors are rough, and were measured on ResNet-18."""
    area = float(np.prod(steps.input_size(tuple(survey.sizes[0])))) * config.tiles**2 / 256**2
    images, defects = len(survey.samples), bool(survey.anomalous.any())
    kept = min(images, room_in_memory(survey, steps, config))
    plan = {"extracting features": kept * area}
    if "patch" in view_scopes(config):
        plan["finding repeated parts"] = 0.2 * kept * area * (config.groups == "auto")
        plan["checking labels"] = 0.3 * kept * area * (not config.fit_suspects)
        plan["fitting the patch view"] = 1.2 * kept * area
        plan["fitting the patch view to defects"] = (200 + 0.4 * kept * area) * defects
        epochs = usual_epochs(config, int((~survey.anomalous).sum()))
        plan |= {f"epoch {epoch}: training": CROP_EPOCH + 15 * area * (epoch > 1) for epoch in range(1, epochs + 1)}
        plan["scoring held-out images"] = 0.6 * kept * area * bool(epochs)
    else:
        for epoch in range(1, 1 + (config.epochs if isinstance(config.epochs, int) and defects else 0)):
            plan[f"epoch {epoch}: training"] = (3 if config.training.stages == "all" else 1) * kept * area
    return plan | {"calibrating": 1.5 * (images - kept) * area}
