"""One line per event, as text or JSON. Strangers' text stays inert, and tokens never appear."""

import json
import logging
import re
import sys
from datetime import UTC, datetime

_TOKENS = re.compile(r"\b(gh[opsur]_|eyJ)[\w.=-]{16,}")


def inert(value: object) -> str:
    """One line, with control characters spelled out so that a terminal does not obey them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        level = record.levelname.lower()
        message = _TOKENS.sub("[hidden]", super().format(record))
        if self._as_json:
            return json.dumps(
                {"time": at, "level": level, "logger": record.name, "message": message}
            )
        return f"{at} {level:<7} {inert(message)}"


def set_up_logging(log_format: str, level: int = logging.INFO) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(as_json=log_format == "json"))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    # A full disk under the log must not fill the terminal with tracebacks instead.
    logging.raiseExceptions = False
