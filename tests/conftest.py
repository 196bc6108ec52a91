import os

import pytest

from tests.parts import fit, plate, write_root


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
def require():
    """Skips for something missing on this machine, except in CI."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")

    return check
