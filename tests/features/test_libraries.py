"""A saved model outlives the releases of timm and transformers that it was trained with."""

import subprocess
import sys

import pytest
import safetensors.torch
import torch

from dlmsvdd import Detector, ModelError
from dlmsvdd.features.loading import fetch_backbone
from dlmsvdd.model.io.folder import read_folder, write_folder
from tests.parts import defect, fit, plate, scores

PICTURE = defect(900)[0]
SMALL = {"hidden_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2, "patch_size": 16, "image_size": 64}


def save_random(architecture, folder, **options):
    import transformers

    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(architecture, **options)).eval()
    for weight in model.parameters():  # so that no layer is the identity
        weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("architecture", ["dinov2", "dinov2_with_registers"])
def test_our_dinov2_computes_what_transformers_does(architecture, gated, tmp_path):
    theirs = save_random(architecture, tmp_path, **SMALL, use_swiglu_ffn=gated)
    ours = fetch_backbone(str(tmp_path), None, torch.device("cpu")).network
    for size in (64, 64), (32, 112), (48, 48):
        pixels = torch.randn(2, 3, *size)
        torch.testing.assert_close(ours({0: pixels})[3], theirs(pixels).last_hidden_state, rtol=1e-4, atol=1e-4)


def test_a_dinov2_model_opens_without_transformers(tmp_path):
    save_random("dinov2", tmp_path / "backbone", **SMALL)
    trained = fit([plate(seed) for seed in range(10)], backbone=tmp_path / "backbone").save(tmp_path / "model")
    script = "import sys, dlmsvdd; sys.modules['transformers'] = None; print(dlmsvdd.Detector.load('model').threshold)"
    assert float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)) == trained.threshold


def test_the_image_half_of_an_image_text_model_is_saved_and_loaded(tmp_path):
    text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    save_random("clip", tmp_path / "backbone", vision_config=SMALL | {"intermediate_size": 32}, text_config=text)
    trained = fit([plate(seed) for seed in range(10)], backbone=tmp_path / "backbone").save(tmp_path / "model")
    assert Detector.load(tmp_path / "model").score(PICTURE) == trained.score(PICTURE)


def rewrite_weights(source, target, change):
    manifest, content = read_folder(source)
    weights = dict(
        change(*each) if each[0].startswith("backbone.") else each for each in safetensors.torch.load(content).items()
    )
    write_folder(target, manifest, safetensors.torch.save(weights))
    return target


def test_weights_load_when_timm_has_renamed_its_layers(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("DLMSVDD_RUNTIME", "torch")  # graphs do not use timm
    renamed = rewrite_weights(saved, tmp_path, lambda name, weight: (name.replace("conv", "filter"), weight))
    assert scores(Detector.load(renamed), PICTURE) == scores(Detector.load(saved), PICTURE)


@pytest.mark.parametrize(("runtime", "culprit"), [("torch", "this release of timm"), ("auto", "this CPU")])
def test_a_network_that_no_longer_computes_the_same_features_is_refused(saved, tmp_path, monkeypatch, runtime, culprit):
    def mirrored(name, weight):
        return name, weight.flip(3) if weight.ndim == 4 else weight

    monkeypatch.setenv("DLMSVDD_RUNTIME", runtime)
    with pytest.raises(ModelError, match=f"{culprit} computes other features"):
        Detector.load(rewrite_weights(saved, tmp_path, mirrored))
