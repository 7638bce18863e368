"""Parses GitHub's JSON into typed values, so that a malformed record spoils no other record."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

T = TypeVar("T")
# Each round can drop one more level: a value, the record that needed it, and that record's holder.
_ROUNDS = 4
_MOST_ERRORS = 10_000  # Describing an error takes about a kilobyte.


class TooLarge(Exception):
    """The text says what the JSON has too much of."""


def check_size(body: bytes, most_values: int) -> None:
    """Raise if the JSON may hold too many values, which take much more memory once parsed.

    Counting punctuation is quick, and can only overestimate.
    """
    if len(body) > most_values and sum(map(body.count, (b",", b"[", b"{"))) > most_values:
        raise TooLarge(f"over {most_values:,} values")


def parse(shape: type[T], body: bytes) -> T:
    """Parse JSON, replacing broken characters. Raise ValidationError or TooLarge on failure."""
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
    """Parse JSON, giving an unreadable field its default.

    A list item becomes None if a field that it requires is unreadable.
    """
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
    """Return the container and the key of the deepest value that exists along `path`."""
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
