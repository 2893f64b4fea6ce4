"""Log lines, for people or as JSON."""

import json
import logging
from datetime import UTC, datetime

from proxy.telemetry.requests import current_request

_SHORT_NAMES = {"request_id": "request", "response_id": "response", "key_name": "key"}


def quoted_if_needed(name: str) -> str:
    """A client may send any name, and it must not start a log line or a field of its own."""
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
    """aiohttp's exceptions quote malformed requests, keys included."""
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
    # We print none of this, and looking it up for each line is slow.
    logging.logThreads = logging.logProcesses = logging.logMultiprocessing = False
    logging.getLogger("toolmend").setLevel(level)
