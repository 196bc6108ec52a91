import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]
SHIPPED = "dlmsvdd", "workers", "service"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree as it is now, so that no build leaves anything in the checkout."""
    folder = tmp_path_factory.mktemp("source")
    for name in SHIPPED:
        shutil.copytree(CHECKOUT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(CHECKOUT / name, folder)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for step in ["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]:
        subprocess.run(["git", *step], cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_trains_scores_and_reports(source, root, tmp_path, route):
    pip, site, package = [sys.executable, "-m", "pip", "-q"], tmp_path / "site", f"git+{source.as_uri()}"
    if route == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "-w", tmp_path, source], check=True)
        (package,) = tmp_path.glob("*.whl")
    subprocess.run([*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, package], check=True)

    def output(*command):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *command], cwd=tmp_path, env=environment, text=True)

    for name in SHIPPED:
        files = {file.relative_to(source) for file in (source / name).rglob("*.*") if file.is_file()}
        assert {file for file in files if not (site / file).exists()} == set()
    assert output("-c", "import dlmsvdd; print(dlmsvdd.__file__)").startswith(str(site))
    command = site / "bin" / "dlmsvdd"
    output(command, "train", root / "train" / "good", "--out", "model", "--set", "image_size=64")
    assert json.loads(output(command, "score", "model", root / "test/spot/600.png", "--json"))["verdict"] == "anomalous"
