import pytest

from dlmsvdd import Detector
from dlmsvdd.progress import silent
from dlmsvdd.training import time_left
from tests.parts import defect, plate


def test_the_estimate_follows_the_pace_and_drops_what_is_skipped(monkeypatch):
    clock, estimates = [0.0], []
    monkeypatch.setattr(time_left.time, "monotonic", lambda: clock[0])
    report = time_left.Estimator({"a": 100, "b": 50, "c": 50}, silent, estimates.append)
    clock[0] += 500  # a runtime that is slow to start
    for done in range(1, 101):
        clock[0] += 2
        report("a", done, 100)
    assert estimates[-51] == pytest.approx(300, rel=0.03) and estimates[-1] == pytest.approx(200, rel=0.03)
    clock[0] += 30
    report("unplanned", 1, 1)
    report("c", 0, 5)
    assert estimates[-1] == pytest.approx(100, rel=0.03)


def test_the_plan_names_the_phases_that_training_reports_in_their_order(monkeypatch):
    plans, phases, estimates, plan_work = [], [], [], time_left.plan_work
    monkeypatch.setattr(
        "dlmsvdd.training.pipeline.plan_work", lambda *given: plans.append(plan_work(*given)) or plans[0]
    )
    data = {"good": [plate(seed) for seed in range(20)], "spot": [defect(seed)[0] for seed in range(50, 56)]}
    detector = Detector(
        {"preset": "fast", "image_size": 32, "epochs": 2, "training.batch_size": 2, "false_alarm_rate": 0.2}
    )
    detector.fit(data, progress=lambda phase, *_: phases.append(phase), time_left=estimates.append)
    planned = [phase for phase, work in plans[0].items() if work]
    assert [phase for phase in dict.fromkeys(phases) if phase in planned] == planned
    assert max(estimates) > 0 and estimates[-1] == 0
