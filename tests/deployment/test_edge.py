"""dlmsvdd-edge, installed with nothing else in a new environment, beside the whole product."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
import venv

import pytest

from dlmsvdd import Detector
from dlmsvdd.config import PRESETS
from tests.compatibility.recorded import differences
from tests.deployment.test_install import CHECKOUT, copy_checkout
from tests.parts import COMMAND, fit

ALONE = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}


@pytest.fixture(scope="module")
def edge(tmp_path_factory):
    """Runs a program of the new environment."""
    folder = tmp_path_factory.mktemp("edge")
    source = copy_checkout(folder / "source", links=False)
    shutil.copytree(CHECKOUT / "packaging", source / "packaging", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    venv.create(folder / "venv", symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv/bin/python", "install", "-q", "--no-compile"]
    subprocess.run([*pip, source / "packaging/edge"], check=True, env=ALONE)

    def run(program, *arguments):
        command = [folder / "venv/bin" / program, *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=ALONE)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    run.folder = folder / "venv"
    return run


def test_it_is_small_and_has_no_torch(edge):
    assert sum(file.stat().st_size for file in edge.folder.rglob("*") if file.is_file()) < 500e6
    assert not list(edge.folder.glob("lib/*/site-packages/torch*"))
    assert edge("dlmsvdd", "--version").stdout.startswith("dlmsvdd 0.") and "score" in edge("dlmsvdd", "--help").stdout


def test_it_asks_for_the_whole_products_versions():
    whole, own = (tomllib.loads((CHECKOUT / at / "pyproject.toml").read_text()) for at in (".", "packaging/edge"))
    assert set(own["project"]["dependencies"]) <= set(whole["project"]["dependencies"])
    assert own["project"]["optional-dependencies"].items() <= whole["project"]["optional-dependencies"].items()
    assert own["project"]["version"] == whole["project"]["version"]


def check_results(edge, folder, images, tmp_path, maps=True):
    files, options = sorted(images.rglob("*.png"))[-8:], ["--heatmaps", tmp_path / "maps"] if maps else []
    done = edge("dlmsvdd", "score", folder, *files, "--json", "--why", 2, *options)
    expected = [each.model_dump(mode="json") for each in Detector.load(folder).score(files, heatmaps=maps, why=2)]
    assert list(differences(expected, [json.loads(line) for line in done.stdout.splitlines()])) == []
    assert done.returncode == 0
    if maps:
        assert any(each["regions"] for each in expected) and len(list((tmp_path / "maps").rglob("*.png"))) == len(files)


def test_it_gives_the_whole_result_in_float32(edge, saved, root, tmp_path):
    check_results(edge, saved, root / "test", tmp_path)


@pytest.mark.parametrize("preset", PRESETS)
def test_it_gives_the_whole_result_for_each_preset(edge, preset, root, tmp_path):
    whole_images = {"views.patch.weight": 0, "epochs": 1} if preset == "paper" else {}
    record = fit(root, preset=preset, **whole_images).save(tmp_path / "model").record
    assert preset != "edge" or "in int8" in " ".join(record.choices)
    check_results(edge, tmp_path / "model", root / "test", tmp_path, maps=not whole_images)


def test_a_released_model_is_converted_by_one_command(edge, call, release, root, tmp_path):
    old = release / "models" / "good_only"
    refused = edge("dlmsvdd", "score", old, root / "test")
    assert refused.returncode == 2 and "`dlmsvdd convert`" in refused.stderr
    assert call("convert", old, "--out", tmp_path / "model")[0] == 0
    check_results(edge, tmp_path / "model", root / "test", tmp_path)


def test_it_watches_a_folder_and_names_a_missing_extra(edge, saved, root, tmp_path):
    done = edge("dlmsvdd", "watch", saved, root / "test", "--once", "--to", tmp_path.as_uri())
    verdicts = {each["file"]: each["verdict"] for each in map(json.loads, done.stdout.splitlines())}
    assert verdicts == {each.file: each.verdict for each in Detector.load(saved).score(root / "test")}
    assert len(list(tmp_path.glob("*/*.png"))) == len(verdicts)
    assert "install dlmsvdd-edge[modbus]" in edge("dlmsvdd", "watch", saved, root, "--to", "modbus://").stderr


def test_all_else_names_the_whole_product(edge, saved, root, tmp_path):
    for command in (
        ["train", root, "--out", tmp_path / "model"],
        ["evaluate", saved, root],
        ["export", saved, "--out", tmp_path / "model.onnx"],
        ["score", saved, root, "--device", "cuda"],
        ["serve"],
    ):
        done = edge("dlmsvdd", *command)
        assert done.returncode == 2 and "needs the whole product, dlmsvdd" in done.stderr, command
    script = "try:\n from dlmsvdd import LpSVDD\nexcept ImportError as error:\n print(error)"
    assert "LpSVDD needs the whole product" in edge("python", "-c", script).stdout


def test_the_whole_product_imports_no_torch_to_score_on_a_cpu(saved, root):
    for command in ["--help"], ["score", saved, root / "test/spot", "--device", "cpu"]:
        done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *command], capture_output=True)
        modules = {line.rpartition(b"|")[2].strip() for line in done.stderr.splitlines()}
        assert done.returncode == 0 and b"typer" in modules and not {b"torch", b"onnx", b"sklearn"} & modules
