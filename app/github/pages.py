"""Makes conditional and paged reads, and caches the parsed pages within limits of size and age."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from cachetools import TLRUCache
from pydantic import AliasChoices, Field

from app.clock import Clock
from app.github.auth import AsInstallation
from app.github.budget import HOUR
from app.github.errors import TimedOut, Unavailable
from app.github.payloads import Items, Payload
from app.github.transport import Call, Reply

PAGE_SIZE = 100
_CACHED_ITEMS = 60_000  # This many items take about 25 MB.
# A page is cached for this many seconds after its last use. A run's pages go soon, since nothing
# asks for them once the run has ended. Other pages last as long as a token, since a new token voids
# every ETag.
_RUN_KEPT_FOR, _OTHERS_KEPT_FOR = 300, HOUR
_MOST_ITEMS, _SMALLEST_PAGE = 50_000, 12
_ITEM_KEYS = ("jobs", "repositories", "runner_groups", "runners", "workflow_runs", "workflows")


class Identified(Protocol):
    @property
    def id(self) -> int: ...


T = TypeVar("T")
Item = TypeVar("Item", bound=Identified)


class Listing(Payload, Generic[T]):
    total_count: int | str | None = None
    items: Items[T] = Field(validation_alias=AliasChoices(*_ITEM_KEYS))


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: Sequence[T]
    next_query: Mapping[str, str] | None = None
    total: Any = None
    skipped: int = 0  # This many items could not be read.


def page_of(reply: Reply, listing: type[Listing[Any]], convert: Callable[[Any], T]) -> Page[T]:
    parsed = reply.parse(listing)
    items = tuple(map(convert, filter(None, parsed.items)))
    return Page(items, reply.next_query, parsed.total_count, len(parsed.items) - len(items))


def readable(items: Sequence[T | None]) -> list[T]:
    """Return the readable items. Raise if there are none, so the list does not pass for empty."""
    if items and not any(items):
        raise Unavailable("GitHub's reply was not understood: no item of the list is usable.")
    return [item for item in items if item is not None]


class PageSize:
    """The size halves when a page times out, and doubles for each hour without a timeout."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._halvings, self._timed_out_at = 0, 0.0

    @property
    def value(self) -> int:
        return PAGE_SIZE >> self._halvings_now()

    @contextmanager
    def trying(self) -> Iterator[int]:
        halvings = self._halvings_now()
        try:
            yield PAGE_SIZE >> halvings
        except TimedOut:
            self._halvings = halvings + (PAGE_SIZE >> halvings > _SMALLEST_PAGE)
            self._timed_out_at = self._clock.monotonic()
            raise

    def _halvings_now(self) -> int:
        return max(0, self._halvings - int((self._clock.monotonic() - self._timed_out_at) // HOUR))


class _Cached(NamedTuple):
    etag: str
    page: Page[Any]
    kept_for: float


class Pages:
    def __init__(self, clock: Clock) -> None:
        self._cache = TLRUCache[Hashable, _Cached](
            _CACHED_ITEMS,
            ttu=lambda _, entry, now: now + entry.kept_for,
            timer=clock.monotonic,
            getsizeof=lambda entry: 2 + len(entry.page.items),
        )

    async def one(
        self,
        caller: AsInstallation,
        call: Call,
        parse: Callable[[Reply], Page[T]],
        keep: bool = True,
    ) -> Page[T]:
        """Read one page, from the cache if GitHub says that it has not changed.

        A listing's body holds its total, so an unchanged page cannot hide a new page after it.
        """
        key = (caller.id, call.path, *call.names.values(), *call.query.items())
        cached = self._cache.get(key)
        reply = await caller.send(call, cached.etag if cached else None)
        if reply.status == 304 and cached:
            self._cache[key] = cached
            return cached.page
        page = parse(reply)
        if reply.etag and keep:
            kept_for = _RUN_KEPT_FOR if "id" in call.names else _OTHERS_KEPT_FOR
            self._cache[key] = _Cached(reply.etag, page, kept_for)
        return page

    async def whole(
        self, caller: AsInstallation, call: Call, parse: Callable[[Reply], Page[Item]]
    ) -> list[Item]:
        """Return every readable item of a listing, or raise.

        A list that changes between pages can skip an item. The total shows that no item was
        skipped. If the total is wrong, two equal readings show that instead.
        """
        before = None
        for _ in range(3):
            pages = await self._all(caller, call, parse)
            items = {item.id: item for page in pages for item in page.items}
            skipped = sum(page.skipped for page in pages)
            counted = len(pages) == 1 or all(page.total == len(items) + skipped for page in pages)
            if counted or items.keys() == before:
                return readable([*items.values(), *[None] * skipped])
            before = items.keys()
        raise Unavailable("GitHub's list kept changing while it was being read.")

    async def _all(
        self, caller: AsInstallation, call: Call, parse: Callable[[Reply], Page[T]]
    ) -> list[Page[T]]:
        pages: list[Page[T]] = []
        size = int(call.query.get("per_page", PAGE_SIZE))
        query: Mapping[str, str | int] | None = {**call.query, "per_page": size}
        while query is not None:
            if len(pages) * size >= _MOST_ITEMS:
                raise Unavailable("GitHub's list has no end.")
            pages.append(await self.one(caller, replace(call, query=query), parse))
            query = pages[-1].next_query
        return pages
