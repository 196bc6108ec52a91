"""Raw request bodies, kept on disk when they are large."""

import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO

from fastapi import Request, UploadFile

from dlmsvdd.errors import DataError

IN_MEMORY = 2**20
BINARY = {"type": "string", "format": "binary"}
# For a route's `openapi_extra`.
RAW_BODY = {"requestBody": {"required": True, "content": {"application/octet-stream": {"schema": BINARY}}}}


def is_form(request: Request) -> bool:
    """Whether the body is a multipart form. Other types count as raw: curl calls a file URL-encoded by default."""
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


@asynccontextmanager
async def spooled(request: Request, how: str) -> AsyncIterator[IO[bytes]]:
    """Read a raw body into a temporary file. `how` goes into error messages, and tells the caller what to send."""
    if is_form(request):
        raise DataError(f"the body is a form: {how}")
    with tempfile.SpooledTemporaryFile(IN_MEMORY) as file:
        writer = UploadFile(file)  # type: ignore[arg-type]
        async for chunk in request.stream():
            await writer.write(chunk)
        if not file.tell():
            raise DataError(f"the body is empty: {how}")
        file.seek(0)
        yield file
