"""Choosing a threshold: the scores that it rests on, and a version with other rates."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from fastapi import APIRouter
from fastapi.concurrency import run_in_threadpool
from safetensors import safe_open

from dlmsvdd.client.replies import CalibrationReply, VersionReply
from dlmsvdd.service.api.deps import Service
from dlmsvdd.service.api.limits import MAX_JSON_BODY
from dlmsvdd.service.api.routes.models import stored_model, version_reply
from dlmsvdd.service.api.schemas import RatesRequest

if TYPE_CHECKING:
    from dlmsvdd.detector import Detector

router = APIRouter(prefix="/v1/models/{name}/versions/{version}", tags=["models"], max_body_size=MAX_JSON_BODY)


@router.get("/calibration")
def get_calibration(service: Service, name: str, version: int) -> CalibrationReply:
    """At a false-alarm rate r, the threshold is the k-th highest of the n normal scores: k = floor(r (n + 1)), or 1."""
    files = service.store.registry.version(name, version).files
    weights = next(file for file in files if file.endswith(".safetensors"))
    # Read without loading the version, which could push a serving one out of memory.
    with tempfile.TemporaryDirectory(prefix="dlmsvdd-") as folder:
        service.store.blobs.fetch(files[weights], Path(folder, weights), weights)
        with safe_open(Path(folder, weights), framework="numpy") as tensors:
            normal, anomalous = (sorted(tensors.get_tensor(f"scores.{part}").tolist()) for part in ("good", "defects"))
    return CalibrationReply(normal=normal, anomalous=anomalous)


@router.post("/rates", status_code=201)
async def change_rates(service: Service, name: str, version: int, body: RatesRequest) -> VersionReply:
    """Add a version that gives the same scores, with another threshold and review band. It waits to be promoted."""
    base, detector = await service.models.load(await run_in_threadpool(service.store.registry.version, name, version))

    def register(changed: "Detector") -> VersionReply:
        return version_reply(service.store.registry.add(name, stored_model(service, changed), based_on=base))

    return await run_in_threadpool(register, detector.with_rates(**body.model_dump()))
