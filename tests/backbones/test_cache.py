import pytest
import torch

from dlmsvdd import Detector
from dlmsvdd.backbones.backbone import Backbone
from dlmsvdd.backbones.caches import DiskCache
from tests.backbones.test_runtime import GOOD, IMAGES, SMALL
from tests.parts import plate


@pytest.fixture
def computed(monkeypatch):
    """The size of each batch that a network with a cache had to compute."""
    sizes, compute = [], Backbone._computed

    def counted(self, pixels, wanted):
        sizes.extend([len(pixels)] if self.cache else [])
        return compute(self, pixels, wanted)

    monkeypatch.setattr(Backbone, "_computed", counted)
    return sizes


def test_training_extracts_each_image_once_and_retraining_only_the_new_ones(computed, tmp_path):
    def train(images):
        computed.clear()
        settings = SMALL | {"preset": "fast", "false_alarm_rate": 0.2, "precision": "float32"}
        settings["boundary.label_free_weight"] = 1  # a drawn defect is a pass
        return Detector(settings).fit(images, cache=tmp_path), sum(computed)

    (first, count), (again, recount) = train(GOOD), train(GOOD)
    assert (count, recount, train([*GOOD, plate(99, (48, 48))])[1]) == (12, 0, 1)
    assert again.score(IMAGES) == first.score(IMAGES)
    files = sorted(tmp_path.iterdir())
    assert len(files) == 2 * 13  # and scoring added none

    for number, file in enumerate(files):
        content = file.read_bytes()
        file.write_bytes([b"", content[:-9], content[:-9] + b"\1" * 9][number % 3])
    mended, count = train(GOOD)
    assert count == 12 and mended.threshold == first.threshold


def test_the_cache_keeps_to_its_budget_and_to_its_own_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    value, keys = torch.ones(100_000), [f"{number:064x}" for number in range(5)]
    first = DiskCache(tmp_path, 1)
    for key in keys[:3]:
        first.put(key, value)
    second = DiskCache(tmp_path, 1)
    assert torch.equal(second.get(keys[0]), value)
    for key in keys[3:]:
        second.put(key, value)
    assert [key for key in keys if second.get(key) is not None] == [keys[0], keys[3]]
    assert (tmp_path / "notes.txt").exists()
