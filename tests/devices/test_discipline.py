"""What can be known of the GPU path without one.

With `meta` as torch's default device, a tensor that is made without naming its device has no values, and fails.
"""

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from dlmsvdd import Detector, LpSVDD, LpSVDDClassifier
from dlmsvdd.arrays import in_torch
from dlmsvdd.boundary import device_steps, frank_wolfe
from dlmsvdd.boundary.fit import Settings, fit_boundary
from dlmsvdd.kernels.auto import Kernel
from tests.devices.cases import DETECTORS, KERNELS, PICTURES, SIZE, labelled_points, train
from tests.parts import defect, plate, scores


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setenv("DLMSVDD_RUNTIME", "torch")
    monkeypatch.setattr(frank_wolfe, "SLOW_TO_ASK", {"cpu"})
    for module in "threads", "backbones.extract":  # the default device is a thread's own
        monkeypatch.setattr(f"dlmsvdd.{module}.thread_count", lambda: 1)


@pytest.mark.filterwarnings("ignore:About .* of normal points")
@pytest.mark.parametrize("kernel", KERNELS, ids=str)
def test_the_estimators_name_their_device(kernel, as_on_a_gpu):
    X, y = labelled_points()
    with torch.device("meta"):
        model = LpSVDD(**kernel, gamma="median", margin_weight=4, tol=1e-3, device="cpu", random_state=0).fit(X, y)
        assert model.score_samples(X[y == 1]).mean() > model.score_samples(X[y == -1]).mean()
        classifier = LpSVDDClassifier(backend=kernel["backend"], rank=32, tol=0.1, device="cpu", random_state=0)
        assert classifier.fit(X, y).score(X, y) > 0.8


@pytest.mark.parametrize("case", DETECTORS)
def test_a_detector_names_its_device_and_waits_for_it_once_a_batch(case, as_on_a_gpu, tmp_path):
    with torch.device("meta"):
        detector = train(case, "cpu", tmp_path).save(tmp_path / "model")
        results = Detector.load(tmp_path / "model", device="cpu").score(PICTURES, why=2)
        assert detector.overlay(PICTURES[1]).size == (48, 48) if case != "variants" else results[0].variant
    assert [result.score for result in results] == pytest.approx(scores(detector, PICTURES), abs=1e-3)

    with Waits() as waits:
        batch = detector.score([PICTURES[0]] * 6 + PICTURES[1:2] * 2, why=1)
    kinds = sum(result.verdict != "normal" for result in batch) if case != "variants" else 0
    assert waits.count == 1 + kinds  # naming a defect takes its feature maps to the host


@pytest.mark.filterwarnings("ignore::dlmsvdd.TrainingWarning")
def test_updating_calibrating_and_evaluating_name_their_device(as_on_a_gpu, tmp_path):
    data = {"good": [plate(seed, SIZE) for seed in range(200, 220)], "dent": [defect(230, SIZE, shade=90)[0]]}
    with torch.device("meta"):
        blind = train("two networks", "cpu", tmp_path).with_threshold(value=1e3)
        taught = blind.updated({"dent": data["dent"]})
        assert taught.evaluate(data).recall == 1
        assert blind.recalibrated(data).updated([defect(231, SIZE)[0]]).record.updates[-1].good == 1


class Waits(TorchFunctionMode):
    """Counts the calls that would make the host wait for a GPU, and all the calls that would launch work on one."""

    READS = "item", "tolist", "numpy", "cpu", "nonzero", "unique", "__bool__", "__float__", "__int__", "__index__"
    count = operations = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, parts = function.__name__, args[1] if len(args) > 1 and isinstance(args[1], tuple) else args[1:2]
        masked = name == "__getitem__" and any(getattr(each, "dtype", None) is torch.bool for each in parts)
        to_host = name == "to" and any(isinstance(each, str) and each == "cpu" for each in args)
        self.count += name in self.READS or masked or to_host
        result = function(*args, **(kwargs or {}))
        self.operations += isinstance(result, torch.Tensor) and not result._is_view()
        return result


@pytest.mark.parametrize(("p", "backend"), [(2, "exact"), (2, "rff"), (1.5, "exact"), (3, "exact")])
def test_the_device_solver_reaches_the_optimum_without_a_round_trip_a_step(p, backend, monkeypatch):
    X, y = labelled_points()
    parts, settings = (torch.tensor(X[y == 1]), torch.tensor(X[y == -1])), Settings(0.2, 4, p, kernel=Kernel(backend))
    usual = fit_boundary(*parts, settings)
    monkeypatch.setattr(frank_wolfe, "SLOW_TO_ASK", {"cpu"})
    with Waits() as waits:
        ours = fit_boundary(*parts, settings)
    assert ours.gap <= 1e-6 and ours.objective == pytest.approx(usual.objective, abs=2e-6)
    assert 0 < waits.count <= 15 + ours.steps / device_steps.CHECK_EVERY
    assert waits.operations <= (80 if p == 2 else 450) * (ours.steps + 5)


def test_kernel_blocks_follow_a_gpus_free_memory(monkeypatch):
    for name in "memory_reserved", "memory_allocated":
        monkeypatch.setattr(torch.cuda, name, lambda _: 0)
    entries = []
    for free in 2**26, 2**30:
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _, free=free: (free, 2**34))
        entries.append(in_torch.block_entries(torch.device("cuda")))
    assert np.array(entries) * 8 * 4 == pytest.approx([2**25, 2**29])  # four float64 buffers fill half
