"""Converts a runner to and from the JSON that the database and the spare copies hold."""

import json
from typing import Any

from pydantic import TypeAdapter

from app.model.reason import Reason
from app.model.runner import Runner
from app.settings import Settings
from app.store import format_5

_RUNNER = TypeAdapter(Runner)


def dump(runner: Runner) -> str:
    return _RUNNER.dump_json(runner).decode()


def parse(text: str, settings: Settings) -> Runner:
    """Return the runner in `text`, or raise ValueError, KeyError or TypeError if it holds none."""
    record = json.loads(text, object_hook=with_reasons)
    if "spec" not in record:
        record = format_5.migrate(record, settings)
    return _RUNNER.validate_python(record)


def with_reasons(node: dict[str, Any]) -> Any:
    """Return a `Reason` for a JSON object that has a reason's fields. This is an `object_hook`."""
    if node.keys() != {"code", "values"}:
        return node
    values = {k: tuple(v) if isinstance(v, list) else v for k, v in node["values"].items()}
    return Reason(node["code"], values)
