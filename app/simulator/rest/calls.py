"""The request that a REST handler is given once every check has passed, and the table of routes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from yarl import URL

from app.simulator.auth import SimToken
from app.simulator.github import SimGitHub
from app.simulator.model import Account, Json, RefusalError, SimRepo, T, Target, found

REPO = "/repos/{owner}/{repo}"
ORG = "/orgs/{org}"


@dataclass
class RestCall:
    sim: SimGitHub
    url: URL
    params: dict[str, str]
    body: Any = None
    accept: str = ""
    token: SimToken | None = None
    subject: Target | None = None
    headers: dict[str, str] = field(default_factory=dict)  # These headers go into the reply.

    @property
    def target(self) -> Target:
        return found(self.subject)

    @property
    def repo(self) -> SimRepo:
        return found(self.subject if isinstance(self.subject, SimRepo) else None)

    @property
    def org(self) -> Account:
        return found(self.subject if isinstance(self.subject, Account) else None)

    @property
    def fields(self) -> Json:
        if not isinstance(self.body, dict | None):
            raise RefusalError(422, "Invalid request: the body is not an object.")
        return self.body or {}

    @property
    def per_page(self) -> int:
        return min(self._count("per_page", 30), 100)

    def number(self, name: str) -> int:
        return int(found(self.params[name] if self.params[name].isdecimal() else None))

    def by_id(self, url: URL) -> str:
        """Return the URL with the repo named by its id, as in GitHub's links and redirects."""
        if "repo" not in self.params:
            return f"{self.sim.web_url}{url}"
        by_name = f"/repos/{self.params['owner']}/{self.params['repo']}"
        return self.sim.web_url + str(url).replace(by_name, f"/repositories/{self.repo.id}", 1)

    def link(self, relation: str, **query: str | int) -> None:
        link = f'<{self.by_id(self.url.update_query(query))}>; rel="{relation}"'
        self.headers["Link"] = ", ".join(filter(None, [self.headers.get("Link"), link]))

    def page(self, items: Sequence[T]) -> Sequence[T]:
        size, page = self.per_page, self._count("page", 1)
        last = -(-len(items) // size)
        if page > 1:
            self.link("prev", page=page - 1)
        if page < last:
            self.link("next", page=page + 1)
            self.link("last", page=last)
        return items[(page - 1) * size : page * size]

    def listing(self, key: str, items: Sequence[T], shape: Callable[[T], Json]) -> Json:
        return {"total_count": len(items), key: [shape(item) for item in self.page(items)]}

    def _count(self, name: str, default: int) -> int:
        text = self.url.query.get(name, "")
        return (int(text) if text.isdecimal() else 0) or default


Handler = Callable[[RestCall], Any]


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    needs: str  # This is "nothing", "jwt", or an installation token's "permission:level".
    status: int
    handler: Handler


class Routes(list[Route]):
    def on(
        self, method: str, path: str, needs: str, status: int = 200
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append(Route(method, path, needs, status, handler))
            return handler

        return add
