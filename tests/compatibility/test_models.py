"""Models and pickles that a release stored give the same answers today."""

import json
import pickle

import pytest

from dlmsvdd import Config, Detector
from tests.compatibility.recorded import differences, model_differences, model_names


def test_every_model_gives_its_recorded_results_also_once_saved_again(release, tmp_path):
    assert len(model_names(release)) >= 12
    for name in model_names(release):
        detector = Detector.load(release / "models" / name)
        assert model_differences(release, name, detector) == []
        detector.save(tmp_path / name)
        assert model_differences(release, name, Detector.load(tmp_path / name)) == []


def test_pickled_estimators_give_their_recorded_answers(release):
    cases = pickle.loads((release / "estimators.pickle").read_bytes())
    assert {type(estimator).__name__ for estimator, _, _ in cases} == {"LpSVDD", "LpSVDDClassifier"}
    for estimator, queries, answers in cases:
        found = {method: getattr(estimator, method)(queries).tolist() for method in answers}
        assert list(differences(answers, found)) == []


@pytest.mark.parametrize("found", [{}, {"a": [1.01, "x"]}, {"a": [1.0, "y"]}, {"a": [1.0]}, {"a": [None, "x"]}])
def test_the_comparison_sees_a_lost_or_changed_value(found):
    assert len(list(differences({"a": [1.0, "x"]}, found))) == 1
