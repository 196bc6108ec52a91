import pytest

from tests.service.harness import Server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("service") / "home", cached_models=1, max_attempts=2) as server:
        yield server
    assert "Traceback" not in server.log


@pytest.fixture(scope="package")
def dataset(server):
    return server.new_dataset()


@pytest.fixture(scope="package")
def trained(server, dataset):
    """The job that made version 1 of the model `plates`."""
    job = server.finish(server.submit("plates", dataset))
    assert job["state"] == "succeeded", job["error"]
    return job
