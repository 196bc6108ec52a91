import numpy as np
import pytest
import torch

from dlmsvdd import Detector, LpSVDD, LpSVDDClassifier
from tests.devices.cases import DETECTORS, KERNELS, PICTURES, labelled_points, train
from tests.parts import scores

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = "cpu", "cuda"


@pytest.mark.parametrize("p", [2, 1.5])
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_the_boundary_is_the_same_on_a_gpu(kernel, p):
    X, y = labelled_points()
    options = kernel | {"refine": False, "gamma": "median", "margin_weight": 4, "random_state": 0}
    cpu, gpu = (LpSVDD(p, **options, device=device).fit(X, y).decision_function(X) for device in DEVICES)
    assert gpu == pytest.approx(cpu, abs=5e-3)


def test_the_classes_are_the_same_on_a_gpu():
    X, y = labelled_points()
    cpu, gpu = (LpSVDDClassifier(tol=1e-6, device=each, random_state=0).fit(X, y).predict_proba(X) for each in DEVICES)
    assert gpu == pytest.approx(cpu, abs=5e-3)


@pytest.mark.parametrize("trained_on", DEVICES)
@pytest.mark.parametrize("case", DETECTORS)
def test_a_model_from_either_device_scores_alike_on_both(case, trained_on, tmp_path):
    train(case, trained_on, tmp_path).save(tmp_path / "model")
    results = (Detector.load(tmp_path / "model", device=device).score(PICTURES, why=1) for device in DEVICES)
    for cpu, gpu in zip(*results, strict=True):
        assert gpu.score == pytest.approx(cpu.score, rel=1e-2, abs=1e-2)
        assert (gpu.kind, gpu.variant, gpu.nearest[0].file) == (cpu.kind, cpu.variant, cpu.nearest[0].file)


def test_mixed_precision_trains_and_scores_on_a_gpu(tmp_path):
    good, *bad = scores(train("patches", "cuda", tmp_path, precision="bfloat16"), PICTURES)
    assert good < np.min(bad)


def test_a_model_on_a_gpu_is_exported(tmp_path):
    train("patches", "cuda", tmp_path).export(tmp_path / "model.onnx")  # which checks it against the model's scores
    assert (tmp_path / "model.onnx").stat().st_size > 10**6
