import torch

from dlmsvdd import Config
from dlmsvdd.backbones.views import CONTRAST
from dlmsvdd.functions.projection import Projection
from dlmsvdd.scorers.bank import memory_bank
from tests.parts import fit, plate


def test_one_rare_cell_in_a_hundred_thousand_is_in_the_bank_with_all_its_axes():
    maps = list(torch.randn(100, 32, 32, 140, generator=torch.Generator().manual_seed(0)))
    rare = 60 * torch.eye(140)[-8:] + 5 * torch.eye(140)[0]  # the coreset is chosen without the first axis
    for number, cell in enumerate(rare):
        maps[11 * number][number, 30 - number] = cell
    bank = memory_bank(maps, Projection(torch.zeros(140), torch.eye(140)), 100)
    assert len(bank) == 100
    assert torch.cdist(rare, bank).amin(1).max() < 0.1


def test_copies_of_a_cell_take_one_place_in_the_bank():
    maps = [torch.eye(8).view(2, 4, 8)] * 100
    assert len(memory_bank(maps, Projection(torch.zeros(8), torch.eye(8)), 100)) == 8


def test_the_view_keeps_a_cells_contrast_and_not_the_images():
    level = torch.rand(1, 16, 4, 4, generator=torch.Generator().manual_seed(0))
    level[0, :, 0, 1] = level[0, :, 0, 0] / 4
    (cells,) = CONTRAST.pool([level], (4, 4))
    assert (cells[0, 0] - cells[0, 1]).norm() > 0.5
    torch.testing.assert_close(CONTRAST.pool([3 * level], (4, 4))[0], cells)


def test_the_size_follows_the_originals_unless_it_is_given():
    def side(original, **settings):
        plates = [plate(seed, (original, original)) for seed in range(5)]
        detector = fit(plates, fit_suspects=True, **{"image_size": "auto"} | settings)
        size = detector._model.extractor.preprocessing.size
        assert (f"image_size is {size}," in " ".join(detector.record.choices)) != ("image_size" in settings)
        return size

    assert [side(100), side(330), side(900), side(900, image_size=64)] == [256, 320, 384, 64]
    accurate = {"preset": "accurate", "backbone": Config().backbone, "turns": "none"}
    assert [side(100, **accurate), side(900, **accurate)] == [320, 384]
