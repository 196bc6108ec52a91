"""Scoring images."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from dlmsvdd.errors import DataError
from dlmsvdd.results import Result
from service.api.deps import Service
from service.api.limits import MAX_FILES, MAX_SCORE_BODY
from service.api.schemas import Rates, ScoreOptions, ScoreReply

router = APIRouter(prefix="/v1/models", tags=["score"], max_body_size=MAX_SCORE_BODY)

RAW_IMAGE_NAME = "image"
# Uploads wait on disk and are read this many at a time, which also lets small requests pass a large one.
FILES_PER_CALL = 16

_HOW = "send one image as the body (curl --data-binary @a.png), or several as multipart (curl -F files=@a.png)"
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["files"], "properties": {"files": {"type": "array", "items": _BINARY}}}
_BODIES = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _BINARY}}


@router.post("/{ref}/score", openapi_extra={"requestBody": {"required": True, "content": _BODIES}})
async def score(service: Service, ref: str, request: Request, options: Annotated[ScoreOptions, Query()]) -> ScoreReply:
    """Score one raw image or multipart `files`. `ref` is `name`, `name@3` or `name@alias`.

    Results keep the order of the files. One that cannot be read has `error` set, and the others are still scored.
    """
    version = await run_in_threadpool(service.store.registry.resolve, ref)
    results: list[Result] = []
    if _is_form(request):
        async with request.form(max_files=MAX_FILES, max_fields=16) as form:
            files = _files(form.multi_items())
            for start in range(0, len(files), FILES_PER_CALL):
                batch = files[start : start + FILES_PER_CALL]
                names = [file.filename or RAW_IMAGE_NAME for file in batch]
                results += await service.scorer.score(version, [await file.read() for file in batch], names, options)
    elif body := await request.body():
        results = await service.scorer.score(version, [body], [RAW_IMAGE_NAME], options)
    else:
        raise DataError(f"the body is empty: {_HOW}")
    for result in results:
        service.metrics.images.labels(result.verdict or "error").inc()
    return ScoreReply(model=version.model, version=version.version, results=results)


@router.post(
    "/{ref}/heatmap",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}},
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": _BINARY}}}},
)
async def heatmap(service: Service, ref: str, request: Request, rates: Annotated[Rates, Query()]) -> Response:
    """One raw image under its heat map and regions, as a PNG of the upright original's size."""
    version = await run_in_threadpool(service.store.registry.resolve, ref)
    if _is_form(request) or not (body := await request.body()):
        raise DataError("send one image as the body (curl --data-binary @a.png)")
    result, picture = await service.scorer.draw(version, body, rates)
    service.metrics.images.labels(result.verdict).inc()
    headers = {"Dlmsvdd-Version": version.version, "Dlmsvdd-Score": result.score, "Dlmsvdd-Verdict": result.verdict}
    return Response(picture, media_type="image/png", headers={name: str(value) for name, value in headers.items()})


def _is_form(request: Request) -> bool:
    """Any other type is a raw image: curl labels one as a URL-encoded form unless told otherwise."""
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


def _files(fields: list[tuple[str, UploadFile | str]]) -> list[UploadFile]:
    files = []
    for name, value in fields:
        if name != "files":
            raise DataError(f"unknown form field {name!r}: images go in `files`")
        if isinstance(value, str):
            raise DataError(f"`files` holds text and not a file: {_HOW}")
        files.append(value)
    if not files:
        raise DataError(f"the form has no `files`: {_HOW}")
    return files
