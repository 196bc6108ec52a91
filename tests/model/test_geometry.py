import numpy as np
import pytest
from PIL import Image

from dlmsvdd import ConfigError, Detector
from dlmsvdd.model.fusion import Term, without_specks
from tests.parts import fit, holds, plate, spotted, write

WIDE, LARGE = (120, 300), (640, 640)


@pytest.fixture(scope="module")
def wide():
    return fit([plate(seed, WIDE) for seed in range(20)], image_size=160)


@pytest.mark.parametrize("row", [0, 110])
@pytest.mark.parametrize("column", [0, 290])
def test_a_defect_in_each_corner_is_found(wide, row, column):
    (result,) = wide.score(spotted(plate(900, WIDE), row, column, 10))
    assert result.verdict == "anomalous"
    assert holds(result.regions[0], row, column, 10)


def test_the_box_and_the_heat_are_on_an_off_centre_spot(wide):
    picture = spotted(plate(900, WIDE), 20, 230, 10)
    (result,) = wide.score(picture, heatmaps=True)
    x0, y0, x1, y1 = result.regions[0].box
    assert 180 < x0 <= 230 and 240 <= x1 < 290 and 0 <= y0 <= 20 and 30 <= y1 < 80
    assert 100 <= result.regions[0].area <= (x1 - x0) * (y1 - y0)
    heat = result.heatmap.array()
    assert heat.shape == WIDE
    assert np.argwhere(heat > heat.max() / 2).mean(0) == pytest.approx((25, 235), abs=10)

    drawn = np.asarray(wide.overlay(picture)).astype(int)
    tinted = np.ptp(drawn, axis=2) > 20
    assert drawn.shape == (*WIDE, 3) and tinted[25, 235] and not tinted[100, 30]


def test_the_heat_has_no_drift_in_any_direction(wide):
    misses = []
    for seed in range(24):
        row, column = np.random.default_rng(seed).integers((25, 30), (85, 100))
        (result,) = wide.score(spotted(plate(900 + seed, WIDE), row, column, 10), heatmaps=True)
        heat = result.heatmap.array()
        misses.append(np.argwhere(heat > heat.max() / 2).mean(0) - (row + 4.5, column + 4.5))
    assert np.abs(np.mean(misses, axis=0)).max() < 19 / 4  # a quarter of a cell


def test_two_defects_are_two_regions_with_the_worse_first(wide):
    (result,) = wide.score(spotted(spotted(plate(900, WIDE), 80, 30, 6, 215), 20, 240, 16))
    first, second = result.regions[:2]
    assert holds(first, 20, 240, 16) and holds(second, 80, 30, 6)
    assert first.score > second.score > result.threshold


def test_a_small_defect_in_a_large_image_is_found_with_tiles_and_warned_of_without():
    training = [plate(seed, LARGE) for seed in range(12)]
    assert any("shrunk 6.7-fold" in warning and "tiles" in warning for warning in fit(training).record.warnings)
    tiled = fit(training, tiles=4)
    assert not any("shrunk" in warning for warning in tiled.record.warnings)
    # Kept parts of tiles meet at cells 5, 9, 13 and so on, each 26.7 pixels.
    for row, column in (50, 500), (130, 237), (343, 130), (632, 632):
        (result,) = tiled.score(spotted(plate(900, LARGE), row, column, 7))
        assert result.verdict == "anomalous"
        assert holds(result.regions[0], row, column, 7)


def test_what_lies_under_the_ignore_mask_changes_nothing(tmp_path):
    mask = write(tmp_path / "mask.png", spotted(np.zeros((48, 48), np.uint8), 0, 0, 16))  # at half the resolution
    fit([plate(seed) for seed in range(20)], ignore_mask=mask).save(tmp_path / "model")
    mask.unlink()
    clean, hidden, shown = Detector.load(tmp_path / "model").score(
        [plate(900), spotted(plate(900), 8, 8, 24), spotted(plate(900), 70, 70)]
    )
    assert hidden.score == pytest.approx(clean.score, abs=1e-3)
    assert shown.verdict == "anomalous" and holds(shown.regions[0], 70, 70, 12)


@pytest.mark.parametrize("content", [b"text", np.zeros((8, 8), np.uint8), np.full((8, 8), 255, np.uint8)])
def test_a_useless_ignore_mask_is_refused(tmp_path, content):
    with pytest.raises(ConfigError, match="ignore_mask"):
        fit([plate(seed) for seed in range(6)], ignore_mask=write(tmp_path / "mask.png", content))


def test_a_defect_under_the_minimum_area_passes():
    size = 192, 192
    training = [plate(seed, size) for seed in range(20)]
    speck, stain = spotted(plate(900, size), 38, 38, 4, 200), spotted(plate(900, size), 10, 10, 70, 200)
    assert fit(training, image_size=192).score(speck)[0].verdict == "anomalous"
    small, large = fit(training, image_size=192, min_defect_area=3000).score([speck, stain])
    assert (small.verdict, large.verdict) == ("normal", "anomalous")
    assert all(region.area >= 3000 for region in large.regions)
    assert any("little effect" in warning for warning in fit(training, min_defect_area=20).record.warnings)


@pytest.mark.parametrize("size", [(1, 1), (2, 5000), (3000, 3)])
def test_any_shape_can_be_scored(good_only, size):
    (result,) = good_only.score(Image.new("L", size[::-1], 255), heatmaps=True)
    x0, y0, x1, y1 = result.regions[0].box
    assert 0 <= x0 < x1 <= size[1] and 0 <= y0 < y1 <= size[0]


def test_the_minimum_area_never_lowers_a_score_for_a_worse_defect():
    rng, pool = np.random.default_rng(0), Term(top_share=0.01, blind_share=None, background=0).pooled
    for _ in range(100):
        cells = rng.normal(size=(16, 16))
        worse = cells + rng.exponential(20, cells.shape) * (rng.random(cells.shape) < 0.05)
        assert pool(without_specks(cells, 0.04)) <= pool(without_specks(worse, 0.04)) <= pool(worse)


def test_a_model_without_the_patch_view_says_that_it_has_no_heat_maps():
    detector = fit([plate(seed) for seed in range(10)], **{"views.patch.weight": 0})
    assert detector.score(spotted(plate(900), 8, 8, 40))[0].regions == []
    with pytest.raises(ConfigError, match="patch view"):
        detector.score(plate(900), heatmaps=True)
