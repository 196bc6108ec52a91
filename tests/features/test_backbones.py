from importlib.util import find_spec

import pytest
import safetensors.torch
import timm
import torch

from dlmsvdd import ConfigError, Detector
from tests.parts import fit, holds, plate, scores, spotted

PLATES = [plate(seed) for seed in range(10)]
SPOTTED = spotted(plate(900), 10, 66, 16)


def check_finds_the_spot_after_loading(detector, folder):
    detector.save(folder)
    good, bad = Detector.load(folder).score([plate(900), SPOTTED])
    assert [good.score, bad.score] == pytest.approx(scores(detector, [plate(900), SPOTTED]), rel=1e-4, abs=1e-3)
    assert good.score < bad.score and holds(bad.regions[0], 10, 66, 16)


@pytest.mark.parametrize("settings", [{"backbone": "facebook/dinov2-small"}, {"backbone": "microsoft/resnet-50"}])
def test_a_transformers_backbone(settings, require, tmp_path):
    require(find_spec("transformers"), "transformers")
    check_finds_the_spot_after_loading(fit(PLATES, image_size=196, **settings), tmp_path / "model")


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_a_timm_architecture_with_a_weights_file(name, tmp_path):
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model(name).state_dict(), tmp_path / "w.safetensors")
    detector = fit(PLATES, backbone=name, weights=tmp_path / "w.safetensors", image_size=224)
    (tmp_path / "w.safetensors").unlink()
    check_finds_the_spot_after_loading(detector, tmp_path / "model")


def test_a_weights_file_gives_the_model_that_the_hub_does_and_a_wrong_one_is_refused(tmp_path):
    state = timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict()
    torch.save(state, tmp_path / "w.pth")
    assert fit(PLATES, weights=tmp_path / "w.pth").threshold == fit(PLATES).threshold
    with pytest.raises(ConfigError, match=r"lacks \d+ tensors of resnet34"):
        fit(PLATES, backbone="resnet34", weights=tmp_path / "w.pth")
