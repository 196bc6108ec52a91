import tarfile
from pathlib import Path

import pytest

ARCHIVES = sorted(Path(__file__).with_name("releases").iterdir())


@pytest.fixture(scope="session", params=ARCHIVES, ids=lambda archive: f"release {archive.name.partition('.')[0]}")
def release(request, tmp_path_factory):
    """What a release stored and answered, as `record_release.py` wrote it. Tests must not change it."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    return folder
