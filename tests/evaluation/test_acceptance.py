"""The go-live check."""

import json

import pytest
from scipy.stats import binomtest

from dlmsvdd import ConfigError
from dlmsvdd.data.samples import Dataset, Sample
from dlmsvdd.evaluation.acceptance import check
from dlmsvdd.stats.proportions import effective_count, rate_interval
from tests.parts import defect, frames, plate


def exact(hits, count):
    return tuple(binomtest(hits, count).proportion_ci())


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (0, 72), (3, 40), (9, 10), (10, 10)])
def test_the_interval_is_scipys(hits, count):
    assert rate_interval(hits / count, count) == pytest.approx(exact(hits, count))


def test_a_part_with_most_of_the_pictures_is_worth_little_more_than_one():
    assert [effective_count(parts) for parts in ("", "abc", "aabbcc")] == [0, 3, 3]
    assert effective_count("a" * 98 + "bc") < 1.05


@pytest.mark.parametrize(
    ("given", "outcome", "more"),
    [
        (("false_alarm_rate", 0.05, 0.0, 72), "passed", None),  # 0.95 ** 72 is the first power under 0.025
        (("false_alarm_rate", 0.05, 0.0, 71), "undecided", 1),
        (("false_alarm_rate", 0.05, None, 0), "undecided", 72),
        (("false_alarm_rate", 0.05, 0.5, 20), "failed", None),
        (("false_alarm_rate", 0.05, 0.05, 100), "undecided", None),
        (("recall", 0.9, 1.0, 36), "passed", None),
        (("recall", 0.9, 1.0, 10), "undecided", 26),
        (("recall", 0.9, 0.5, 20), "failed", None),
    ],
)
def test_a_limit_is_passed_only_when_the_interval_shows_it(given, outcome, more):
    found = check(*given)
    assert (found.outcome, found.more_parts) == (outcome, more)


def test_bursts_copies_and_declared_groups_count_as_parts(good_only):
    good = [frame for seed in range(700, 708) for frame in frames(plate(seed), 4, seed)]
    bad = [frame for seed in range(800, 806) for frame in frames(defect(seed)[0], 3, seed)]
    found = good_only.evaluate({"good": good, "spot": bad}, min_recall=0.7)
    assert found.parts == {"normal": 8, "anomalous": 6} and found.recall == 1
    assert found.recall_interval == pytest.approx(exact(6, 6)) and not found.passed
    assert "of 18 defects, which show 6 parts; 95% interval 54.1% to 100.0%" in dict(found.figures())["Recall"]

    assert good_only.evaluate([plate(700)] * 9).parts["normal"] == 1
    declared = [Sample(plate(seed), str(seed), group=str(seed % 3)) for seed in range(700, 712)]
    assert good_only.evaluate(Dataset(declared)).parts["normal"] == 3


def test_like_faults_on_separate_parts_count_separately(good_only):
    bad = [defect(seed, side=30)[0] for seed in range(800, 812)] + [defect(seed, shade=0)[0] for seed in range(8)]
    assert good_only.evaluate({"good": [plate(700)], "spot": bad}).parts["anomalous"] == 20


def test_the_training_images_pass_no_check(labelled, root):
    found = labelled.evaluate(root / "train", max_false_alarms=0.9, min_recall=0.1)
    assert [each.outcome for each in found.checks] == ["undecided"] * 2


@pytest.mark.parametrize("limit", [0.0, 1.0, 5, float("nan"), "0.1"])
def test_a_limit_that_is_no_fraction_is_refused(good_only, limit):
    with pytest.raises(ConfigError, match="fraction"):
        good_only.evaluate([plate(700)], max_false_alarms=limit)


def test_the_command_exits_with_3_unless_both_limits_are_shown(call, saved, root, tmp_path):
    code, out, _ = call("evaluate", saved, root, "--max-false-alarms", 0.6, "--min-recall", 0.3, "--json")
    assert code == 0 and json.loads(out)["recall_interval"] == pytest.approx(exact(4, 4))
    page = tmp_path / "report.html"
    code, out, _ = call("evaluate", saved, root, "--max-false-alarms", 0.6, "--min-recall", 0.9, "--report", page)
    words = "Recall of at least 90%: undecided. At this rate, about 32 more defective parts would show that it passes."
    assert code == 3 and words in " ".join(out.split()) and words in page.read_text()
