"""The demo's steps. Each goes through the HTTP API, as any other client's would."""

import json
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2

from dlmsvdd.errors import DlmsvddError
from dlmsvdd.progress import Progress
from dlmsvdd.replies import ScoreReply, VersionReply
from dlmsvdd.results import Result
from service.api.server import PortInUseError, Running, serving
from service.demo.cells import Cells
from service.settings import Settings

MODEL = "demo-solar-cells"
CELLS_PER_REQUEST = 20


@contextmanager
def serving_anywhere(settings: Settings) -> Iterator[Running]:
    """Serve on the port that was asked for; if none was and the default is taken, on a free one."""
    with ExitStack() as stack:
        try:
            service = stack.enter_context(serving(settings))
        except PortInUseError:
            if "port" in settings.model_fields_set:
                raise
            service = stack.enter_context(serving(settings.model_copy(update={"port": 0})))
        yield service


def train_on(url: str, cells: Cells, progress: Progress, config: dict[str, Any] | None = None) -> VersionReply:
    """Upload the cells, follow a job that trains on them, and promote the version that it makes."""
    with _client(url) as client:
        progress("uploading", 0, 1)
        labels = ["good"] * len(cells.good) + ["defective"] * len(cells.defective)
        dataset = _json(client.post("/v1/datasets", files=_form(cells.good + cells.defective), data={"labels": labels}))
        progress("uploading", 1, 1)

        job = _json(client.post("/v1/jobs", json={"model": MODEL, "dataset": dataset["id"], "config": config}))
        job_url = f"/v1/jobs/{job['id']}"
        try:
            _follow(client, job_url, progress)
        except KeyboardInterrupt:
            # Otherwise the job would run again, ahead of its own, when the demo is next started.
            with suppress(httpx2.HTTPError):
                client.post(f"{job_url}/cancel")
            raise
        job = _json(client.get(job_url))
        if job["state"] != "succeeded":
            raise DlmsvddError(
                f"the demo's training job ended as {job['state']}: {job['error'] or 'no model was made'}"
            )

        _json(client.put(f"/v1/models/{MODEL}/aliases/production", json={"version": job["version"]}))
        return VersionReply.model_validate(_json(client.get(f"/v1/models/{MODEL}/versions/{job['version']}")))


def score_cells(url: str, version: VersionReply, cells: Cells, progress: Progress) -> list[Result]:
    """Results for the good cells, then for the defective ones."""
    paths = cells.good + cells.defective
    results: list[Result] = []
    with _client(url) as client:
        progress("scoring held-out cells", 0, len(paths))
        for start in range(0, len(paths), CELLS_PER_REQUEST):
            form = _form(paths[start : start + CELLS_PER_REQUEST])
            reply = _json(client.post(f"/v1/models/{MODEL}@{version.version}/score", files=form))
            results += ScoreReply.model_validate(reply).results
            progress("scoring held-out cells", len(results), len(paths))
    for result in results:
        if result.error is not None:
            raise DlmsvddError(f"the demo's image {result.file} could not be scored: {result.error}")
    return results


def describe(url: str, version: VersionReply, cells: Cells, results: list[Result]) -> str:
    from sklearn.metrics import roc_auc_score

    good, defective = results[: len(cells.good)], results[len(cells.good) :]
    auroc = roc_auc_score([0] * len(good) + [1] * len(defective), [result.score for result in results])
    example, _ = max(zip(cells.defective, defective, strict=True), key=lambda pair: pair[1].score or 0.0)
    lines = [
        f"{MODEL}@{version.version}, on {len(good)} good and {len(defective)} defective cells that it never saw:",
        f"  AUROC          {auroc:.3f}",
        f"  False alarms   {_flagged(good)}, against a target of {version.config['false_alarm_rate']:.1%}",
        f"  Defects found  {_flagged(defective)}",
        *(f"  Warning: {warning}" for warning in version.warnings),
        "",
        "Score a defective cell yourself:",
        "  " + shlex.join(["curl", "--data-binary", f"@{example}", f"{url}/v1/models/{MODEL}/score"]),
    ]
    return "\n".join(lines)


def _flagged(results: list[Result]) -> str:
    count = sum(result.verdict == "anomalous" for result in results)
    return f"{count} of {len(results)} ({count / len(results):.1%})"


def _follow(client: httpx2.Client, job_url: str, progress: Progress) -> None:
    with client.sse(f"{job_url}/events") as events:
        for event in events:
            if event.event == "progress":
                step = json.loads(event.data)["progress"]
                progress(step["phase"], step["done"], step["total"])


def _client(url: str) -> httpx2.Client:
    # A proxy named in the environment could not reach this machine's loopback.
    return httpx2.Client(base_url=url, timeout=None, trust_env=False)


def _form(paths: list[Path]) -> list[tuple[str, tuple[str, bytes]]]:
    return [("files", (path.name, path.read_bytes())) for path in paths]


def _json(response: httpx2.Response) -> Any:
    if response.is_error:
        raise DlmsvddError(f"{response.request.method} {response.url.path} failed: {response.json()['detail']}")
    return response.json()
