"""Stored images as JPEGs that a browser can show, whatever their own format and depth."""

import io
from collections.abc import Callable
from typing import Annotated, Any

import anyio
from fastapi import Query, Response
from PIL import Image

from dlmsvdd.images.decode import decode
from dlmsvdd.images.intensity import IntensityScale, value_range
from dlmsvdd.service.api.bodies import BINARY
from dlmsvdd.service.api.deps import Service

JPEG = "image/jpeg"
# For a route's decorator.
PICTURE: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {JPEG: {"schema": BINARY}}}}}
Size = Annotated[int, Query(ge=16, le=4096, description="The longer side in pixels, at most.")]


async def stored_picture(service: Service, read: Callable[[], bytes], size: int) -> Response:
    """Answer with the image that `read` gives, upright and as a JPEG."""
    return await anyio.to_thread.run_sync(lambda: as_jpeg(_upright(read()), size), limiter=service.picture_threads)


def as_jpeg(picture: Image.Image, size: int) -> Response:
    headers = {"X-Original-Size": f"{picture.width}x{picture.height}"}
    picture.thumbnail((size, size))
    picture.save(buffer := io.BytesIO(), "JPEG", quality=90)
    return Response(buffer.getvalue(), media_type=JPEG, headers=headers)


def _upright(content: bytes) -> Image.Image:
    from dlmsvdd.model.overlay import to_picture  # with matplotlib, which the service starts without

    pixels = decode(content)
    return to_picture(pixels, IntensityScale.fit([value_range(pixels)]))
