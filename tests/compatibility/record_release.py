"""Record what a release stores and answers, as the archive that the compatibility tests open.

Run it once for each release, with that release first on the path. docs/development.md has the commands.
The backbones are tiny and random, so the archive is small and nothing is downloaded.
"""

import argparse
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import safetensors.torch
import timm
import torch
import transformers
from PIL import Image
from scipy import ndimage
from surface import surface

from dlmsvdd import Detector, LpSVDD, LpSVDDClassifier
from tests.parts import defect, plate, spotted, write
from tests.service.harness import ADMIN_KEY, Server, wait_for

SIZE = 96, 96
TINY = {"backbone": "test_resnet", "weights": "weights.safetensors", "image_size": 96, "views.patch.bank_size": 40}
TUNED = {"epochs": 1, "training.learning_rate": 1e-3}
TRANSFORMER = {"hidden_size": 16, "num_hidden_layers": 4, "num_attention_heads": 2, "initializer_range": 0.2}


def write_inputs():
    """Training sets in the working folder, and images to score in `release/images`."""
    rows = ["path,label,mask,variant"]
    for seed in range(30):
        write(Path(f"good/{seed}.png"), plate(seed).T if seed % 2 else plate(seed))
        write(Path(f"deep/{seed}.png"), plate(seed).astype(np.uint16) * 16)
        rows.append(f"good/{seed}.png,good,,{'turned' if seed % 2 else 'usual'}")
    Path("variants.csv").write_text("\n".join(rows))
    for seed in range(100, 112):
        picture, mask = defect(seed, side=20, shade=255 * (seed % 2))
        write(Path(f"bad/{seed}.png"), picture), write(Path(f"masks/{seed}.png"), mask)
        rows.append(f"bad/{seed}.png,{'spot' if seed % 2 else 'hole'},masks/{seed}.png,")
    Path("kinds.csv").write_text("\n".join(rows))
    write(Path("ignore.png"), spotted(np.zeros((48, 48), np.uint8), 0, 0, 14))

    speckled = plate(906, (384, 384))
    speckled[8::48, 8::48] = speckled[9::48, 8::48] = 255
    images = {
        "good": plate(900),
        "turned": plate(901).T,
        "spot": defect(902, side=20)[0],
        "hole": defect(903, side=20, shade=0)[0],
        "two_spots": spotted(spotted(plate(907), 4, 70, 14), 70, 4, 14, 0),
        "wide_defect": defect(904, (120, 210), 80)[0],
        "strip": plate(905, (400, 20)),
        "speckled": speckled,
        "noise": np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8),
        "dim": (plate(908) * 0.68).astype(np.uint8),
        "blurred": ndimage.gaussian_filter(plate(909), 2.5),
        "larger": plate(910, (128, 128)),
        "deep": defect(911, side=40)[0].astype(np.uint16) * 16,
    }
    floats = {"counts": plate(912) * 0.04, "deep_counts": plate(913) * 2.6, "glare": plate(914) / 255}
    floats["glare"][40, 40] = 1e4
    for name, pixels in images.items():
        write(Path(f"release/images/{name}.png"), pixels)
    for name, pixels in floats.items():
        Image.fromarray(pixels.astype(np.float32)).save(f"release/images/{name}.tif")


def coarse(module):
    """Weights of few distinct values, which compress well."""
    for weight in module.requires_grad_(False).parameters():
        if weight.ndim > 1:
            weight.copy_(weight.sign() * weight.std())
    return module


def record_model(name, data, **settings):
    rising = itertools.count(0.5, 0.01)  # so that the trained epoch is always the one that is kept
    with patch("dlmsvdd.training.finetune.problems.auroc", lambda *_: next(rising)):
        Detector(settings).fit(data).save(f"release/models/{name}")
    detector = Detector.load(f"release/models/{name}")
    files = sorted(Path("release/images").iterdir())
    maps = any(each.view == "patch" for each in detector.record.boundaries)
    results = detector.score(files, names=[file.name for file in files], heatmaps=maps, why=2)
    expected = {
        "config": detector.config.model_dump(mode="json"),
        "record": detector.record.model_dump(mode="json"),
        "results": [result.model_dump(mode="json") for result in results],
        "threshold_at_20_percent": detector.with_rates(false_alarm_rate=0.2, review_rate=None).threshold,
    }
    Path(f"release/models/{name}.json").write_text(json.dumps(expected))


def record_timm_models():
    torch.manual_seed(0)
    safetensors.torch.save_file(
        coarse(timm.create_model("test_resnet", zero_init_last=False)).state_dict(), TINY["weights"]
    )
    record_model("good_only", "good", **TINY, review_rate=0.3)
    record_model("defects_and_kinds", "kinds.csv", **TINY, epochs=0, **{"views.image.kernel.backend": "fastfood"})
    record_model(
        "fine_tuned",
        "kinds.csv",
        **TINY,
        **TUNED,
        **{"views.image.weight": 0, "kernel.backend": "rff"} | {"kernel.rank": 64},
    )
    record_masked_model()
    record_model("min_defect_area", "good", **TINY, min_defect_area=900)
    narrow = {"label_free_weight": 0, "gamma": 30}  # its scores level off early, so the label-free floor decides
    record_model("labelled_only", "kinds.csv", **TINY, epochs=0, boundary=narrow)


def record_masked_model():
    """Its backbone has biases, as trained ones do. Otherwise the mask's grey would give it only rounding noise."""
    weights = safetensors.torch.load_file(TINY["weights"])
    safetensors.torch.save_file(
        {k: v + 0.1 if k.endswith("bias") else v for k, v in weights.items()}, "biased.safetensors"
    )
    settings = TINY | {"weights": "biased.safetensors", "image_size": [192, 192]}
    record_model("tiles_and_mask", "deep", **settings, tiles=2, ignore_mask="ignore.png")


def record_transformers_models():
    version = ".".join(transformers.__version__.split(".")[:2])
    families = {
        "accurate": transformers.Dinov2Config(**TRANSFORMER, image_size=70),
        "registers": transformers.Dinov2WithRegistersConfig(**TRANSFORMER, image_size=64, use_swiglu_ffn=True),
        "vit": transformers.ViTConfig(**TRANSFORMER, intermediate_size=32, image_size=64),
    }
    for name, config in families.items():
        torch.manual_seed(0)
        coarse(transformers.AutoModel.from_config(config)).save_pretrained(name)
        settings = {"preset": "accurate", "backbone": name, "image_size": 96, "views.patch.bank_size": 40, **TUNED}
        settings["training.stages"] = 2 if name == "accurate" else "all"
        data = "variants.csv" if name == "registers" else "kinds.csv"
        record_model(f"{name}_transformers_{version}", data, **settings)


def record_estimators():
    rng = np.random.default_rng(0)
    labels = np.arange(120) % 3
    points, queries = rng.normal(size=(120, 4)) + 3 * labels[:, None], 3 * rng.normal(size=(12, 4)) + 3
    cases = []
    for backend in "exact", "nystrom", "rff", "fastfood":
        options = {"backend": backend, "rank": 32, "random_state": 0}
        for estimator, methods in (
            (LpSVDD(**options).fit(points, np.where(labels == 2, -1, 1)), ("score_samples", "decision_function")),
            (LpSVDDClassifier(**options).fit(points, labels), ("predict_proba", "is_known")),
        ):
            answers = {method: getattr(estimator, method)(queries).tolist() for method in (*methods, "predict")}
            cases.append((estimator, queries, answers))
    Path("release/estimators.pickle").write_bytes(pickle.dumps(cases))


def record_home():
    """A home with snapshots of labels, versions, alias moves, a reviewed history, a key and a batch job."""
    settings = {"admin_key": ADMIN_KEY, "backbones": "test_resnet", "file_root": Path.cwd(), "feature_cache_mb": 0}
    with Server(Path("home").absolute(), **settings) as server:
        client, images = server.client, sorted(Path("release/images").glob("*.png"))[:4]
        dataset = client.upload("kinds.csv", name="plates").id
        job = client.wait(client.train("plates", dataset, TINY | {"epochs": 0}, holdout=0.2).id)
        assert job.state == "succeeded", job.error
        client.import_model("plates", "release/models/good_only")
        client.promote("plates", 2), client.promote("plates", 1)
        client.set_retention("plates", keep_images=True, max_days=3650)
        scored = client.score("plates", images, part_id=[f"part {i}" for i in range(4)], metadata={"line": 3})
        history = wait_for(lambda: len(found := list(client.scores("plates"))) == 4 and found)
        client.review("plates", history[0].id, "dent")
        client.relabel(dataset, [next(client.images(dataset)).number], "good")
        batch = client.wait(client.score_dataset("plates", dataset).id)
        key = client.create_key("station", ["score"]).secret
        paths = [
            *(f"/v1/datasets{rest}" for rest in ("", f"/{dataset}", f"/{dataset}/images")),
            f"/v1/datasets/{dataset}/images?snapshot=1",
            *(f"/v1/jobs{rest}" for rest in ("", f"/{job.id}", f"/{job.id}/logs")),
            *(f"/v1/models/plates{rest}" for rest in ("", "/history", "/scores", "/versions/1", "/versions/2")),
            "/v1/models/plates/versions/1/calibration",
        ]
        expected = {
            "answers": {path: server.http.get(path).raise_for_status().json() for path in paths},
            "scored": scored.model_dump(mode="json"),
            "batch": {"id": batch.id, "csv": client.results(batch.id)},
            "key": key,
        }
        Path("release/surface.txt").write_text("\n".join(sorted(surface(server.http.get("/openapi.json").json()))))
    shutil.copytree("home", "release/home")
    Path("release/home.json").write_text(json.dumps(expected))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, nargs="?", help="the .tar.xz to write")
    parser.add_argument(
        "--oldest-transformers", type=Path, help="a folder with the oldest transformers that is allowed"
    )
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)  # transformers 5.0 mixes up the hidden states of passes that run side by side
    if given.archive is None:  # the second process, which has the oldest transformers
        return record_transformers_models()
    archive, oldest = given.archive.absolute(), given.oldest_transformers.absolute()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        record_timm_models()
        record_transformers_models()
        path = os.pathsep.join([str(oldest), os.environ["PYTHONPATH"]])
        subprocess.run([sys.executable, __file__], env=os.environ | {"PYTHONPATH": path}, check=True)
        record_estimators()
        record_home()
        with tarfile.open(archive, "w:xz", preset=9) as file:
            file.add("release", ".")


if __name__ == "__main__":
    main()
