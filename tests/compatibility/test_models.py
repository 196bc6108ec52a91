"""Models and pickles that a release stored give the same answers today."""

import pickle
import sys

import pytest

from dlmsvdd import Detector
from dlmsvdd.backbones.onnx_backbone import OnnxBackbone
from tests.compatibility.recorded import differences, model_differences, model_names
from tests.parts import defect, plate, scores, spotted


def test_every_model_gives_its_recorded_results_also_once_saved_again(release, tmp_path):
    assert len(model_names(release)) >= 12
    for name in model_names(release):
        detector = Detector.load(release / "models" / name)
        assert model_differences(release, name, detector) == []
        detector.save(tmp_path / name)
        assert model_differences(release, name, Detector.load(tmp_path / name)) == []


def test_every_model_gives_them_in_torch_also_once_saved_again(release, monkeypatch, tmp_path):
    """Graphs would spare the weights their move to today's networks."""
    monkeypatch.setenv("DLMSVDD_RUNTIME", "torch")
    test_every_model_gives_its_recorded_results_also_once_saved_again(release, tmp_path)


def stored(release, name):
    if name not in model_names(release):
        pytest.skip(f"this release has no model {name}")
    return release / "models" / name


@pytest.mark.parametrize("name", ["accurate_transformers_5.0", "accurate_registers"])
def test_a_stored_dinov2_needs_no_transformers(release, name, monkeypatch):
    monkeypatch.setenv("DLMSVDD_RUNTIME", "torch")
    monkeypatch.setitem(sys.modules, "transformers", None)
    assert model_differences(release, name, Detector.load(stored(release, name))) == []


@pytest.mark.parametrize("name", ["good_only", "accurate_transformers_5.0"])
def test_a_model_without_graphs_gives_them_once_converted(release, name, call, tmp_path):
    assert call("convert", stored(release, name), "--out", tmp_path)[0] == 0
    assert isinstance((converted := Detector.load(tmp_path))._model.extractor.backbones[0], OnnxBackbone)
    assert model_differences(release, name, converted) == []


@pytest.mark.parametrize("name", ["fine_tuned", "accurate_registers", "updated", "aligned", "crops_int8"])
def test_a_model_is_exported(release, name, tmp_path):
    Detector.load(stored(release, name)).export(tmp_path / "model.onnx")  # which checks it against the model's scores
    assert (tmp_path / "model.onnx").exists()


@pytest.mark.filterwarnings("ignore::dlmsvdd.TrainingWarning")
@pytest.mark.parametrize("name", ["good_only", "defects_and_kinds", "accurate_registers", "paper", "layout", "updated"])
def test_a_model_is_calibrated_evaluated_and_updated(release, name, tmp_path):
    good, spot = [plate(seed) for seed in range(600, 620)], defect(620, side=30)[0]
    before = Detector.load(stored(release, name))
    detector = before.with_rates(review_rate=None).recalibrated(good)
    assert detector.threshold == pytest.approx(scores(before, good).max(), abs=1e-3)
    evaluation = detector.evaluate({"good": [plate(630), plate(631)], "spot": [spot]}, report=tmp_path / "a.html")
    assert evaluation.counts == {"normal": 2, "anomalous": 1}

    blind = detector.with_threshold(value=float(scores(detector, [spot, *good]).max()) + 5)
    blind.updated({"good": good, "spot": [spot]}).save(tmp_path / "taught")
    taught = Detector.load(tmp_path / "taught")
    assert taught.score(spot)[0].verdict == "anomalous"
    assert scores(taught, good) == pytest.approx(scores(before, good), abs=1e-3)
    odd = spotted(plate(640), 40, 60, 30, 20)
    strict = detector.with_threshold(value=float(scores(detector, odd)[0]) - 0.1)
    assert strict.updated([odd]).score(odd)[0].verdict == "normal"


@pytest.mark.filterwarnings("ignore::dlmsvdd.TrainingWarning")
def test_a_labelled_boundary_learns_a_good_image(release, tmp_path):
    before, marked = Detector.load(stored(release, "defects_and_kinds")), spotted(plate(200), 12, 60, 16, 20)
    before.updated([marked]).save(tmp_path)
    after, others = Detector.load(tmp_path), [defect(620, side=30)[0], plate(630)]
    assert [each.score(marked)[0].verdict for each in (before, after)] == ["anomalous", "normal"]
    assert [each.verdict for each in after.score(others)] == [each.verdict for each in before.score(others)]


def test_pickled_estimators_give_their_recorded_answers(release):
    cases = pickle.loads((release / "estimators.pickle").read_bytes())
    assert {type(estimator).__name__ for estimator, _, _ in cases} == {"LpSVDD", "LpSVDDClassifier"}
    for estimator, queries, answers in cases:
        found = {method: getattr(estimator, method)(queries).tolist() for method in answers}
        assert list(differences(answers, found)) == []


@pytest.mark.parametrize("found", [{}, {"a": [1.01, "x"]}, {"a": [1.0, "y"]}, {"a": [1.0]}, {"a": [None, "x"]}])
def test_the_comparison_sees_a_lost_or_changed_value(found):
    assert len(list(differences({"a": [1.0, "x"]}, found))) == 1
