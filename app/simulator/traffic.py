"""What clients asked of the API: totals of everything, and a log of the latest requests."""

from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

LOG_SIZE = 10_000


@dataclass(frozen=True, slots=True)
class Exchange:
    at: float
    method: str
    path: str  # without /api/v3
    route: str | None  # as the OpenAPI description names it; None if GitHub has no such path
    query: dict[str, str]
    body: Any
    installation_id: int | None
    status: int  # 0: the connection was dropped
    reply: Any = None  # given to observers, and left out of the log


class Traffic:
    def __init__(self) -> None:
        self.observers: list[Callable[[Exchange], None]] = []
        self.reset()

    def reset(self) -> None:
        self.log: deque[Exchange] = deque(maxlen=LOG_SIZE)
        self.by_status: Counter[int] = Counter()
        self.by_route: Counter[str] = Counter()  # "GET /repos/{owner}/{repo}/actions/runs"
        self.by_installation: Counter[int | None] = Counter()
        self.billed: Counter[int] = Counter()  # by installation, what counted against the quota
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
