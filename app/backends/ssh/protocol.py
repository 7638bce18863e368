"""Defines the protocol between daemon and agent: a greeting, then a line of JSON for each message.

No call is written out here. The async methods of an interface are its calls, and their annotations
define the data that is sent.
"""

import hashlib
import inspect
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, is_dataclass
from enum import Enum
from functools import cache
from typing import Any, Protocol, Self, cast, get_args, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

import hooks
from app.scaler.hosts.backend import Backend, HostConfig
from app.version import running

GREETING = b"stablehand-agent "  # An `Edition` follows the greeting on the same line.
MAX_LINE = 4 * 2**20
HEARTBEAT = 5.0
SILENCE = 20.0  # Either side hangs up after this many seconds of silence.

_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Session(Protocol):
    """These calls concern the connection itself."""

    async def ping(self) -> float:
        """Return the time on the agent's machine."""

    async def cancel(self, id: int) -> None:
        """Give up an earlier request."""

    async def open(self, config: HostConfig) -> None:
        """Serve this host's `Backend`, once no other connection does."""

    async def leave(self) -> None:
        """Remove the agent's own state for this host, which has been purged."""


class CallRequest(BaseModel):
    id: int
    call: str
    arguments: list[Any]


class CallReply(BaseModel):
    id: int
    result: Any = None
    error: str | None = None


class Edition(BaseModel, frozen=True):
    """This identifies a build. Two builds with the same fingerprint are fully compatible."""

    # The characters are listed, because `\w` compiles to 4 MB.
    version: str = Field(pattern=r"^[A-Za-z0-9_.+!-]{1,40}$")
    fingerprint: str = Field(max_length=64)

    @classmethod
    @cache
    def ours(cls) -> Self:
        """Return this build's edition.

        Its fingerprint covers all that a launch relies on: the calls, the names in their data, and
        the hooks.
        """
        calls = calls_of(Backend).values()
        names = {name for call in calls for hint in call.hints for name in _names_in(hint)}
        terms = json.dumps([sorted(call.name for call in calls), sorted(names), hooks.SCRIPTS])
        fingerprint = hashlib.sha256(terms.encode()).hexdigest()[:12]
        return cls(version=running().number, fingerprint=fingerprint)


@dataclass(frozen=True)
class RemoteCall:
    name: str
    # These are the types of the parameters, and then the type of the result.
    hints: tuple[Any, ...]

    def pack_arguments(self, arguments: Sequence[Any]) -> list[Any]:
        return _pack(self.hints[:-1], arguments)

    def unpack_arguments(self, packed: list[Any], context: dict[str, Any]) -> Sequence[Any]:
        return _unpack(self.hints[:-1], packed, context)

    def pack_result(self, result: Any) -> Any:
        return _pack(self.hints[-1:], [result])[0]

    def unpack_result(self, packed: Any) -> Any:
        return _unpack(self.hints[-1:], [packed])[0]


@cache
def calls_of(interface: type) -> dict[str, RemoteCall]:
    """Return the calls of an interface, by the names of its methods."""
    return {
        name: RemoteCall(f"{interface.__name__}.{name}", tuple(get_type_hints(method).values()))
        for name, method in inspect.getmembers(interface, inspect.iscoroutinefunction)
        if not name.startswith("_")
    }


def line_of(message: BaseModel) -> bytes:
    """Encode a message as a line of JSON, replacing any part of a file's name that is not UTF-8."""
    return json.dumps(vars(message), ensure_ascii=False).encode(errors="replace") + b"\n"


def _pack(hints: tuple[Any, ...], values: Sequence[Any]) -> list[Any]:
    """Serialize values. Unset settings are left out, so the other machine's defaults apply."""
    return list(_adapter(hints).dump_python(tuple(values), mode="json", exclude_unset=True))


def _unpack(hints: tuple[Any, ...], packed: list[Any], context: object = None) -> Sequence[Any]:
    """Parse values. Unknown fields are ignored, so another version's runners can be wound down."""
    return _adapter(hints).validate_python(packed, extra="ignore", context=context)


@cache
def _adapter(hints: tuple[Any, ...]) -> TypeAdapter[tuple[Any, ...]]:
    return TypeAdapter(cast(Any, tuple)[hints], config=_BYTES)


def _names_in(hint: Any) -> Iterator[str]:
    parts: dict[str, Any] = {}
    if isinstance(hint, type):
        if is_dataclass(hint):
            parts = get_type_hints(hint)
        elif issubclass(hint, BaseModel):
            parts = {name: field.annotation for name, field in hint.model_fields.items()}
        elif issubclass(hint, Enum):
            parts = dict.fromkeys(hint.__members__)
    yield from (f"{hint.__name__}.{name}" for name in parts)
    for inner in (*parts.values(), *get_args(hint)):
        yield from _names_in(inner)
