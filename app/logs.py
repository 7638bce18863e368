"""Logs one line for each event, as text or JSON, without control characters or secrets."""

import json
import logging
import os
import re
import sys
from datetime import UTC, datetime
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import cast

MAX_LOG_SIZE, OLD_LOGS = 10 * 10**6, 3

# This matches GitHub's tokens, and the login in a URL.
_SECRETS = re.compile(r"\b(gh[opsur]_|eyJ)[\w.=-]{16,}|(?<=://)[^\s/@:]*:[^\s/]*(?=@)")


def inert(value: object) -> str:
    """Return one line, with control characters spelled out so that no terminal obeys them."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


class _Lines(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        at = datetime.fromtimestamp(record.created, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        level = record.levelname.lower()
        message = _SECRETS.sub("[hidden]", super().format(record))
        if self._as_json:
            return json.dumps(
                {"time": at, "level": level, "logger": record.name, "message": message}
            )
        return f"{at} {level:<7} {inert(message)}"


class LogFile(RotatingFileHandler):
    """Also captures standard output and error, whose file launchd would let grow for ever."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        super().__init__(path, maxBytes=MAX_LOG_SIZE, backupCount=OLD_LOGS, encoding="utf-8")
        # A daemon that fails to start logs no record that would rotate the file.
        if path.stat().st_size >= MAX_LOG_SIZE:
            self.doRollover()
        self._capture()

    def doRollover(self) -> None:
        super().doRollover()
        self._capture()

    def _capture(self) -> None:
        descriptor = cast(TextIOWrapper, self.stream).fileno()
        os.fchmod(descriptor, 0o600)  # The log holds the link that signs a browser in.
        for standard in (1, 2):
            os.dup2(descriptor, standard)


def set_up_logging(
    log_format: str, level: int = logging.INFO, handler: logging.Handler | None = None
) -> None:
    handler = handler or logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines(as_json=log_format == "json"))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    # If the log's disk is full, logging must not fill the terminal with tracebacks.
    logging.raiseExceptions = False
