"""Static files of the console and the API reference. They hold no data, and may load nothing from other hosts."""

from importlib.resources import files
from pathlib import Path, PurePosixPath

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from dlmsvdd.service.api.auth import OPEN, SCORE, TRAIN
from dlmsvdd.service.api.deps import Service
from dlmsvdd.workers.store.errors import StoreError

router = APIRouter(include_in_schema=False)

_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_CONSOLE = Path(__file__).parents[2] / "console"
_SWAGGER = "swagger-ui-bundle.js", "swagger-ui.css"
_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"


@router.get("/", dependencies=[OPEN])
async def console(service: Service) -> Response:
    try:
        keyed = await service.key_cache.required()
    except StoreError:  # the page will say so
        keyed = False
    page = (_CONSOLE / "index.html").read_bytes()
    return _answer("index.html", page.replace(b"<body>", b"<body data-keyed>") if keyed else page)


@router.get("/docs", dependencies=[SCORE, TRAIN])
def reference() -> Response:
    return _answer("docs.html", (_CONSOLE / "docs.html").read_bytes(), "; style-src 'self' 'unsafe-inline'")


@router.get("/openapi.json", dependencies=[SCORE, TRAIN])
async def schema(request: Request) -> Response:
    return JSONResponse(request.app.openapi())


@router.get("/console/{name:path}", dependencies=[OPEN])
def console_file(name: str) -> Response:
    if name in _SWAGGER:
        return _answer(name, (files("fastapi_offline") / "static" / name).read_bytes())
    shipped = {file.relative_to(_CONSOLE).as_posix(): file for file in _CONSOLE.rglob("*") if file.suffix in _TYPES}
    if name not in shipped:
        raise HTTPException(404)
    return _answer(name, shipped[name].read_bytes())


def _answer(name: str, content: bytes, more_policy: str = "") -> Response:
    headers = {
        "Content-Security-Policy": _POLICY + more_policy,
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-cache",  # or an upgrade could mix old files with new
    }
    return Response(content, media_type=_TYPES[PurePosixPath(name).suffix], headers=headers)
