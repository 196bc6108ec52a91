"""Logs as text or as JSON, one record a line, with the id of the request that caused each."""

import json
import logging
import re
from contextvars import ContextVar
from datetime import UTC, datetime

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_EXTRAS = ("job", "method", "path", "status", "seconds", "key")


def plain(text: str) -> str:
    """Escape control characters, so that a file's name cannot drive the terminal or forge a line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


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
    for name in ("dlmsvdd.workers", "dlmsvdd.service", "dlmsvdd.station"):
        logging.getLogger(name).setLevel(logging.INFO)
