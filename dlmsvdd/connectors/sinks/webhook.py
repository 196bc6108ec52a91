"""A POST of each result."""

import os
from collections.abc import Sequence

import httpx2

from dlmsvdd.connectors.addresses import Address
from dlmsvdd.connectors.protocol import Parcel, Sink
from dlmsvdd.errors import ConfigError

TIMEOUT_SECONDS = 10


class Webhook(Sink):
    def __init__(self, address: Address) -> None:
        self.name, self.key = str(address), address.url
        token = os.environ.get("DLMSVDD_WEBHOOK_TOKEN", "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("DLMSVDD_WEBHOOK_TOKEN holds characters that a header cannot")
        try:
            self._url = httpx2.URL(address.host and address.url)
        except httpx2.InvalidURL:
            raise ConfigError(f"the URL of {self.name} holds characters that a URL cannot") from None
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {token}"} if token else {})
        # A proxy named in the environment could not reach this machine's loopback.
        direct = httpx2.HTTPTransport() if address.is_loopback else None
        self._http = httpx2.Client(headers=headers, timeout=TIMEOUT_SECONDS, transport=direct)

    def send(self, parcels: Sequence[Parcel]) -> None:
        for result in (each.result for each in parcels):
            reply = self._http.post(self._url, content=result.model_dump_json(), headers={"Idempotency-Key": result.id})
            if not reply.is_success:
                raise ConnectionError(f"it answered {reply.status_code} {reply.reason_phrase}")

    def close(self) -> None:
        self._http.close()
