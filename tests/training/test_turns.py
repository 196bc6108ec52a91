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


def test_a_mirrored_part_is_not_learned_as_good_unless_that_is_asked_for():
    images, mirrored = [in_a_fixture(seed) for seed in range(8)], in_a_fixture(99)[:, ::-1]
    usual, asked = (scores(fit(images, turns=turns, align="off"), [mirrored])[0] for turns in ("auto", "flips"))
    assert usual > 10 and asked < 3


@pytest.mark.parametrize(("turns", "passes"), [("none", False), ("flips", False), ("all", True)])
def test_what_the_user_sets_wins(turns, passes):
    detector = fit([brushed(seed) for seed in range(8)], turns=turns)
    assert (np.median(scores(detector, [brushed(seed).T for seed in range(90, 95)])) < 3) == passes


def test_an_image_is_held_out_with_its_copies():
    """Each image is its own mirror image, so a copy left in the bank would vouch for it."""
    images = [np.maximum(brushed(seed), brushed(seed)[:, ::-1]) for seed in range(60)]
    detector = fit(images[:12], turns="flips", **{"views.patch.bank_size": 2000})
    assert np.mean(scores(detector, images[12:]) > detector.threshold) < 0.35
