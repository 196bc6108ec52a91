"""Every error as `application/problem+json` (RFC 9457), with its cause in `detail`."""

import json
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from dlmsvdd.errors import DlmsvddError, ModelError, Option
from dlmsvdd.service.serving.budget import BusyError
from dlmsvdd.service.serving.scoring import AbandonedError
from dlmsvdd.workers.store.errors import ConflictError, DamagedError, NotFoundError, StoreError

MEDIA_TYPE = "application/problem+json"

_STATUS: dict[type[Exception], int] = {
    NotFoundError: 404,
    ConflictError: 409,
    ModelError: 409,
    DamagedError: 409,
    StoreError: 503,
    BusyError: 429,
    AbandonedError: 400,
    DlmsvddError: 422,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    error: str  # the detail again, where Open Inference Protocol clients look for it


OPENAPI_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": description, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, description in {"4XX": "Refused", "5XX": "The service or its storage failed"}.items()
}


def problem(status: int, detail: str, headers: Mapping[str, str] | None = None) -> Response:
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, error=detail)
    headers = {**({"Retry-After": "1"} if status in (429, 503) else {}), **(headers or {})}
    # json.dumps escapes to ASCII, so a detail that quotes malformed text can still be sent.
    return Response(json.dumps(dict(body)), status, headers, MEDIA_TYPE)


def no_route(scope: Mapping[str, Any]) -> str:
    return f"there is no route {scope['method']} {scope['path']}; /docs lists the routes"


def answer_errors_with_problems(app: FastAPI) -> None:
    @app.exception_handler(DlmsvddError)
    async def refused(request: Request, error: DlmsvddError) -> Response:
        status = next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
        return problem(status, error.message(_as_field))

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        if isinstance(error.body, bytes):
            return problem(415, "the body must be JSON, sent with the header 'Content-Type: application/json'")
        return problem(422, "; ".join(_describe(fault) for fault in error.errors()[:10]))

    @app.exception_handler(HTTPException)
    async def unroutable(request: Request, error: HTTPException) -> Response:
        detail = str(error.detail)
        if error.status_code in (404, 405):
            detail = no_route(request.scope)
        return problem(error.status_code, detail, error.headers)

    @app.exception_handler(ClientDisconnect)
    async def abandoned(request: Request, error: ClientDisconnect) -> Response:
        return problem(400, "the client hung up before it had sent the whole body")

    @app.exception_handler(OSError)
    async def out_of_resources(request: Request, error: OSError) -> Response:
        return problem(503, f"the server could not read or write a file: {error.strerror or error}")


def _as_field(option: Option) -> str:
    if option.value is True:
        return f"the field `{option.name}=true`"
    return f"the field `{option.name}`" + (f" {option.value}" if option.value else "")


def _describe(fault: Mapping[str, Any]) -> str:
    if fault["type"] == "json_invalid":
        return f"the body is not valid JSON: {fault['ctx']['error']} at character {fault['loc'][-1]}"
    place, message = ".".join(str(part) for part in fault["loc"][1:]), fault["msg"].removeprefix("Value error, ")
    if not place and fault["type"] == "value_error":
        return str(message)
    return f"{place or fault['loc'][0]}: {message}"
