"""Stations that score on their own: their status, and their results for the history."""

import base64
import logging
import time
from dataclasses import replace

from fastapi import APIRouter, Response

from dlmsvdd.client.reports import SentResults, StationReport
from dlmsvdd.errors import DataError
from dlmsvdd.replies import PageReply, PartResult, StationReply
from dlmsvdd.service.api.auth import ADMIN, SCORE, STATION, TRAIN
from dlmsvdd.service.api.deps import DEFAULT_PAGE, Limit, Offset, Service
from dlmsvdd.service.api.pictures import PICTURE, Size, stored_picture
from dlmsvdd.service.api.request_limits import MAX_JSON_BODY, MAX_RESULTS_BODY
from dlmsvdd.service.serving.recorder import new_score
from dlmsvdd.workers.store.errors import NotFoundError

log = logging.getLogger(__name__)

router = APIRouter(prefix="/v1/stations", tags=["stations"], max_body_size=MAX_RESULTS_BODY)


@router.get("", dependencies=[SCORE, TRAIN])
def list_stations(service: Service, limit: Limit = DEFAULT_PAGE, offset: Offset = 0) -> PageReply[StationReply]:
    """List the stations, each as it last reported."""
    return service.store.stations.page(limit, offset)


@router.put("", dependencies=[STATION], status_code=204, max_body_size=MAX_JSON_BODY)
def report_station(service: Service, body: StationReport) -> None:
    """Replace the status of the station of this name. `dlmsvdd watch` does so every second."""
    service.store.stations.report(body, _decoded(body.picture))


@router.post("/results", dependencies=[STATION], status_code=204)
def add_station_results(service: Service, body: SentResults) -> None:
    """Store results in their models' histories. One whose `id` is known, or whose model is not, is left out."""
    service.store.space.check_fits_results()  # a station keeps what is refused
    history, rows, kept, has_room = service.store.history, [], {}, service.store.space.fits_images()
    for model in {sent.model for sent in body.results}:
        try:
            kept[model] = history.retention(model)
        except NotFoundError:  # a refusal would hold up all that the station sends later
            log.warning("The station %r sent results of %r, which is no model here", body.station, model)
    for sent in (each for each in body.results if each.model in kept and kept[each.model].max_results):
        about = {"station": body.station} | sent.model_dump(include={"id", "passed", "latency_ms", "trigger"})
        scored = new_score(sent.model, sent.version, PartResult.model_validate(dict(sent) | {"metadata": about}))
        image = _decoded(sent.image) if kept[sent.model].keep_images and has_room else None
        when = min(sent.time.timestamp(), time.time())  # a station's clock may be wrong
        rows.append(replace(scored, frame=sent.id, created_at=when, image=history.kept.put(image) if image else None))
    if rows:
        history.add(rows)
    service.recorder.prune_soon(kept)


@router.get("/{id}/picture", dependencies=[TRAIN], **PICTURE)
async def station_picture(service: Service, id: str, size: Size = 1024) -> Response:
    """Get the last frame that a station could read, reduced, as a JPEG."""
    return await stored_picture(service, lambda: service.store.stations.picture(id), size)


@router.delete("/{id}", dependencies=[ADMIN], status_code=204)
def delete_station(service: Service, id: str) -> None:
    """Take a station off the list, until it next reports. Its results stay."""
    service.store.stations.delete(id)


def _decoded(text: str | None) -> bytes | None:
    try:
        return base64.b64decode(text, validate=True) if text else None
    except ValueError:
        raise DataError("an image must be in base64") from None
