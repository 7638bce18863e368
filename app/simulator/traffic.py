"""Counts all requests to the simulated API, and logs the latest ones."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

LOG_SIZE = 10_000


@dataclass(frozen=True, slots=True)
class Exchange:
    at: float
    method: str
    path: str  # The path leaves out /api/v3.
    # This is the route in GitHub's OpenAPI description, or None if GitHub has no such path.
    route: str | None
    query: dict[str, str]
    body: Any
    installation_id: int | None
    status: int  # 0 means that the connection was dropped.
    reply: Any = None  # Observers are given the reply, but the log leaves it out.


class Traffic:
    def __init__(self) -> None:
        self.observers: list[Callable[[Exchange], None]] = []
        self.reset()

    def reset(self) -> None:
        self.log: deque[Exchange] = deque(maxlen=LOG_SIZE)
        self.by_status: Counter[int] = Counter()
        self.by_route: Counter[str] = Counter()  # A key looks like "GET /repos/{owner}/{repo}".
        self.by_installation: Counter[int | None] = Counter()
        # This counts the requests that were charged to each installation's quota.
        self.billed: Counter[int] = Counter()
        self.rate_limited = 0

    @property
    def total(self) -> int:
        return self.by_status.total()

    def record(self, exchange: Exchange) -> None:
        self.log.append(replace(exchange, reply=None))
        self.by_status[exchange.status] += 1
        self.by_route[f"{exchange.method} {exchange.route}"] += 1
        self.by_installation[exchange.installation_id] += 1
        for observe in self.observers:
            observe(exchange)
