"""A service with keys, on PostgreSQL, which holds the model `plates`."""

import pytest

from tests.service.harness import ADMIN_KEY, Server


@pytest.fixture(scope="module")
def server(tmp_path_factory, postgres, saved):
    folder = tmp_path_factory.mktemp("keyed")
    settings = {
        "admin_key": ADMIN_KEY,
        "max_pending": 4,
        "upload_idle_seconds": 5,
        "file_root": folder / "files",
        "backbones": "resnet18.*",
    }
    with Server(folder / "home", database_url=postgres.new_database(), **settings) as server:
        server.client.import_model("plates", saved)
        yield server
    assert "Traceback" not in server.log
