"""Scoring images."""

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile

from dlmsvdd.errors import DataError
from dlmsvdd.results import Result
from service.api.deps import Service
from service.api.limits import MAX_FILES, MAX_SCORE_BODY
from service.api.schemas import ScoreReply

router = APIRouter(prefix="/v1/models", tags=["score"], max_body_size=MAX_SCORE_BODY)

RAW_IMAGE_NAME = "image"
# Uploads wait on disk and are read this many at a time, which also lets small requests pass a large one.
FILES_PER_CALL = 16

_HOW = "send one image as the body (curl --data-binary @a.png), or several as multipart (curl -F files=@a.png)"
_BINARY = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "required": ["files"], "properties": {"files": {"type": "array", "items": _BINARY}}}
_BODIES = {"multipart/form-data": {"schema": _FORM}, "application/octet-stream": {"schema": _BINARY}}


@router.post("/{ref}/score", openapi_extra={"requestBody": {"required": True, "content": _BODIES}})
async def score(service: Service, ref: str, request: Request) -> ScoreReply:
    """Score one raw image or multipart `files`. `ref` is `name`, `name@3` or `name@alias`.

    Results keep the order of the files. One that cannot be read has `error` set, and the others are still scored.
    """
    version = await run_in_threadpool(service.store.registry.resolve, ref)
    results: list[Result] = []
    # Any other type is a raw image: curl labels one as a URL-encoded form unless told otherwise.
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with request.form(max_files=MAX_FILES, max_fields=16) as form:
            files = _files(form.multi_items())
            for start in range(0, len(files), FILES_PER_CALL):
                batch = files[start : start + FILES_PER_CALL]
                names = [file.filename or RAW_IMAGE_NAME for file in batch]
                results += await service.scorer.score(version, [await file.read() for file in batch], names)
    elif body := await request.body():
        results = await service.scorer.score(version, [body], [RAW_IMAGE_NAME])
    else:
        raise DataError(f"the body is empty: {_HOW}")
    for result in results:
        service.metrics.images.labels(result.verdict or "error").inc()
    return ScoreReply(model=version.model, version=version.version, results=results)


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
