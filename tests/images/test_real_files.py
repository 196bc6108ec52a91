"""Public decoder test sets, in `formats/` under the folder that DLMSVDD_TEST_DATA names."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from dlmsvdd.data.dataset import find_images
from dlmsvdd.errors import ImageError
from dlmsvdd.images.decode import decode
from tests.images.pictures import distance

FORMATS = Path(os.environ.get("DLMSVDD_TEST_DATA", "")) / "formats"
EARLY_AVIF = FORMATS / "avif/plum-blossom-small.profile0.8bpc.yuv420.alpha-full.avif"

pytestmark = pytest.mark.skipif(not os.environ.get("DLMSVDD_TEST_DATA"), reason="DLMSVDD_TEST_DATA is not set")


def test_every_file_decodes():
    images, skipped = find_images([FORMATS])
    assert images and all("LICENSE" in item.file for item in skipped)
    images.remove(EARLY_AVIF)
    assert [path.name for path in images if decode(path).shape[2] not in (1, 3)] == []


@pytest.mark.parametrize(
    ("folder", "reference", "twins", "levels"),
    [
        ("exif_orientation", "Landscape_1.jpg", ["Landscape_*.jpg"], 4),
        ("avif", "kimono.avif", ["kimono.*.avif"], 4),
        ("avif", "fox.profile0.8bpc.yuv420.avif", ["fox.*1?bpc*"], 4),
        ("heif", "L_8__128x128.heif", ["L_1*"], 2),
        ("heif", "RGBA_10__128x128.heif", ["RGBA_12*"], 2),
        ("pillow", "hopper.png", ["hopper.[!p]*", "hopper.ppm", "hopper_[blo]*"], 9),
        ("pillow", "hopper_gray.jpg", ["hopper_16bit.pgm"], 5),
        ("pillow", "16bit.cropped.tif", ["16bit.*"], 1e-9),
        ("pillow", "pil_sample_cmyk.jpg", ["tiff_strip_cmyk_jpeg.tif"], 3),
        ("pillow", "iss634.apng", ["iss634.*"], 3),
        ("pillow", "transparent.png", ["transparent.webp"], 3),
        ("pngsuite", "tbbn3p08.png", ["tb??[23]*"], 1),
        ("pngsuite", "tbbn0g04.png", ["tbwn0g16.png"], 6),
    ],
)
def test_twins_agree(folder, reference, twins, levels):
    expected = decode(FORMATS / folder / reference)
    distances = {p.name: distance(decode(p), expected) for twin in twins for p in (FORMATS / folder).glob(twin)}
    assert max(distances.values()) < levels, distances


def test_interlacing_changes_nothing():
    pairs = [(path, path.with_name(path.name.replace("basi", "basn"))) for path in FORMATS.glob("pngsuite/basi*")]
    assert {np.array_equal(decode(interlaced), decode(plain)) for interlaced, plain in pairs} == {True}


def test_an_early_avif_with_repeated_property_maps_is_refused():
    with pytest.raises(ImageError, match="AVIF file is damaged, truncated or of an unsupported kind"):
        decode(EARLY_AVIF)


def test_a_fax_tiff_matches_libtiff():
    with Image.open(FORMATS / "pillow/hopper_g4.tif") as image:
        assert np.array_equal(decode(FORMATS / "pillow/hopper_g4.tif")[..., 0], np.asarray(image.convert("L")))
