"""What the daemon and an agent say to each other: a greeting, then one line of JSON a message.

No call is written out here. The async methods of an interface are its calls, and their annotations
say what may cross.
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

GREETING = b"stablehand-agent "  # what follows it on its line is an `Edition`
MAX_LINE = 4 * 2**20
HEARTBEAT = 5.0
SILENCE = 20.0  # after which either side hangs up

_BYTES = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class Session(Protocol):
    """The calls that are about the connection itself."""

    async def ping(self) -> float:
        """The time on that machine."""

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
    """Two versions with one fingerprint can do everything together."""

    version: str = Field(pattern=r"^[A-Za-z0-9_.+!-]{1,40}$")  # `\w` compiles to 4 MB
    fingerprint: str = Field(max_length=64)

    @classmethod
    @cache
    def ours(cls) -> Self:
        """Of all that a launch relies on: the calls, the names in their values, and the guard."""
        calls = calls_of(Backend).values()
        names = {name for call in calls for hint in call.hints for name in _names_in(hint)}
        terms = json.dumps([sorted(call.name for call in calls), sorted(names), hooks.SCRIPTS])
        fingerprint = hashlib.sha256(terms.encode()).hexdigest()[:12]
        return cls(version=running().number, fingerprint=fingerprint)


@dataclass(frozen=True)
class RemoteCall:
    name: str
    hints: tuple[Any, ...]  # of its parameters, and last of its result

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
    """By the names of its methods."""
    return {
        name: RemoteCall(f"{interface.__name__}.{name}", tuple(get_type_hints(method).values()))
        for name, method in inspect.getmembers(interface, inspect.iscoroutinefunction)
        if not name.startswith("_")
    }


def line_of(message: BaseModel) -> bytes:
    """A file's name need not be UTF-8, which JSON must be."""
    return json.dumps(vars(message), ensure_ascii=False).encode(errors="replace") + b"\n"


def _pack(hints: tuple[Any, ...], values: Sequence[Any]) -> list[Any]:
    """A setting that nobody set is left out, so that its default is the other machine's."""
    return list(_adapter(hints).dump_python(tuple(values), mode="json", exclude_unset=True))


def _unpack(hints: tuple[Any, ...], packed: list[Any], context: object = None) -> Sequence[Any]:
    """Names of another version are passed over, so that its runners can still be wound down."""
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
