"""Checks of a request's headers, made before its body is read."""

import ipaddress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.middleware.body_limit import MAX_BODY_SIZE_SCOPE_KEY
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dlmsvdd.service.api.problems import problem


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def foreign_host(headers: Headers) -> str | None:
    """Return the reason to refuse a Host that is not loopback. Without keys, this stops DNS rebinding."""
    host = headers.get("host", "")
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    if "@" in host or not is_loopback(name):
        return f"the Host header {host!r} is refused: without keys this service answers to loopback names only"
    return None


def foreign_origin(headers: Headers) -> str | None:
    origin, host = headers.get("origin"), headers.get("host", "").lower()
    if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
        return f"the Origin header {origin!r} is refused: this service answers its own pages only"
    return None


@dataclass(frozen=True)
class StateBodyLimit:
    """Replaces Starlette's plain-text 413, which no exception handler sees, with a problem that gives the limit."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal replaced
            if message["type"] == "http.response.start" and message["status"] == 413:
                replaced = True
                limit = scope[MAX_BODY_SIZE_SCOPE_KEY]
                await problem(413, f"the body is over this route's limit of {limit:,} bytes")(scope, receive, send)
            elif not replaced:
                await send(message)

        await self.app(scope, receive, send_or_replace)
