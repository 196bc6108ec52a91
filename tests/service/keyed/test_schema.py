import subprocess
import sys
from pathlib import Path

import pytest

from tests.service.harness import ADMIN_KEY

CONFORMING = "status_code", "content_type", "response_schema", "response_headers"
CHECKS = ",".join(["not_a_server_error", *(f"{each}_conformance" for each in CONFORMING)])


@pytest.mark.parametrize("known", [True, False], ids=["existing names", "any names"])
def test_schemathesis_finds_no_server_error_and_no_departure_from_the_schema(server, root, tmp_path, known):
    dataset = server.client.upload(root).id
    job = server.client.cancel(server.client.train("m", dataset, {"preset": "fast"}).id).id
    if known:  # that run goes on to move and delete the model's aliases
        server.client.set_retention("plates", keep_images=True)
        server.client.score("plates", root / "test/spot/600.png")
    settings = f"""
        [parameters]
        "path.name" = "plates"
        "path.ref" = "plates"
        "path.id" = "{job}"
        "path.number" = 1
        [[operations]]
        include-path-regex = "^/v1/datasets"
        parameters = {{ "path.id" = "{dataset}" }}
    """
    (tmp_path / "schemathesis.toml").write_text(settings if known else "")
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"]
    command += [
        "--header",
        f"Authorization: Bearer {ADMIN_KEY}",
        "--checks",
        CHECKS,
        "--seed",
        "0",
        "--request-timeout",
        "120",
    ]
    command += [
        "--phases",
        "fuzzing" if known else "coverage,fuzzing",
        "--max-examples",
        "15",
        "--suppress-health-check",
        "all",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
