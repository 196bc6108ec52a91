"""The package as users get it: built from a copy of the working tree, and installed away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.service import harness

CHECKOUT = Path(__file__).parents[2]
LINKED = "service", "workers"
PIP = sys.executable, "-m", "pip", "-q"
OFFLINE = "--no-deps", "--no-build-isolation", "--no-cache-dir"
# An editable install would supply, from the checkout, any subpackage that the installed copy lacks.
HIDE_CHECKOUT = "import sys; sys.meta_path[:] = [each for each in sys.meta_path if 'editable' not in each.__module__]"


def copy_checkout(folder, *, links):
    """Without `links`, each symlink is a text file that holds its target, as git checks it out on Windows."""
    for name in "dlmsvdd", *LINKED:
        left_out = shutil.ignore_patterns("__pycache__", *(LINKED if name == "dlmsvdd" else ()))
        shutil.copytree(CHECKOUT / name, folder / name, ignore=left_out)
    for name in LINKED:
        link = folder / "dlmsvdd" / name
        (link.symlink_to if links else link.write_text)(f"../{name}")
    for name in "pyproject.toml", "README.md", ".gitignore":
        shutil.copy(CHECKOUT / name, folder)
    return folder


def wheel(folder):
    subprocess.run([*PIP, "wheel", *OFFLINE, "-w", folder, copy_checkout(folder / "source", links=False)], check=True)
    return next(folder.glob("*.whl"))


def git(folder):
    source = copy_checkout(folder / "source", links=True)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for step in ["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]:
        subprocess.run(["git", *step], cwd=source, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


def sdist(folder):
    build = [sys.executable, "-c", "from setuptools.build_meta import build_sdist; build_sdist('..')"]
    subprocess.run(build, cwd=copy_checkout(folder / "source", links=True), check=True, capture_output=True)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Gives the folder into which a route has installed the package."""
    sites = {}

    def install(route):
        if route not in sites:
            folder = tmp_path_factory.mktemp(route.__name__)
            command = [*PIP, "install", *OFFLINE, "--no-compile", "--target", folder / "site", route(folder)]
            subprocess.run(command, check=True)
            sites[route] = folder / "site"
        return sites[route]

    return install


def files_under(folder):
    return {file.relative_to(folder) for file in folder.rglob("*") if file.is_file() and file.suffix != ".pyc"}


@pytest.mark.parametrize("route", [wheel, git, sdist])
def test_every_file_is_installed_under_one_top_level_name(installed, route):
    site = installed(route)
    assert {each.name for each in site.iterdir() if each.suffix != ".dist-info"} == {"dlmsvdd", "bin"}
    assert [each.name for each in (site / "bin").iterdir()] == ["dlmsvdd"]
    shipped = {file for file in files_under(CHECKOUT / "dlmsvdd") if file.parts[0] not in LINKED}
    shipped |= {name / file for name in LINKED for file in files_under(CHECKOUT / name)}
    assert files_under(site / "dlmsvdd") == shipped


def test_the_wheel_has_no_top_level_name_but_dlmsvdd(installed):
    with zipfile.ZipFile(next(installed(wheel).parent.glob("*.whl"))) as archive:
        tops = {name.partition("/")[0] for name in archive.namelist()}
    assert {name for name in tops if not name.endswith(".dist-info")} == {"dlmsvdd"}


@pytest.mark.parametrize("route", [wheel, git])
def test_an_installed_copy_trains_scores_and_serves_beside_the_users_modules(
    installed, route, root, tmp_path, monkeypatch
):
    site = installed(route)
    for name in LINKED:
        (tmp_path / f"{name}.py").write_text(f"raise ImportError('the {name}.py of the user was imported')")
    (tmp_path / "sitecustomize.py").write_text(HIDE_CHECKOUT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}{os.pathsep}{site}")

    def output(*command):
        return subprocess.check_output([sys.executable, *command], text=True)

    places = output(
        "-c", "import dlmsvdd.service as s, dlmsvdd.workers as w; print(*s.__path__, *w.__path__, sep='\\n')"
    )
    assert places.splitlines() == [str(site / "dlmsvdd" / name) for name in LINKED]
    command = site / "bin" / "dlmsvdd"
    output(command, "train", root / "train" / "good", "--out", "model", "--preset", "fast", "--set", "image_size=64")
    assert json.loads(output(command, "score", "model", root / "test/spot/600.png", "--json"))["verdict"] == "anomalous"

    marker = site / "dlmsvdd/service/console/only-here.js"  # proves that the installed copy is the one serving
    marker.write_text("export {};")
    monkeypatch.setattr(harness, "COMMAND", [sys.executable, command])
    try:
        with harness.Server(tmp_path / "home") as server:
            assert server.http.get("/console/only-here.js").text == "export {};"
            linked = re.findall(r'(?:src|href)="(console/[^"]+)"', server.http.get("/").text)
            assert "console/app.js" in linked
            for name in *linked, *(f"console/pages/{page.name}" for page in CHECKOUT.glob("service/console/pages/*")):
                assert server.http.get(name).content == (CHECKOUT / "service" / name).read_bytes(), name
            job = server.finish(server.submit("plates", server.new_dataset()))
            assert (job["state"], job["version"]) == ("succeeded", 1), job["error"]
            assert server.client.score("plates", harness.image(99, defect=True)).results[0].verdict == "anomalous"
    finally:
        marker.unlink()
