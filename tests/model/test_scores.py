import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageFilter
from sklearn.datasets import load_sample_image

from dlmsvdd import ConfigError, DataError, Detector, ModelError, TrainingWarning
from dlmsvdd.model import neighbours
from tests.parts import defect, encoded, fit, plate, scores, spotted, write


@pytest.fixture(params=["good_only", "labelled"])
def detector(request):
    return request.getfixturevalue(request.param)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_score_does_not_depend_on_its_batch(detector):
    picture, outlier = defect(900)[0], np.full((96, 96), 1e30, np.float32)
    others = [plate(seed) for seed in range(900, 909)]
    (alone,) = scores(detector, picture)
    assert scores(detector, [picture, *others])[0] == pytest.approx(alone, rel=1e-4)
    assert scores(detector, [*others, plate(1, (50, 200)), picture])[-1] == pytest.approx(alone, rel=1e-4)
    beside, extreme = scores(detector, [picture, outlier])
    assert beside == pytest.approx(alone, rel=1e-4)
    assert detector.threshold < extreme < np.inf


def test_growing_defects_give_growing_scores(detector):
    rising = scores(detector, [spotted(plate(900), 8, 8, side) for side in (8, 20, 45)])
    assert detector.threshold < rising[0] < rising[1] < rising[2]


def test_things_unlike_all_training_data_are_anomalous(detector):
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), dtype=np.uint8)
    blanks = [np.full((96, 96), shade, np.uint8) for shade in (0, 128, 255)]
    results = detector.score([noise, *blanks, load_sample_image("flower.jpg")])
    assert [result.verdict for result in results] == ["anomalous"] * 5


def test_verdict_p_value_and_regions_follow_the_score(detector):
    banded = detector.with_rates(false_alarm_rate=0.2, review_rate=0.6)
    results = banded.score([plate(seed) for seed in range(900, 940)])
    assert {result.verdict for result in results} == {"normal", "review", "anomalous"}
    for result in results:
        assert (result.verdict == "anomalous") == (result.score > result.threshold) == (result.p_value <= 0.2)
        assert (result.verdict == "normal") == (result.p_value > 0.6) == (result.regions == [])


def test_a_new_rate_flips_the_verdict_and_leaves_the_score(good_only):
    pictures = [plate(seed) for seed in range(900, 909)]
    typical = pictures[np.argsort(scores(good_only, pictures))[4]]
    with pytest.warns(TrainingWarning, match="needs 999 good examples.*there are 40: add 959 more"):
        (lenient,) = good_only.with_rates(false_alarm_rate=0.001).score(typical)
    (strict,) = good_only.with_rates(false_alarm_rate=0.99).score(typical)
    assert (lenient.verdict, strict.verdict) == ("normal", "anomalous")
    assert lenient.score == strict.score
    assert good_only.config.false_alarm_rate == 0.05
    with pytest.raises(ConfigError, match="review_rate"):
        good_only.with_rates(review_rate=0.01)


def test_fresh_good_images_are_rejected_at_about_the_stated_rate():
    detector = fit([plate(seed, (64, 64)) for seed in range(200)], image_size=64, false_alarm_rate=0.1)
    fresh = scores(detector, [plate(seed, (64, 64)) for seed in range(1000, 1500)])
    assert 0.04 < np.mean(fresh > detector.threshold) < 0.17


def twins(pixels):
    picture = Image.fromarray(pixels)
    exif = Image.Exif()
    exif[0x0112] = 6
    tiffs = {"big-endian": (pixels * np.uint16(257), ">"), "float": (pixels / np.float32(255), "<")}
    for name, (values, order) in tiffs.items():
        tifffile.imwrite(buffer := io.BytesIO(), values, byteorder=order)
        yield name, buffer.getvalue()
    yield "16-bit", encoded(pixels * np.uint16(257))
    yield "rotated and tagged", encoded(picture.rotate(90, expand=True), exif=exif)
    yield "CMYK", encoded(picture.convert("CMYK"), "TIFF")
    for mode in ("RGB", "RGBA", "LA", "P"):
        yield mode, encoded(picture.convert(mode))
    yield "Pillow", picture


def test_a_picture_scores_alike_however_it_was_saved(labelled):
    pixels = defect(900, (80, 130))[0]
    (plain,) = labelled.score(pixels)
    for name, twin in twins(pixels):
        (result,) = labelled.score(twin)
        assert result.score == pytest.approx(plain.score, rel=1e-3), name
        assert result.regions[0].box == plain.regions[0].box, name


def test_twelve_bit_data_keeps_its_contrast_by_a_scale_stored_with_the_model(good_only, tmp_path):
    def deep(pixels):
        return np.round(pixels * (4095 / 255)).astype(np.uint16)

    fit([deep(plate(seed)) for seed in range(40)]).save(tmp_path / "model")
    detector = Detector.load(tmp_path / "model")
    picture = defect(900)[0]
    assert scores(detector, deep(picture)) == pytest.approx(scores(good_only, picture), rel=0.35)
    (dim,) = detector.score(deep(plate(900)) // 4)  # a per-image stretch would hide this
    assert dim.verdict == "anomalous"
    assert "darker" in dim.warnings[0]


def test_an_unreadable_image_gets_its_own_error(good_only, tmp_path):
    files = [write(tmp_path / "a.png", plate(900)), write(tmp_path / "b.jpg", encoded(plate(1), "JPEG")[:600])]
    first, cut, missing, last = good_only.score([*files, tmp_path / "none.png", encoded(plate(900))])
    assert first.score == pytest.approx(last.score, abs=1e-3)
    assert "not exist" in missing.error
    assert {key for key, value in cut.model_dump().items() if value is not None} == {"file", "error"}
    assert [result.file for result in good_only.score(tmp_path)] == [str(file) for file in files]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda picture: picture, []),
        (lambda picture: picture.resize((200, 200), Image.Resampling.LANCZOS), ["size: it is 200x200"]),
        (
            lambda picture: picture.point(lambda shade: shade // 3),
            ["frame: it is far darker", "exposure: it is much darker"],
        ),
        (lambda picture: picture.filter(ImageFilter.GaussianBlur(3)), ["sharpness: it is much blurrier"]),
    ],
)
def test_a_frame_far_outside_the_training_range_gets_a_warning(good_only, change, words):
    (result,) = good_only.score(change(Image.fromarray(plate(900))))
    assert all(start in warning for start, warning in zip(words, result.warnings, strict=True))


def test_why_names_the_nearest_good_training_images(labelled, root):
    (result,) = labelled.score(root / "train/good/7.png", why=3)
    assert result.nearest[0].file == "train/good/7.png"
    assert 1e-4 > result.nearest[0].distance < result.nearest[1].distance <= result.nearest[2].distance
    (result,) = labelled.score(root / "train/spot/100.png", why=100)
    assert sorted(each.file for each in result.nearest) == sorted(f"train/good/{seed}.png" for seed in range(24))


def test_faiss_and_numpy_find_the_same_neighbours(require, labelled, monkeypatch):
    require(neighbours.find_spec("faiss"), "faiss")
    points = np.random.default_rng(0).standard_normal((500, 32), np.float32)
    for query in points[:20, None] + 0.5:
        assert neighbours.search_faiss(points, query, 7) == neighbours.search_numpy(points, query, 7)
    with_faiss = labelled.score(plate(900), why=5)
    monkeypatch.setattr(neighbours, "find_spec", lambda name: None)
    assert labelled.score(plate(900), why=5) == with_faiss


def test_threads_get_the_scores_that_one_would(labelled):
    pictures = [defect(seed)[0] for seed in range(900, 908)]
    with ThreadPoolExecutor(4) as pool:
        together = np.concatenate(list(pool.map(lambda picture: scores(labelled, picture), pictures)))
    assert together == pytest.approx(scores(labelled, pictures), rel=1e-4)


def test_misuse_is_refused_by_name(good_only):
    with pytest.raises(ModelError, match="not trained"):
        Detector().score(plate(0))
    with pytest.raises(DataError, match="2 images and 1 names"):
        good_only.score([plate(0), plate(1)], names=["a"])
    with pytest.raises(DataError, match="not Tensor"):
        good_only.score(torch.zeros(3, 8, 8))
    with pytest.raises(ConfigError, match="why"):
        good_only.score(plate(0), why=-1)
    assert good_only.score([]) == []
