"""A runner as JSON, for the database and for the spare copies."""

import json
from typing import Any

from pydantic import TypeAdapter

from app.model.reason import Reason
from app.model.runner import Runner, State, Wanted
from app.model.spec import Kind

_RUNNER = TypeAdapter(Runner)


def dump(runner: Runner) -> str:
    return _RUNNER.dump_json(runner).decode()


def parse(text: str) -> Runner:
    """Raises ValueError, KeyError or TypeError for anything but a runner."""
    fields = json.loads(text, object_hook=with_reasons)
    return _RUNNER.validate_python(fields if "spec" in fields else _from_format_5(fields))


def with_reasons(node: dict[str, Any]) -> Any:
    if node.keys() != {"code", "values"}:
        return node
    values = {k: tuple(v) if isinstance(v, list) else v for k, v in node["values"].items()}
    return Reason(node["code"], values)


def _from_format_5(old: dict[str, Any]) -> dict[str, Any]:
    spec = {field: old[field] for field in ("kind", "target", "labels")}
    spec["format_5_hash"] = None if old["kind"] == Kind.ADOPTED else old["recipe"]
    wanted = Wanted.DRAINED if old["draining"] else Wanted.RUNNING
    if old["leaving"] or old["state"] == State.RETIRING:
        wanted = Wanted.REMOVED
    presence = "absent" if old["state"] == State.UNREGISTERED else None
    return old | {"spec": spec, "wanted": wanted, "presence": presence}
