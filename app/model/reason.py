"""Why something was decided or happened, as data. `app.status.wording` makes the sentence."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Reason:
    """The values are numbers, text, other reasons, or tuples of these.

    A code that steers any logic is a member of an enum. The other codes only name a sentence.
    """

    code: str
    values: Mapping[str, Any]

    def __hash__(self) -> int:
        return hash((self.code, *self.values.values()))

    @cached_property
    def gist(self) -> Hashable:
        """Two reasons that differ only in their numbers have the same gist."""
        return self.code, _gist(tuple(self.values.values()))

    def leaves(self) -> Iterator["Reason"]:
        """Yield the simple reasons that this reason's `parts` are made of, or else this reason."""
        if "parts" not in self.values:
            yield self
        for part in self.values.get("parts", ()):
            yield from part.leaves()


def because(code: str, /, **values: Hashable) -> Reason:
    return Reason(code, values)


def _gist(value: Hashable) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_gist, value))
    if isinstance(value, Reason):
        return value.gist
    return None if isinstance(value, int | float) else value
