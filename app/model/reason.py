"""Why something was decided or happened, as data. `app.status.wording` makes the sentence."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Reason:
    """Values are numbers, text, other reasons, or tuples of these."""

    code: str
    values: Mapping[str, Any]

    def __hash__(self) -> int:
        return hash((self.code, *self.values.values()))

    @property
    def gist(self) -> Hashable:
        """The same for two reasons that differ only in their numbers."""
        return self.code, _gist(tuple(self.values.values()))


def because(code: str, /, **values: Hashable) -> Reason:
    return Reason(code, values)


def _gist(value: Hashable) -> Hashable:
    if isinstance(value, tuple):
        return tuple(map(_gist, value))
    if isinstance(value, Reason):
        return value.gist
    return None if isinstance(value, int | float) else value
