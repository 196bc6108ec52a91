import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from dlmsvdd import Detector
from dlmsvdd.boundary.checkpoint import Checkpoints
from dlmsvdd.data.supplied import open_data
from dlmsvdd.model.io.saved import in_torch
from dlmsvdd.training import network
from tests import parts
from tests.parts import defect, fit, plate, scores

SIZE, BACKBONE = (64, 64), "resnet18.a1_in1k"  # the clutter and the learning rates below are made for this network
REPORTED = {"margin_weight": 1.2, "gamma": "median", "label_free_weight": 0}


def cluttered(seed, faulty):
    """Bold blocks of colour differ from part to part, and swamp the pretrained features of the fault, a faint line."""
    rng = np.random.default_rng(seed)
    pixels = np.repeat(plate(seed, SIZE)[..., None], 3, 2)
    for row, column, height, width in rng.integers((0, 0, 6, 6), (52, 52, 24, 24), (4, 4)):
        pixels[row : row + height, column : column + width] = rng.integers(0, 256, 3)
    if faulty:
        steps = np.arange(30)
        row, column = rng.integers(2, 30, 2)
        pixels[row + steps, column + steps] += np.uint8(30)
    return pixels


DATA = {"good": [cluttered(s, False) for s in range(120)], "line": [cluttered(s, True) for s in range(200, 250)]}
FRESH = [cluttered(seed, seed % 2) for seed in range(1000, 1160)]


def train(**settings):
    return fit(DATA, backbone=BACKBONE, image_size=64, boundary=REPORTED, **{"views.patch.weight": 0}, **settings)


def saving(into, last=None):
    return Checkpoints(last, lambda content, epochs: into.append(content))


def fresh_auroc(detector):
    return roc_auc_score(np.arange(len(FRESH)) % 2, scores(detector, FRESH))


def test_joint_training_moves_the_weights_beats_frozen_and_survives_saving(tmp_path):
    frozen, joint = train(epochs=0), train(epochs=5, **{"training.learning_rate": 5e-4})
    assert 1 - fresh_auroc(joint) < 0.75 * (1 - fresh_auroc(frozen))

    record, model = joint.record, in_torch(joint._model)
    tail = model.scoring.heads[-1].branch.tail
    before = model.extractor.backbones[0].network.stages[tail.start].state_dict()
    moved = {name for name, value in tail.stages[0].state_dict().items() if not torch.equal(value, before[name])}
    assert any("conv" in name for name in moved) and not any("running" in name for name in moved)
    assert [epoch.epoch for epoch in record.epochs] == list(range(6))
    assert record.epochs[-1].auroc > record.epochs[0].auroc
    assert min(epoch.spread for epoch in record.epochs) > 0.05
    assert f"epoch {np.argmax([epoch.auroc for epoch in record.epochs])} " in record.choices[-1]
    assert record.counts["calibration"] == 24
    assert np.mean(scores(joint, FRESH[::2]) > joint.threshold) < 0.25

    joint.save(tmp_path / "model")
    assert scores(Detector.load(tmp_path / "model"), FRESH[:8]) == pytest.approx(scores(joint, FRESH[:8]), abs=1e-4)


def test_epoch_0_is_kept_when_no_epoch_beats_it():
    detector = train(epochs=1, **{"training.learning_rate": 1e-12})
    assert len(detector.record.epochs) == 2
    assert not any(each.tuned for each in detector.record.boundaries)
    assert detector.record.counts["calibration"] == 120


def test_the_cache_budget_does_not_change_the_result():
    cached, uncached = (train(epochs=1, **{"training.cache_mb": size}).record.epochs for size in (100, 0))
    assert uncached[1].loss == pytest.approx(cached[1].loss, rel=1e-3)
    assert uncached[1].spread == pytest.approx(cached[1].spread, rel=1e-2)


def test_the_images_that_calibrate_neither_train_nor_validate(monkeypatch):
    runs = []

    def noted(*arguments, task=network.WholeImages):
        runs.append(task(*arguments))
        return runs[-1]

    monkeypatch.setattr(network, "WholeImages", noted)
    detector = train(epochs=2, **{"training.learning_rate": 5e-4}, fit_suspects=True)
    samples = runs[0].data.survey.samples
    trained, validated = set(runs[0].training), set(runs[0].validation)
    assert not trained & validated
    unseen = [s.source for i, s in enumerate(samples) if not s.anomalous and i not in trained | validated]
    assert np.sort(scores(detector, unseen)) == pytest.approx(detector._model.decision.calibration.scores, abs=1e-3)


def test_a_resumed_run_ends_where_an_unbroken_one_does():
    settings = {"image_size": 64, "boundary": REPORTED, "views.patch.weight": 0, "epochs": 3}
    saved, phases = [], set()
    with open_data(DATA, "train") as dataset:
        unbroken = parts.train(dataset, settings, saving(saved))
        last = saving(saved, saved[1])
        resumed = parts.train(dataset, settings, last, lambda phase, *_: phases.add(phase))
    assert [phase for phase in phases if "training" in phase] == ["epoch 3: training"]
    assert [e.spread for e in resumed.decision.record().epochs] == pytest.approx(
        [e.spread for e in unbroken.decision.record().epochs], abs=1e-4
    )
    assert resumed.decision.threshold == pytest.approx(unbroken.decision.threshold, abs=1e-2)


def test_the_paper_preset_trains_the_whole_of_resnet_50(tmp_path):
    data = {"good": [plate(s, SIZE) for s in range(20)], "spot": [defect(s, SIZE, 30)[0] for s in range(50, 56)]}
    detector = Detector({"preset": "paper", "image_size": 64, "epochs": 1}).fit(data).save(tmp_path / "model")
    record = detector.record
    assert [(each.view, each.margin_weight, each.weight) for each in record.boundaries] == [
        ("image", 1, 0.01),
        ("image", 1.2, 0.99),
    ]
    assert record.epochs[1].loss > 0 and record.epochs[1].spread != pytest.approx(1, abs=1e-4)
    good, bad = scores(Detector.load(tmp_path / "model"), [plate(900, SIZE), defect(900, SIZE, 30)[0]])
    assert good < bad


def test_a_checkpoint_of_another_pretrained_network_is_not_resumed():
    settings, saved, phases = {"image_size": 32, "views.patch.weight": 0, "epochs": 1}, [], set()
    with open_data({label: images[:20] for label, images in DATA.items()}, "train") as dataset:
        parts.train(dataset, settings | {"backbone": BACKBONE}, saving(saved))
        last = saving(saved, saved[0])
        parts.train(dataset, settings, last, lambda phase, *_: phases.add(phase))
    assert "epoch 1: training" in phases
