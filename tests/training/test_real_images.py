"""The default, with nothing set, on real photographs."""

from dlmsvdd import Detector


def test_the_default_finds_real_defects_and_keeps_its_false_alarm_rate(inspection, tmp_path):
    Detector().fit(inspection / "cookies/train/good").save(tmp_path)
    evaluation = Detector.load(tmp_path).evaluate(inspection / "cookies")
    assert evaluation.auroc >= 0.98 and evaluation.false_alarm_rate <= 2 / 15 and evaluation.recall >= 0.85
