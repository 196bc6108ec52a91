"""A new scorer and a new runtime each take one file and one line in a table."""

import pytest

from dlmsvdd import Detector, ModelError
from dlmsvdd.backbones import RUNTIMES
from dlmsvdd.scorers import SCORERS
from tests.model.test_export import check_agreement
from tests.parts import defect, fit, plate, scores
from tests.runtimes.toy import ToyRuntime
from tests.scorers.toy import ToyScorer

DATA = {"good": [plate(seed) for seed in range(20)], "spot": [defect(seed)[0] for seed in range(50, 54)]}
IMAGES = [plate(900), defect(901)[0], defect(902, (150, 333), 30)[0]]


def test_a_toy_scorer_on_a_toy_runtime_trains_saves_loads_scores_and_exports(monkeypatch, tmp_path):
    without = fit(DATA, image_size=[96, 96])
    monkeypatch.setitem(SCORERS, "toy", ToyScorer())
    monkeypatch.setitem(RUNTIMES, "toy", runtime := ToyRuntime())
    monkeypatch.setenv("DLMSVDD_RUNTIME", "toy")

    trained = fit(DATA, image_size=[96, 96]).save(tmp_path / "model")
    loaded, before = Detector.load(tmp_path / "model"), runtime.images
    results = loaded.score(IMAGES)
    assert before >= 24 and runtime.images >= before + 3
    assert results == trained.score(IMAGES)
    assert [result.verdict for result in results] == ["normal", "anomalous", "anomalous"]
    assert scores(loaded, IMAGES) != pytest.approx(scores(without, IMAGES), rel=0.01)  # the toy has a say
    check_agreement(loaded, tmp_path / "model.onnx", IMAGES)

    monkeypatch.delitem(SCORERS, "toy")
    with pytest.raises(ModelError, match="no scorer 'toy'"):
        Detector.load(tmp_path / "model")
