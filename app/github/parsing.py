"""GitHub's JSON as typed values. One odd record costs at most itself."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")
_ROUNDS = 4  # a value, the record that needed it, and what held that record
_MOST_ERRORS = 10_000  # describing one takes about a kilobyte


class TooLarge(Exception):
    """The text says what the JSON has too much of."""


def check_size(body: bytes, most_values: int) -> None:
    """Parsed, a value takes many times its bytes. Counting marks is quick, and errs upwards."""
    if len(body) > most_values and sum(map(body.count, (b",", b"[", b"{"))) > most_values:
        raise TooLarge(f"over {most_values:,} values")


def parse(shape: type[T], body: bytes) -> T:
    """Raises ValidationError or TooLarge. Broken characters in text are replaced."""
    try:
        return _validated(shape, body)
    except ValidationError as error:
        if not is_broken_json(error):
            raise
        try:
            repaired = _encoded(_decoded(body))
        except (ValueError, RecursionError):
            raise error from None
    return _validated(shape, repaired)


def _validated(shape: type[T], body: bytes) -> T:
    adapter: TypeAdapter[T] = _adapter(shape)  # type: ignore[arg-type]
    try:
        return adapter.validate_json(body)
    except ValidationError as error:
        if error.error_count() > _MOST_ERRORS:
            raise TooLarge(f"over {_MOST_ERRORS:,} unreadable values") from None
        raise


def parse_leniently(shape: type[T], body: bytes) -> T:
    """An unreadable field takes its default. A list item that cannot do without it becomes None."""
    for _ in range(_ROUNDS):
        try:
            return parse(shape, body)
        except ValidationError as error:
            if is_broken_json(error):
                raise
            document = _decoded(body)
            places = [_deepest(document, each["loc"]) for each in error.errors(include_input=False)]
            if not all(places):
                raise
        for holder, key in filter(None, places):
            if isinstance(holder, list):
                holder[key] = None
            else:
                holder.pop(key, None)
        body = _encoded(document)
    return parse(shape, body)


def is_broken_json(error: ValidationError) -> bool:
    return error.errors(include_input=False)[0]["type"] == "json_invalid"


def _deepest(node: Any, path: Sequence[str | int]) -> tuple[Any, Any] | None:
    """The holder and key of the last value on this path that is there."""
    place = None
    for key in path:
        try:
            child = node[key]
        except (KeyError, IndexError, TypeError):
            break
        if isinstance(node, str) or (child is None and isinstance(node, list)):
            break
        place, node = (node, key), child
    return place


def _decoded(body: bytes) -> Any:
    return json.loads(body.decode(errors="replace"))


def _encoded(document: Any) -> bytes:
    return json.dumps(document, ensure_ascii=False).encode(errors="replace")


@lru_cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
