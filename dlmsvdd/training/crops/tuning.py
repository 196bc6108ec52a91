"""Training a scorer on crops: which images train and which calibrate, the run itself, and whether to keep it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from dlmsvdd.boundary.fit import Settings
from dlmsvdd.boundary.selection import MIN_TO_COMPARE
from dlmsvdd.config import Config
from dlmsvdd.features.branches import Branch
from dlmsvdd.features.views import FINE
from dlmsvdd.model.fusion import Fusion, Scale
from dlmsvdd.model.scoring import Head
from dlmsvdd.progress import Progress, track
from dlmsvdd.record import Epoch
from dlmsvdd.runtimes.threads import parallel_map
from dlmsvdd.scorers.settings import settings_to_try
from dlmsvdd.stats.calibration import MIN_FOR_A_TAIL, scores_needed
from dlmsvdd.stats.ranking import auroc
from dlmsvdd.training.crops.alternation import CropAlternation
from dlmsvdd.training.crops.defects import KnownDefect
from dlmsvdd.training.crops.evidence import Evidence, synthetic_evidence, weigh
from dlmsvdd.training.crops.pixels import denormalised, normalised
from dlmsvdd.training.crops.sampling import CropSampler, GoodImage
from dlmsvdd.training.crossfit import CrossFit
from dlmsvdd.training.finetune.checkpoint import Checkpoints, origin_of, pack, resumable
from dlmsvdd.training.finetune.tuning import Addition, Tuning, trainable_branch, untrainable
from dlmsvdd.training.training_set import TrainingSet, indices

AUTO_EPOCHS = 5
SETTINGS = 1.0, 300.0  # gamma and nu
SIDE = 96  # of a crop, in pixels of the network's input
MIN_TO_TRAIN = 8  # good images
TRIAL_AFTER = 0.4  # of the epochs. Held-out defects are scored then, and train from then on, twice as often
MIN_TO_JUDGE = 10  # defects in that trial. Fewer, scored by a half-trained network, often condemn a good scorer
VALIDATION_IMAGES, VALIDATION_PAIRS, TRIAL_IMAGES = 16, 32, 30
INT8_LOSS = 0.03  # of AUROC on the validation crops, past which the trained stages stay in float32


def train_on_crops(
    data: TrainingSet,
    config: Config,
    frozen: Sequence[CrossFit],
    fusion: Fusion,
    progress: Progress,
    checkpoints: Checkpoints | None,
) -> Tuning:
    """Train a scorer that takes part of the frozen patch scorers' weight."""
    held, donors = _calibration_folds(data, config), _donors(frozen, config)
    peer = frozen[donors[-1]]  # the labelled one, if there are known defects
    if obstacle := _obstacle(data, config, held):
        return Tuning(f"The network stays frozen, because {obstacle}.")
    run = _Run(data, config, peer, held, progress)
    if not run.train(checkpoints):
        return Tuning("The network stays frozen, because training on crops diverged.", run.history, diverged=True)

    trained = run.cross_fit()
    if np.isfinite(trained.scores[data.anomalous]).sum() >= MIN_TO_JUDGE:
        evidence = Evidence([*frozen, trained], data.anomalous, synthetic=False)
    else:
        evidence = synthetic_evidence(data, [*frozen, trained], run.unseen, run.sampler.side, config.seed, progress)
    portion, figures = weigh(evidence, fusion, donors)
    if not portion:
        return Tuning(f"The network stays frozen, because training on crops did not help: {figures}.", run.history)

    # The defects that it trained on still count towards the expected recall, with the frozen scorer's opinion of them.
    # So do the good images towards the threshold, where the held-out ones show too few parts.
    stand_ins = _too_few_parts(data, config, np.isin(data.folds, held))
    opinions = trained.scale(data.anomalous).inverse(peer.scale(data.anomalous)(peer.scores))
    missing = (data.anomalous | stand_ins) & np.isnan(trained.scores)
    trained = replace(trained, scores=np.where(missing, opinions, trained.scores))
    note = f"The scorer {trained.head.scorer} was trained on crops of {len(run.sampler.good)} good images: {figures}."
    added = Addition(trained, donors, portion)
    return Tuning(note, run.history, calibration_folds=held, added=added, stand_ins=stand_ins)


def usual_epochs(config: Config, good: int) -> int:
    """How many epochs to expect with this many good images, before their folds are known."""
    if config.epochs != "auto":
        return config.epochs
    return AUTO_EPOCHS if good >= _scores_wanted(config) + MIN_TO_TRAIN and config.training.stages != 0 else 0


class _Run:
    """The alternation's epochs, with their validation, the trial on held-out defects, and checkpoints."""

    def __init__(self, data: TrainingSet, config: Config, peer: CrossFit, held: list[int], progress: Progress) -> None:
        self.data, self.held, self.progress = data, held, progress
        self.epochs = AUTO_EPOCHS if config.epochs == "auto" else config.epochs
        calibrates, rng = ~data.anomalous & np.isin(data.folds, held), np.random.default_rng(config.seed)
        self.unseen: list[int] = rng.permutation(indices(data.in_memory & calibrates)).tolist()

        steps, good = data.extractor.preprocessing, self._read(indices(data.good & ~calibrates))
        side = min(round(SIDE / steps.stride) * steps.stride, int(np.median([min(g.pixels.shape[1:]) for g in good])))
        self.sampler = CropSampler(good, side // steps.stride * steps.stride)
        validation = CropSampler(self._read(self.unseen[:VALIDATION_IMAGES]), self.sampler.side)
        self.validation = validation.batch(VALIDATION_PAIRS, rng)

        faults = [fault for fault in peer.faults if not fault.flip]
        tried = [fault.image for fault in faults if data.folds[fault.image] in held[:2]]
        self.tried = tried if len(tried) >= MIN_TO_COMPARE else []
        # A defect that shares a group with a calibration image shows the network that image's part.
        apart = ~np.isin(data.survey.groups, data.survey.groups[calibrates])
        read = partial(KnownDefect.read, data, side=self.sampler.side)
        self.defects = list(parallel_map(read, [f for f in faults if apart[f.image]]))

        first, last = FINE.levels(data.extractor.backbone.taps)[0], FINE.levels(data.extractor.backbone.taps)[-1]
        branch = trainable_branch(data, config, FINE, usual_stages=last - first + 1)
        self.alternation = CropAlternation(data.extractor, branch, self.sampler, _settings(config), config)
        self.history: list[Epoch] = []
        self.trial = np.full(len(data.folds), np.nan)  # the held-out defects' standardised scores
        self.first_spread = 1.0

    def train(self, checkpoints: Checkpoints | None) -> bool:
        """Run the epochs that are left. Returns whether they all ended with a finite loss."""
        alternation, origin = self.alternation, origin_of(self.data, FINE)
        trial_epoch = max(1, round(TRIAL_AFTER * self.epochs))
        self.sampler.defects = early = [each for each in self.defects if each.image not in self.tried]
        if last := resumable(checkpoints, origin, alternation.tail):
            alternation.restore(last.state, last.adam)
            self.history, self.trial = last.history, last.state["run"]["trial"].numpy()
            self.first_spread = float(last.state["run"]["first_spread"])
        else:
            alternation.start(self.progress)
            self._validate(0, None)
        for epoch in range(len(self.history), self.epochs + 1):
            if epoch > trial_epoch:
                self.sampler.defects = early + 2 * [each for each in self.defects if each.image in self.tried]
            if not np.isfinite(loss := alternation.run_epoch(epoch, self.epochs, self.progress)):
                return False
            self._validate(epoch, loss)
            if epoch == trial_epoch and self.tried:
                scores = self._scores(alternation.head, self.unseen[:TRIAL_IMAGES] + self.tried, "trying known defects")
                self.trial[self.tried] = Scale.of(scores[self.unseen])(scores[self.tried])
            if checkpoints:
                run = {name: torch.from_numpy(np.array(getattr(self, name))) for name in ("trial", "first_spread")}
                checkpoints.save(pack(origin, self.history, alternation.state() | {"run": run}, alternation.optimiser))
        alternation.finish()
        return True

    def cross_fit(self) -> CrossFit:
        """The trained scorer, with its scores of the calibration images in memory and of the defects' trial."""
        head, alternation = self._served_head(), self.alternation
        scores = self._scores(head, self.unseen, "scoring held-out images")
        scores[self.tried] = Scale.of(scores[self.unseen]).inverse(self.trial[self.tried])
        return CrossFit(
            head=head,
            background=0.0,  # its pooling has no use for one
            boundary=alternation.boundary,
            note=None,
            settings=alternation.settings,
            trials=[],
            faults=(),
            without=dict.fromkeys(self.held, head.function),
            scores=scores,
        )

    def _served_head(self) -> Head:
        """In int8 if the backbone is, unless that cannot be made, or ranks the held-out crops worse."""
        head, backbone = self.alternation.head, self.alternation.extractor.backbone
        if backbone.precision != "int8":
            return head
        try:
            rounded = replace(head, branch=Branch(FINE, backbone.quantised(head.branch.tail)))
        except Exception:  # the exporter and the quantiser raise many kinds, and float32 is always right
            return head
        pixels = normalised(np.stack([crop.pixels for crop in self.validation]), self.data.extractor.preprocessing)
        features, faulty = (
            backbone.features(pixels, [head.branch, rounded.branch]),
            np.arange(len(pixels)) < VALIDATION_PAIRS,
        )
        exact, found = (
            auroc(np.array(self.data.scores(head.function, features[each.branch], head.softness)), faulty)
            for each in (head, rounded)
        )
        return rounded if found >= exact - INT8_LOSS else head

    def _validate(self, epoch: int, loss: float | None) -> None:
        found = self.alternation.validate(self.validation, epoch, loss)
        self.first_spread = self.first_spread if epoch else found.spread
        self.history.append(found.model_copy(update={"spread": found.spread / self.first_spread}))

    def _read(self, images: list[int]) -> list[GoodImage]:
        def read(index: int) -> GoodImage:
            return GoodImage(denormalised(self.data.network_input(index).detail, self.data.extractor.preprocessing))

        return list(track(parallel_map(read, images), len(images), "reading images for crops", self.progress))

    def _scores(self, head: Head, images: list[int], phase: str) -> np.ndarray:
        scores = np.full(len(self.data.folds), np.nan)
        for index, found in track(self.data.extract(images, [head.branch]), len(images), phase, self.progress):
            scores[index] = self.data.score(head.function, found.features[head.branch], head.softness)
        return scores


def _donors(frozen: Sequence[CrossFit], config: Config) -> list[int]:
    """The numbers of the frozen patch scorers, labelled last. A label-free weight that the config gives is kept."""
    patch = [i for i, fit in enumerate(frozen) if fit.scorer.view.scope == "patch" and not fit.scorer.specialist]
    labelled = [i for i in patch if frozen[i].scorer.labelled]
    return labelled if labelled and config.boundary.label_free_weight != "auto" else patch


def _settings(config: Config) -> Settings:
    """The config's settings. A margin_weight of 1 or less is allowed only without known defects, and is not meant."""
    settings = settings_to_try(config, "patch", (), SETTINGS)[0]
    return settings if settings.nu > 1 else replace(settings, nu=SETTINGS[1])


def _calibration_folds(data: TrainingSet, config: Config) -> list[int]:
    """Two folds that the network never sees, or as many more as the false-alarm rate needs; none if too few are left.

    Parts are counted. Known defects are worth training on even where only the pictures are enough. Where the config
    gives `epochs`, it trains even if the rate then cannot be promised.
    """
    folds, asked = sorted(set(data.folds[data.good].tolist())), config.epochs != "auto"
    by_pictures: list[int] = []
    for count in range(2, len(folds)):
        held = np.isin(data.folds, folds[:count])
        if (held & ~data.anomalous).sum() >= _scores_wanted(config) and (data.good & ~held).sum() >= MIN_TO_TRAIN:
            if not _too_few_parts(data, config, held) and data.count_parts(data.good & ~held) >= MIN_TO_TRAIN:
                return folds[:count]
            by_pictures = by_pictures or folds[:count]
    if by_pictures and (asked or data.anomalous.any()):
        return by_pictures
    return folds[:2] if asked and len(folds) > 2 else []


def _scores_wanted(config: Config) -> int:
    return max(MIN_FOR_A_TAIL, scores_needed(config.false_alarm_rate))


def _too_few_parts(data: TrainingSet, config: Config, among: np.ndarray) -> bool:
    """Whether these good images repeat parts, and show fewer than the false-alarm rate needs."""
    return data.count_parts(among) < min(scores_needed(config.false_alarm_rate), int((~data.anomalous & among).sum()))


def _obstacle(data: TrainingSet, config: Config, held: list[int]) -> str | None:
    if reason := untrainable(data, config):
        return reason
    if config.boundary.label_free_weight == 1:
        return "boundary.label_free_weight is 1"
    few = "separate good parts" if data.count_parts() < (~data.anomalous).sum() else "good images"
    return None if held else f"there are too few {few} both to train it and to calibrate the false-alarm rate"
