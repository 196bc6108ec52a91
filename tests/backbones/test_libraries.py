"""A saved model outlives the releases of timm and transformers that it was trained with."""

import re
import socketserver
import threading

import pytest
import safetensors.torch
import torch

from dlmsvdd import ConfigError, Detector, ModelError
from dlmsvdd.backbones.loading import fetch_backbone
from dlmsvdd.model.io.folder import read_folder, write_folder
from dlmsvdd.model.io.format2 import networks as format2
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
def test_the_dinov2_of_format_2_computes_what_transformers_does(architecture, gated, tmp_path):
    theirs = save_random(architecture, tmp_path, **SMALL, use_swiglu_ffn=gated)
    spec = {"library": "transformers", "architecture": architecture, "options": theirs.config.to_dict()}
    ours, published = format2.build(spec).eval(), safetensors.torch.load_file(tmp_path / "model.safetensors")
    places = {r"^embeddings": "stages.0.0", r"^encoder.layer.0": "stages.0.1", r"^encoder.layer.1": "stages.1"}
    places |= {r"^encoder.layer.2": "stages.2.0", r"^layernorm": "stages.2.1"}
    for old, new in places.items():
        published = {re.sub(old, new, name): weight for name, weight in published.items()}
    ours.load_state_dict(format2.migrated(published))
    for size in (64, 64), (32, 112), (48, 48):
        pixels = torch.randn(2, 3, *size)
        torch.testing.assert_close(ours({0: pixels})[3], theirs(pixels).last_hidden_state, rtol=1e-4, atol=1e-4)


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


STAGES = {"depths": [1, 1, 1, 1], "hidden_sizes": [8, 8, 16, 16]}
WINDOWS = {"embed_dim": 8, "depths": [1, 1, 2, 1], "num_heads": [1, 1, 1, 1], "image_size": 64, "window_size": 2}
FAMILIES = {
    "swin": WINDOWS | {"image_size": 224, "window_size": 7},
    "swinv2": WINDOWS,
    "dinov3_convnext": STAGES,
    "resnet": STAGES | {"embedding_size": 8},
    "mobilevit": {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8, 8, 8, 8, 8, 8, 16]},
    **{name: SMALL | {"intermediate_size": 32} for name in ("vit_mae", "dinov3_vit")},
    "dinov2_with_registers": SMALL,
}


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_trains_and_gives_the_same_scores_once_saved(family, tmp_path, monkeypatch):
    monkeypatch.setenv("DLMSVDD_RUNTIME", "torch")  # tracing each of these takes a minute
    save_random(family, tmp_path / "backbone", **FAMILIES[family])
    trained = fit(
        [plate(seed) for seed in range(5)],
        backbone=tmp_path / "backbone",
        image_size="auto" if family == "swin" else 64,
    )
    first = trained.score(PICTURE, heatmaps=True)[0]
    trained.score(plate(0, (32, 200)))  # Swin shrinks its windows for a small image
    loaded = Detector.load(trained.save(tmp_path / "model") and tmp_path / "model")
    assert [*scores(trained, PICTURE), *scores(loaded, PICTURE)] == pytest.approx([first.score] * 2, abs=1e-3)
    assert len(first.heatmap.values) == len(first.heatmap.values[0]) == (14 if family == "swin" else 4)


def test_mobilevit_gets_the_pixels_that_its_own_processor_gives(tmp_path):
    import transformers

    theirs = save_random("mobilevit", tmp_path, **FAMILIES["mobilevit"])
    (processor := transformers.MobileViTImageProcessor(do_resize=False, do_center_crop=False)).save_pretrained(tmp_path)
    picture = (
        torch.randint(0, 256, (3, 64, 64), dtype=torch.uint8)
        // torch.tensor([1, 2, 4], dtype=torch.uint8)[:, None, None]
    )
    ours = fetch_backbone(str(tmp_path), None, torch.device("cpu"))
    mean, std = (torch.tensor(each)[:, None, None] for each in (ours.spec.mean, ours.spec.std))
    found = ours.network({0: ((picture / 255 - mean) / std)[None]})[ours.taps.image]
    torch.testing.assert_close(
        found, theirs(**processor(picture, return_tensors="pt")).last_hidden_state, rtol=1e-3, atol=1e-4
    )


def test_a_backbone_that_cannot_work_is_refused_by_name_before_training(tmp_path):
    save_random("bert", tmp_path, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, vocab_size=9)
    phases = []
    with pytest.raises(ConfigError, match=f"{tmp_path.name}.* cannot be loaded"):
        fit([plate(seed) for seed in range(8)], backbone=tmp_path, progress=lambda phase, *_: phases.append(phase))
    assert set(phases) == {"loading the backbone"}


@pytest.mark.parametrize(
    ("backbone", "way"), [("resnet10t.c3_in1k", "`weights`"), ("facebook/dino-vits8", "`backbone`")]
)
def test_an_offline_machine_is_told_how_to_get_weights_after_one_try(backbone, way, tmp_path, monkeypatch):
    from huggingface_hub import constants

    tries = []

    class HangUp(socketserver.BaseRequestHandler):
        def handle(self):
            tries.append(self.request.recv(4))

    with socketserver.TCPServer(("127.0.0.1", 0), HangUp) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        monkeypatch.setattr(constants, "ENDPOINT", f"http://127.0.0.1:{hub.server_address[1]}")
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        with pytest.raises(ConfigError, match=f"not on this machine.*{way}.*copy its"):
            fetch_backbone(backbone, None, torch.device("cpu"))
        hub.shutdown()
    assert tries == [b"HEAD"]
