from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from dlmsvdd import Detector
from dlmsvdd.functions.bank_distance import BankDistance
from dlmsvdd.model.pooling import Pooling
from dlmsvdd.training import allowance
from dlmsvdd.training.allowance import HeldOutFit, fit_allowance, with_allowance
from tests.parts import fit, plate, scores, spotted

SIDE = 160
PATCHES_ONLY = {"image_size": SIDE, "views.image.weight": 0, "align": "off"}


def stamped(seed):
    """A plate with a code in one corner, which is never the same twice."""
    pixels = plate(seed, (SIDE, SIDE))
    pixels[:48, :48] = np.kron(np.random.default_rng([seed, 3]).choice([30, 220], (6, 6)), np.ones((8, 8)))
    return pixels


def faint(seed):
    return spotted(stamped(seed), 110, 100, side=4, shade=165)


GOOD = [stamped(seed) for seed in range(30)]


@pytest.fixture(scope="module")
def detector():
    return fit(GOOD, **PATCHES_ONLY)


def test_a_place_that_always_varies_does_not_hide_a_faint_defect_elsewhere(detector, monkeypatch):
    monkeypatch.setattr(allowance, "MIN_IMAGES", 1000)
    images = [stamped(seed) for seed in range(100, 130)] + [faint(seed) for seed in range(200, 230)]
    areas = [roc_auc_score(np.arange(60) >= 30, scores(each, images)) for each in (fit(GOOD, **PATCHES_ONLY), detector)]
    assert areas[1] > areas[0] + 0.1


def test_a_clear_defect_in_that_place_is_still_found(detector):
    missing = [spotted(stamped(seed), 0, 0, side=48, shade=255) for seed in range(300, 305)]
    assert (scores(detector, missing) > detector.threshold).all()


def test_it_survives_saving(detector, tmp_path):
    detector.save(tmp_path / "model")
    assert scores(Detector.load(tmp_path / "model"), GOOD[:3]) == pytest.approx(scores(detector, GOOD[:3]), abs=1e-3)


def test_it_follows_the_place_on_grids_of_any_size_and_ignores_one_hidden_defect():
    maps = [np.zeros((side, side)) for side in [24] * 12 + [48] * 8]
    for each in maps:
        each[: len(each) // 3] = 2
    maps[0][20, 20] = 100
    found = fit_allowance(maps)
    assert found.shape == (24, 24) and found[:4] == pytest.approx(2, abs=1e-3) and not found[13:].any()


def allowed(maps):
    """What `with_allowance` makes of good images' held-out cell scores, in five folds."""
    bank = BankDistance(None, np.zeros((1, 2)), None, None, None)
    count, pooling = len(maps), Pooling(tiles=1, min_area=0)
    data = SimpleNamespace(good=np.ones(count, bool), folds=np.arange(count) % 5, pooling=pooling)
    return with_allowance(HeldOutFit(bank, dict.fromkeys(range(5), bank), dict(enumerate(maps)), "Fitted."), data)


@pytest.mark.parametrize("wander", [0, 4])
def test_a_part_that_wanders_over_a_plain_background_gets_none(wander):
    rng = np.random.default_rng(0)
    maps = rng.normal(0, 0.5, (40, 32, 32)) + rng.normal(0, 0.3, (40, 1, 1))
    for each, (top, left) in zip(maps, 10 + rng.integers(-wander, wander + 1, (40, 2)), strict=True):
        each[top : top + 12, left : left + 12] += 6
    found = allowed(maps)
    assert (found.function.allowance is None) == ("No place gets an allowance" in found.note) == bool(wander)
    assert np.array_equal(found.cells[0], maps[0]) == bool(wander)


def test_no_image_gets_an_allowance_from_its_own_fold():
    maps = np.zeros((20, 12, 12))
    maps[::5, :3, :3] = 1
    found = allowed(maps)
    assert found.cells[0].max() == 1 and not found.without[0].allowance.any()
    assert found.without[1].allowance[0, 0] > 0.9 and found.function.allowance[0, 0] > 0.9
