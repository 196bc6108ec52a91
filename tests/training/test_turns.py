import numpy as np
import pytest
from scipy import ndimage

from tests.parts import fit, scores


def brushed(seed):
    """Streaks along the rows. A flip leaves such a surface as it was, and a quarter turn does not."""
    streaks = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(96, 96)), (0.7, 8))
    return (128 + 40 * streaks / streaks.std()).clip(0, 255).astype(np.uint8)


def in_a_fixture(seed):
    """A disc that always lies at the left, half way down."""
    rows, columns = np.ogrid[:96, :96]
    return (60 + 120 * (np.hypot(rows - 47.5, columns - 24) < 16) + brushed(seed) // 16).astype(np.uint8)


def note(detector):
    return next((choice for choice in detector.record.choices if "copies" in choice), None)


def test_only_the_turns_that_look_good_join_the_bank():
    detector = fit([brushed(seed) for seed in range(8)], turns="auto")
    assert "(mirrored left to right, mirrored top to bottom, turned by half)" in note(detector)
    assert detector.score([brushed(99).T])[0].verdict == "anomalous"


def test_a_part_that_lies_in_one_place_is_not_mirrored_to_another():
    detector = fit([in_a_fixture(seed) for seed in range(8)], turns="auto")
    assert "left to right" not in note(detector) and "turned" not in note(detector).partition("(")[2]
    assert detector.score([in_a_fixture(99)[:, ::-1]])[0].verdict == "anomalous"


@pytest.mark.parametrize(("turns", "passes"), [("none", False), ("flips", False), ("all", True)])
def test_what_the_user_sets_wins(turns, passes):
    detector = fit([brushed(seed) for seed in range(8)], turns=turns)
    assert (np.median(scores(detector, [brushed(seed).T for seed in range(90, 95)])) < 3) == passes


def test_an_image_is_held_out_with_its_copies():
    """Each image is its own mirror image, so a copy left in the bank would vouch for it."""
    images = [np.maximum(brushed(seed), brushed(seed)[:, ::-1]) for seed in range(60)]
    detector = fit(images[:12], turns="flips", **{"views.patch.bank_size": 2000})
    assert np.mean(scores(detector, images[12:]) > detector.threshold) < 0.35
