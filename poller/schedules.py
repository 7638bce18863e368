"""Reads each repo's workflows once a day, to learn whether it has any and their cron lines."""

import asyncio
import math
from contextlib import suppress
from functools import partial
from typing import Any

from app.github.budget import Priority
from app.github.errors import NotFound
from app.github.payloads import Workflow
from app.github.reader import RepoReader
from app.model import membership
from app.model.job import CronLine
from app.model.labels import Labels, routable
from poller.context import PollerContext
from poller.reads import Read

_DAY = 86400.0


def cron_lines(repo_id: int, path: str, text: bytes) -> list[CronLine]:
    """Return a workflow's cron lines. An invalid file has none, since GitHub would not run it."""
    import yaml  # The import is late, so that only a daemon that meets a schedule pays for it.

    try:
        # BaseLoader reads only strings, so `on` is not read as true.
        workflow = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        return []
    schedule, jobs = _at(workflow, "on", "schedule"), _at(workflow, "jobs")
    if not isinstance(schedule, list) or not isinstance(jobs, dict):
        return []
    runs_on = tuple(_labels(_at(job, "runs-on")) for job in jobs.values())
    return [
        CronLine(repo_id, path, cron, _text(_at(entry, "timezone")), runs_on)
        for entry in schedule[:100]
        if (cron := _text(_at(entry, "cron")))
    ]


def _at(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _text(node: Any) -> str | None:
    """Return a node's text, without the lone surrogates that YAML allows and SQLite refuses."""
    return node.encode(errors="replace").decode().strip() or None if isinstance(node, str) else None


def _labels(runs_on: Any) -> Labels:
    given = runs_on.get("labels") if isinstance(runs_on, dict) else runs_on
    labels = tuple(map(_text, given[:100] if isinstance(given, list) else [given]))
    literal = tuple(label for label in labels if label and len(label) <= 256)
    return literal if len(literal) == len(labels) and routable(literal) else ()


class Schedules:
    def __init__(self, context: PollerContext) -> None:
        self._context = context
        self._demand = context.demand
        self._read_at = dict(context.demand.backfills.cron_read_at)
        self._denied: set[int] = set()

    @property
    def unreadable(self) -> list[str]:
        installations = self._demand.repos.directory.installations.values()
        return sorted(each.account for each in installations if not each.may("contents", "read"))

    def plan(self, repo_id: int) -> None:
        if repo := self._context.repo(repo_id):
            key, work = ("workflows of repo", repo_id), partial(self._read, repo_id)
            due = self._read_at.get(repo_id, -math.inf) + _DAY
            if repo_id in self._denied and self._may_read_files(repo_id):
                due = -math.inf
            subject = f"the workflows of {repo.name}"
            read = Read(key, repo.installation_id, Priority.HISTORY, work, _DAY / 24, subject)
            self._context.reads.plan(read, min(max(0, due - self._context.clock.now()), _DAY))

    def _may_read_files(self, repo_id: int) -> bool:
        installation = self._demand.repos.directory.installation_of(
            self._demand.repos.directory.repos[repo_id]
        )
        return installation is not None and installation.may("contents", "read")

    async def _read(self, repo_id: int) -> None:
        reader = self._context.reader(repo_id, Priority.HISTORY)
        if reader is None or repo_id not in self._context.interest.repo_ids:
            return
        workflows = await self._workflows(reader)
        now = self._context.clock.now()
        if self._may_read_files(repo_id):
            lines = await self._lines(reader, workflows)
            await self._demand.backfills.save_cron_lines(repo_id, lines, now)
            self._denied.discard(repo_id)
        else:
            self._denied.add(repo_id)
        self._read_at[repo_id] = now
        self.plan(repo_id)

    async def _workflows(self, reader: RepoReader) -> list[Workflow]:
        try:
            workflows = await reader.workflows()
        # A 404 does not show that the repo has no workflows, so its polls stay as they are.
        except NotFound:
            return []
        repo_id = reader.repo.id
        has_workflows = bool(workflows) or repo_id in self._demand.work.by_repo
        if has_workflows != reader.repo.has_workflows:
            await self._demand.repos.revise(
                lambda now: membership.with_workflows(now, repo_id, has_workflows)
            )
        return workflows

    async def _lines(self, reader: RepoReader, workflows: list[Workflow]) -> list[CronLine]:
        lines: list[CronLine] = []
        for workflow in workflows:
            if workflow.state == "active" and workflow.path.startswith(".github/workflows/"):
                with suppress(NotFound):  # The workflow exists only on another branch.
                    text = await reader.file(workflow.path)
                    if b"schedule" in text:
                        lines += await asyncio.to_thread(
                            cron_lines, reader.repo.id, workflow.path, text
                        )
        return lines
