"""A blank, unlit, cut or recoloured frame is never normal, and is never learned as good."""

import numpy as np
import pytest
from scipy import ndimage

from dlmsvdd import DataError, Detector
from tests.parts import codes, encoded, fit

SIZE = 160, 200


def part(seed, colour=(200, 150, 70)):
    """A speckled disc on a grey belt."""
    rng = np.random.default_rng(seed)
    rows, columns = np.ogrid[: SIZE[0], : SIZE[1]]
    disc = np.hypot(rows - rng.uniform(60, 100), columns - rng.uniform(60, 140)) < 40
    grain = 1 + ndimage.gaussian_filter(rng.normal(size=SIZE), 1.5)[..., None] * 0.4
    return (np.where(disc[..., None], colour, 90) * grain * rng.uniform(0.9, 1.1)).clip(0, 255).astype(np.uint8)


def even(seed, level, noise):
    return np.random.default_rng(seed).normal(level, noise, (*SIZE, 3)).clip(0, 255).astype(np.uint8)


def without(seed, rows, shade=0):
    pixels = part(seed)
    pixels[rows] = shade
    return pixels


GOOD = [part(seed) for seed in range(30)]
FAULTS = {
    "blank": (lambda seed: even(seed, 100, 8), "blank_frame"),
    "unlit": (lambda seed: even(seed, 4, 1.5), "wrong_exposure"),
    "dim": (lambda seed: part(seed) // 4, "wrong_exposure"),
    "lemon": (lambda seed: part(seed, (200, 200, 70)), "wrong_colour"),
    "half": (lambda seed: without(seed, slice(140 - seed % 20, None), 128), "cut_frame"),
    "two rows": (lambda seed: without(seed, slice(20 + seed % 100, 22 + seed % 100)), "cut_frame"),
    "ten rows as JPEG": (lambda seed: encoded(without(seed, slice(13, 23)), "JPEG", quality=90), "cut_frame"),
    "two columns": (lambda seed: without(seed, (slice(None), slice(30, 32))), "cut_frame"),
}


@pytest.fixture(scope="module")
def lenient(tmp_path_factory):
    """Its threshold is so high that only the guard can reject."""
    folder = tmp_path_factory.mktemp("guarded")
    with pytest.warns(match="far above"):
        fit(GOOD).with_threshold(value=1e4).save(folder)
    return Detector.load(folder)


@pytest.mark.parametrize("fault", FAULTS)
def test_such_a_frame_is_anomalous_and_says_why(lenient, fault):
    make, code = FAULTS[fault]
    for result in lenient.score([make(seed) for seed in range(100, 106)]):
        assert (result.verdict, result.scorer, codes(result)[0]) == ("anomalous", "conditions", code)
        assert result.score > result.threshold and result.findings[0].severity == "blocking"


def test_good_frames_pass_the_guard_under_a_little_other_light(lenient):
    frames = [(part(seed) * gain).clip(0, 255).astype(np.uint8) for seed in range(100, 120) for gain in (0.7, 1, 1.2)]
    assert {each.verdict for each in lenient.score(frames)} == {"normal"}


@pytest.mark.parametrize(("fault", "count"), [*((fault, 3) for fault in FAULTS), ("unlit", 20)])
def test_among_the_good_images_they_are_named_and_left_out(fault, count):
    make, _ = FAULTS[fault]
    detector = fit(GOOD + [make(seed) for seed in range(200, 200 + count)], image_size=64)
    assert {each.file for each in detector.record.skipped} == {f"image {30 + n}" for n in range(count)}
    assert "unfit_frames" in codes(detector) and detector.record.counts["normal"] == 30
    assert {each.verdict for each in detector.score([make(seed) for seed in range(300, 303)])} == {"anomalous"}


def test_an_update_and_a_calibration_refuse_them(lenient):
    unlit = [even(seed, 4, 1.5) for seed in range(6)]
    with pytest.raises(DataError, match=r"no image can be learned.*check the light"):
        lenient.updated({"good": unlit[:1]})
    with pytest.raises(DataError, match=r"the data has 0.*check the light"):
        lenient.recalibrated(unlit)
