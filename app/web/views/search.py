"""Finds pages, hosts, pools, repos, workflows, jobs, runners and settings by their names."""

import asyncio
import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from app.model.directory import Repo
from app.model.job import Job
from app.model.size import JobKind
from app.settings.describe import Row
from app.store.job_names import known_kinds
from app.web.actions import target_in
from app.web.navigation import PAGES
from app.web.services import Services
from app.web.views.runners import present_runners

SHOWN = 8  # This many results of each group are listed.


class Findable(NamedTuple):
    name: str
    note: str  # This is shown beside the name. Its words can narrow a search.
    path: str
    query: Mapping[str, str | None] = {}
    anchor: str = ""
    alias: str = ""  # This matches exactly too, as a repo's name does without its owner.
    keywords: str = ""


@dataclass(frozen=True)
class ResultGroup:
    best: list[Findable]
    total: int
    exact: list[Findable]


async def search(services: Services, text: str, may_read_logs: bool) -> dict[str, ResultGroup]:
    """Return the groups that have a match by their titles, those with an exact match first."""
    settings, repos = services.settings.current, services.demand.repos.directory.repos
    text = target_in(text, settings.github.url)
    runners = [
        Findable(runner.name, f"On {runner.host}", "/runners", anchor=f"runner-{runner.key}")
        for runner in present_runners(services)
    ]
    is_present = any(runner.name == text for runner in runners)
    if may_read_logs and not is_present and await services.logbook.read(text):
        runners.append(Findable(text, "Its log", f"/runners/{text}/log"))
    jobs, rows = list(services.demand.work.jobs.values()), services.settings.rows()

    def find() -> dict[str, ResultGroup]:
        kinds = [kind for kind in known_kinds(services.database.path) if kind.repo_id in repos]
        everything: dict[str, Iterable[Findable]] = {
            "Pages": (Findable(page.name, "", page.path, keywords=page.keywords) for page in PAGES),
            "Hosts": (Findable(name, "", f"/hosts/{name}") for name in settings.hosts),
            "Pools": (_pool(name, pool.labels) for name, pool in settings.pools.items()),
            "Repos": map(_repo, repos.values()),
            "Waiting and running jobs": _unfinished(jobs, repos),
            "Workflows": _workflows(kinds, repos),
            "Jobs over time": _kinds(kinds, repos),
            "Runners": runners,
            "Settings": map(_setting, rows),
        }
        groups = {title: _matching(text, each) for title, each in everything.items()}
        found = ((title, group) for title, group in groups.items() if group.total)
        return dict(sorted(found, key=lambda item: not item[1].exact))

    return await asyncio.to_thread(find)


def _matching(text: str, candidates: Iterable[Findable]) -> ResultGroup:
    """Every word must occur, and one of them in the name: `web test` finds `test` of acme/web."""
    whole = text.casefold()
    words, found, exact = set(whole.split()), list[Findable](), list[Findable]()
    for each in candidates:
        own = f"{each.name} {each.keywords}".casefold()
        missing = [word for word in words if word not in own]
        if len(missing) < len(words) and all(word in each.note.casefold() for word in missing):
            is_exact = whole in (each.name.casefold(), each.alias.casefold())
            (exact if is_exact else found).append(each)
    shortest = heapq.nsmallest(SHOWN, found, key=lambda each: len(each.name))
    return ResultGroup([*exact, *shortest][:SHOWN], len(exact) + len(found), exact)


def _pool(name: str, labels: Iterable[str]) -> Findable:
    return Findable(name, "Its queue", "/queue", {"pool": name}, keywords=" ".join(labels))


def _repo(repo: Repo) -> Findable:
    short_name = repo.name.partition("/")[2]
    return Findable(repo.name, "", "/history", {"repo": repo.name}, alias=short_name)


def _unfinished(jobs: Iterable[Job], repos: Mapping[int, Repo]) -> Iterator[Findable]:
    for job in jobs:
        if repo := repos.get(job.repo_id):
            yield Findable(job.name, _place(repo.name, job.workflow, job.branch), f"/jobs/{job.id}")


def _workflows(kinds: Iterable[JobKind], repos: Mapping[int, Repo]) -> Iterator[Findable]:
    for repo_id, workflow in dict.fromkeys(kind[:2] for kind in kinds):
        if workflow:
            repo = repos[repo_id].name
            yield Findable(workflow, repo, "/workflow", {"repo": repo, "workflow": workflow})


def _kinds(kinds: Iterable[JobKind], repos: Mapping[int, Repo]) -> Iterator[Findable]:
    for repo_id, workflow, name in kinds:
        repo = repos[repo_id].name
        query = {"repo": repo, "workflow": workflow, "job": name}
        yield Findable(name, _place(repo, workflow), "/workflow", query)


def _setting(row: Row) -> Findable:
    name = row.key.rpartition(".")[2]
    return Findable(row.key, row.description, "/settings", anchor=row.key, alias=name)


def _place(*parts: str | None) -> str:
    return " · ".join(filter(None, parts))
