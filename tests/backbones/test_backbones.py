from importlib.util import find_spec

import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F

from dlmsvdd import Config, ConfigError, Detector
from dlmsvdd.backbones.loading import fetch_backbone
from dlmsvdd.backbones.views import CONTRAST, SECOND
from dlmsvdd.model.io.saved import in_torch
from tests.parts import fit, holds, plate, scores, spotted

PLATES = [plate(seed) for seed in range(10)]
UNCHECKED = {"fit_suspects": True}  # which spares half of the fits
SPOTTED = spotted(plate(900), 10, 66, 16)


def check_finds_the_spot_after_loading(detector, folder):
    detector.save(folder)
    good, bad = Detector.load(folder).score([plate(900), SPOTTED])
    assert [good.score, bad.score] == pytest.approx(scores(detector, [plate(900), SPOTTED]), rel=1e-4, abs=1e-3)
    assert good.score < bad.score and holds(bad.regions[0], 10, 66, 16)


def test_a_transformers_backbone(require, tmp_path):
    require(find_spec("transformers"), "transformers")
    check_finds_the_spot_after_loading(
        fit(PLATES, image_size=196, backbone="microsoft/resnet-50", **UNCHECKED), tmp_path / "model"
    )


def test_accurate_reads_both_of_its_networks_as_each_would_be_read_alone(require, tmp_path):
    require(find_spec("transformers"), "transformers")
    detector = fit(PLATES, image_size=192, preset="accurate", **UNCHECKED)
    check_finds_the_spot_after_loading(detector, tmp_path / "model")
    assert {"surface", "second"} <= {head.scorer for head in detector._trained.scoring.heads}

    pixels, paired = torch.randn(1, 3, 64, 96), in_torch(detector._trained).extractor.backbone
    smaller = F.interpolate(pixels, (56, 84), mode="bicubic", antialias=True)
    for name, view, seen in ("resnet18.tv_in1k", CONTRAST, pixels), ("facebook/dinov2-small", SECOND, smaller):
        alone = fetch_backbone(name, None, torch.device("cpu")).frozen(seen, {CONTRAST})[CONTRAST]
        torch.testing.assert_close(paired.frozen(pixels, {view})[view], alone, rtol=0, atol=1e-4)


def test_a_backbone_that_is_named_replaces_both_networks_of_accurate():
    assert Config.parse({"preset": "accurate", "backbone": "facebook/dinov2-base"}).second_backbone is None
    with pytest.raises(ConfigError, match="second_backbone: only a timm CNN"):
        fit(PLATES, second_backbone="microsoft/resnet-50")


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "vit_tiny_patch16_224", "swin_tiny_patch4_window7_224"])
def test_a_timm_architecture_with_a_weights_file(name, tmp_path):
    torch.manual_seed(0)
    safetensors.torch.save_file(timm.create_model(name).state_dict(), tmp_path / "w.safetensors")
    detector = fit(PLATES, backbone=name, weights=tmp_path / "w.safetensors", image_size=224, **UNCHECKED)
    (tmp_path / "w.safetensors").unlink()
    check_finds_the_spot_after_loading(detector, tmp_path / "model")


def test_a_weights_file_gives_the_model_that_the_hub_does_and_a_wrong_one_is_refused(tmp_path):
    state = timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict()
    torch.save(state, tmp_path / "w.pth")
    assert fit(PLATES, weights=tmp_path / "w.pth").threshold == fit(PLATES).threshold
    with pytest.raises(ConfigError, match=r"lacks \d+ tensors of resnet34"):
        fit(PLATES, backbone="resnet34", weights=tmp_path / "w.pth")
