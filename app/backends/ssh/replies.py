"""Checks the values in an agent's replies, because a job may have tampered with the agent."""

import re
from dataclasses import fields, is_dataclass, replace
from enum import Enum
from typing import Any

from app.model.host import PLATFORMS, Platform, Reading
from app.model.instance import Instance, RunnerLogs

MAX_TEXT = 8_000
MAX_LOG = 200_000
MAX_ITEMS = 4_096
MAX_DISKS = 64  # The planner checks every disk for each launch that it considers.
MAX_NUMBER = 2**53  # Sums of such numbers still fit the database.

_SIGNED = ("exit_code", "priority", "created_at")


def vetted(value: Any, name: str = "a value", max_text: int = MAX_TEXT) -> Any:
    """Return the value with long texts cut short.

    Raise ValueError if no honest agent would send it.
    """
    match value:
        case Enum():
            return value
        case str():
            return value[:max_text]
        case int() | float() if not -MAX_NUMBER * (name in _SIGNED) <= value <= MAX_NUMBER:
            raise ValueError(f"{name} is out of range")
        case list() | tuple() | frozenset() | dict() if len(value) > MAX_ITEMS:
            raise ValueError(f"{name} has over {MAX_ITEMS} entries")
        case tuple() if hasattr(value, "_fields"):
            return type(value)(*(vetted(each, name) for each in value))
        case list() | tuple() | frozenset():
            return type(value)(vetted(each, name) for each in value)
        case dict():
            return {vetted(key, name): vetted(each, name) for key, each in value.items()}
    return _vetted_record(value) if is_dataclass(value) else value


def _vetted_record(record: Any) -> Any:
    match record:
        # A platform becomes labels, which attract jobs.
        case Platform() if record not in PLATFORMS:
            raise ValueError("GitHub has no runner for the reported platform")
        case Instance() if not re.fullmatch(r"\w[\w.-]{0,99}", record.name, re.ASCII):
            raise ValueError("a runner's name is not one that we give")
        case Reading() if 0 in (record.cores, record.memory_bytes):
            raise ValueError("the machine has no cores or no memory")
        case Reading() if len(record.disks) > MAX_DISKS:
            raise ValueError(f"jobs write to over {MAX_DISKS} file systems")
    max_text = MAX_LOG if isinstance(record, RunnerLogs) else MAX_TEXT
    names = (field.name for field in fields(record))
    return replace(record, **{n: vetted(getattr(record, n), n, max_text) for n in names})
