"""Log lines, for people or as JSON."""

import json
import logging
from datetime import UTC, datetime

from proxy.telemetry.requests import current_request

_SHORT_NAMES = {"request_id": "request", "response_id": "response", "key_name": "key"}


def quoted_if_needed(name: str) -> str:
    """Quote a name from traffic if it could be mistaken for a new log line or another field."""
    return name if name.isprintable() and not {" ", '"'}.intersection(name) else json.dumps(name)


def _identity() -> dict[str, str]:
    record = current_request.get(None)
    return {key: value for key, value in record.identity().items() if value} if record else {}


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        first, newline, rest = super().formatMessage(record).partition("\n")
        fields = (
            f"{_SHORT_NAMES.get(key, key)}={quoted_if_needed(v)}" for key, v in _identity().items()
        )
        return " ".join((first, *fields)) + newline + rest


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {"time": time, "level": record.levelname.lower(), "message": record.getMessage()}
        return json.dumps(line | _identity() | getattr(record, "fields", {}))


def _without_traffic(record: logging.LogRecord) -> bool:
    """Log only an exception's type, since aiohttp's messages quote bad requests with their keys."""
    if record.exc_info and record.exc_info[0]:
        record.msg, record.args = f"{record.getMessage()}: {record.exc_info[0].__name__}", ()
        record.exc_info = None
    return True


def configure(
    log_format: str, level: int = logging.INFO, handler: logging.Handler | None = None
) -> None:
    handler = handler or logging.StreamHandler()
    text = _Text("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(_Json() if log_format == "json" else text)
    handler.addFilter(_without_traffic)
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # No format prints the thread or the process, and looking them up for each line is slow.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.getLogger("toolmend").setLevel(level)
