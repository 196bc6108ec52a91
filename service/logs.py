"""Logs as text or as JSON, one record a line, with the id of the request that caused each."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from dlmsvdd.service.cli.display import plain

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_EXTRAS = ("job", "method", "path", "status", "seconds", "key")


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "exception": self.formatException(record.exc_info) if record.exc_info else None,
            **{name: getattr(record, name, None) for name in _EXTRAS},
        }
        return json.dumps({name: value for name, value in fields.items() if value is not None})


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        tag = f" [{request_id.get()}]" if request_id.get() else ""
        return plain(f"{self.formatTime(record)} {record.levelname}{tag} {record.message}")


def start_logging(form: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter() if form == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    for name in ("dlmsvdd.workers", "dlmsvdd.service"):
        logging.getLogger(name).setLevel(logging.INFO)
