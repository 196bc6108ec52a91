"""The ways in which the same features are computed sooner: another runtime, lanes, a cache, smaller batches."""

import json
import threading

import numpy as np
import pytest
import torch

from dlmsvdd import ConfigError, Detector
from dlmsvdd.features.backbone import Backbone
from dlmsvdd.runtimes import onnx_runtime as runtime
from dlmsvdd.runtimes import threads as lanes
from dlmsvdd.runtimes.disk_cache import OnDisk
from tests.parts import defect, fit, plate, scores

IMAGES = [plate(900), defect(901)[0], defect(902, (150, 333), 30)[0], plate(903, (500, 40))]
GOOD = [plate(seed, (48, 48)) for seed in range(12)]
SMALL = {"image_size": 48, "views.patch.bank_size": 50}


@pytest.fixture
def two_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch that the network was asked for."""
    sizes, compute = [], Backbone._compute
    monkeypatch.setattr(Backbone, "_compute", lambda self, x, wanted: sizes.append(len(x)) or compute(self, x, wanted))
    return sizes


def test_onnx_runtime_is_the_default_and_agrees_with_eager_torch(saved, monkeypatch):
    runs, call = [], runtime.Graph.__call__
    monkeypatch.setattr(runtime.Graph, "__call__", lambda *arguments: runs.append(1) or call(*arguments))
    tuned = Detector.load(saved, device="cpu").score(IMAGES, heatmaps=True)
    assert runs
    runs.clear()
    monkeypatch.setenv("DLMSVDD_RUNTIME", "torch")
    for ours, eager in zip(tuned, Detector.load(saved).score(IMAGES, heatmaps=True), strict=True):
        assert (ours.score, ours.verdict) == (pytest.approx(eager.score, rel=1e-3, abs=1e-3), eager.verdict)
        assert ours.heatmap.array() == pytest.approx(eager.heatmap.array(), rel=1e-3, abs=2e-3)
    assert not runs
    monkeypatch.setenv("DLMSVDD_RUNTIME", "fast")
    with pytest.raises(ConfigError, match="DLMSVDD_RUNTIME must be auto or torch"):
        Detector.load(saved)


def test_a_trace_that_holds_for_one_size_only_is_not_used():
    def eager(pixels, wanted):
        return {1: pixels * int(pixels.shape[2])}

    assert runtime.graph_for("baked", eager, [1], 16) is None
    assert runtime.graph_for("sound", lambda pixels, _: {1: pixels * 2}, [1], 16) is not None


def test_a_model_of_good_images_alone_stops_at_the_last_stage_that_it_needs(good_only, monkeypatch):
    asked, compute = set(), Backbone._compute
    monkeypatch.setattr(Backbone, "_compute", lambda self, x, wanted: asked.update(wanted) or compute(self, x, wanted))
    good_only.score(IMAGES)
    assert asked == {"patch"}


def test_lanes_give_the_same_model_and_results_in_order(good_only, two_threads):
    images = [*IMAGES, b"no image", *IMAGES[::-1]]
    side_by_side, trained = good_only.score(images), fit(GOOD, **SMALL)
    torch.set_num_threads(1)
    for ours, alone in zip(side_by_side, good_only.score(images), strict=True):
        assert (ours.file, ours.error) == (alone.file, alone.error)
        assert ours.error or ours.score == pytest.approx(alone.score, 1e-3, 1e-3)
    assert trained.threshold == pytest.approx(fit(GOOD, **SMALL).threshold, abs=1e-2)


def test_lanes_overlap_use_a_core_each_and_stop_with_their_caller(two_threads):
    meeting, started = threading.Barrier(2, timeout=60), []

    def work(item):
        started.append(item)
        if item < 2:
            meeting.wait()
        return item, torch.get_num_threads()

    results = lanes.in_lanes(work, range(100))
    assert [next(results) for _ in range(3)] == [(0, 1), (1, 1), (2, 1)]
    results.close()
    assert len(started) <= 7
    newcomer = threading.Thread(target=lambda: started.append(torch.get_num_threads()))
    newcomer.start()
    newcomer.join()
    assert started[-1] == torch.get_num_threads() == 2


def test_a_lone_item_takes_every_core_unless_the_lanes_were_just_busy(two_threads, monkeypatch):
    def threads(items):
        return list(lanes.in_lanes(lambda _: torch.get_num_threads(), items))

    monkeypatch.setattr(lanes, "CALM_SECONDS", 3600)
    monkeypatch.setattr(lanes, "_last_crowded", -np.inf)
    monkeypatch.setattr(lanes, "_pending", set())
    assert [threads("a"), threads("a"), threads("ab"), threads("a")] == [[2], [2], [1, 1], [1]]


def test_training_describes_each_image_once_and_retraining_only_the_new_ones(computed, tmp_path):
    def train(images):
        computed.clear()
        return Detector(SMALL | {"false_alarm_rate": 0.2, "fit_suspects": True}).fit(images, cache=tmp_path), sum(
            computed
        )

    (first, count), (again, recount) = train(GOOD), train(GOOD)
    assert (count, recount, train([*GOOD, plate(99, (48, 48))])[1]) == (12, 0, 1)
    assert again.score(IMAGES) == first.score(IMAGES)
    files = sorted(tmp_path.iterdir())
    assert len(files) == 2 * 13  # and scoring added none

    for number, file in enumerate(files):
        content = file.read_bytes()
        file.write_bytes([b"", content[:-9], content[:-9] + b"\1" * 9][number % 3])
    mended, count = train(GOOD)
    assert count == 12 and mended.threshold == first.threshold


def test_the_cache_keeps_to_its_budget_and_to_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    value, keys = torch.ones(100_000), [f"{number:064x}" for number in range(5)]
    first = OnDisk(tmp_path, 1)
    for key in keys[:3]:
        first.put(key, value)
    second = OnDisk(tmp_path, 1)
    assert torch.equal(second.get(keys[0]), value)
    for key in keys[3:]:
        second.put(key, value)
    assert [key for key in keys if second.get(key) is not None] == [keys[0], keys[3]]
    assert (tmp_path / "notes.txt").exists()


def test_bfloat16_is_calibrated_and_served_on_one_path(tmp_path):
    low, full = fit(GOOD, **SMALL, precision="bfloat16").save(tmp_path), fit(GOOD, **SMALL)
    assert json.loads((tmp_path / "manifest.json").read_text())["scoring_path"] == "torch-bfloat16"
    assert Detector.load(tmp_path).score(IMAGES) == low.score(IMAGES)
    assert 1e-4 < np.abs(scores(low, IMAGES) / scores(full, IMAGES) - 1).max() < 0.5 and low.threshold != full.threshold
    with pytest.raises(ConfigError, match="calibrated in bfloat16"):
        low.export(tmp_path / "model.onnx")


def test_running_out_of_memory_leads_to_smaller_batches(monkeypatch):
    monkeypatch.setenv("DLMSVDD_RUNTIME", "torch")
    data = {"good": GOOD, "spot": [defect(seed, (48, 48))[0] for seed in range(50, 56)]}
    settings = {"image_size": 32, "views.patch.weight": 0, "epochs": 1}
    roomy, run, room = fit(data, **settings), Backbone.run, {False: 5, True: 2}

    def cramped(self, network, levels, upto=None):
        if len(next(iter(levels.values()))) > room[torch.is_grad_enabled()]:
            raise torch.OutOfMemoryError
        return run(self, network, levels, upto)

    monkeypatch.setattr(Backbone, "run", cramped)
    assert fit(data, **settings).record.epochs[1].loss == pytest.approx(roomy.record.epochs[1].loss, rel=1e-4)
    room[False] = 0
    with pytest.raises(ConfigError, match="even with one image at a time"):
        fit(data, **settings)
