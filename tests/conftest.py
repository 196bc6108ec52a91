import os
import sys

import pytest

from dlmsvdd.service.cli.main import main
from tests.parts import fit, plate, write_root
from tests.servers import Postgres


@pytest.fixture(scope="session")
def good_only():
    return fit([plate(seed) for seed in range(40)])


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return write_root(tmp_path_factory.mktemp("plates"))


@pytest.fixture(scope="session")
def labelled(root):
    return fit(root)


@pytest.fixture(scope="session")
def saved(labelled, tmp_path_factory):
    """The folder of `labelled`, which tests must not change."""
    folder = tmp_path_factory.mktemp("saved") / "model"
    labelled.save(folder)
    return folder


@pytest.fixture
def call(monkeypatch, capsys):
    """Runs the command in this process, which spares importing torch, and gives its exit code, stdout and stderr."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["dlmsvdd", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def require():
    """Skips for something missing on this machine, except in CI."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")

    return check


@pytest.fixture(scope="session")
def postgres(require):
    require(Postgres.programs(), "PostgreSQL")
    with Postgres() as server:
        yield server
