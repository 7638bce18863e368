"""`[[priorities]]` decides which waiting jobs go first."""

from collections.abc import Iterable
from typing import Annotated, Self

from pydantic import Field, model_validator

from app.model.job import Job, Run
from app.model.labels import folded
from app.settings.fields import LabelList, Live, Section, Words
from app.settings.pools import EventName, RepoPatterns, matches


class PriorityRule(Section):
    priority: Live[Annotated[int, Field(ge=-1_000_000, le=1_000_000)]]
    """Higher goes first. A job that no rule matches has 0, and each minute of waiting adds 1."""
    repos: Live[RepoPatterns] = ()
    """The repos that the rule matches, written as in a pool."""
    workflows: Live[Words[str]] = ()
    """The names of the workflows that the rule matches. `*` is a wildcard."""
    branches: Live[Words[str]] = ()
    """The branches or tags that the rule matches. `*` is a wildcard. A fork never matches."""
    events: Live[Words[EventName]] = ()
    """The rule matches runs that one of these events started."""
    labels: Live[LabelList] = ()
    """The rule matches jobs that ask for all of these labels."""

    def applies_to(self, job: Job, repo_name: str, run: Run | None) -> bool:
        # Anybody can name a branch of their fork `main`.
        branch = job.branch if run and not run.from_fork else None
        return (
            _allows(self.branches, branch)
            and _allows(self.events, run.event if run else None)
            and _allows(self.repos, repo_name)
            and _allows(self.workflows, job.workflow)
            and folded(self.labels) <= folded(job.labels)
        )

    @property
    def needs_run(self) -> bool:
        return bool(self.branches or self.events)

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.repos or self.workflows or self.needs_run or self.labels):
            raise ValueError("give `repos`, `workflows`, `branches`, `events` or `labels`")
        return self


def priority_of(rules: Iterable[PriorityRule], job: Job, repo_name: str, run: Run | None) -> int:
    """Return the priority of the first rule that matches the job, or 0."""
    for rule in rules:
        if rule.applies_to(job, repo_name, run):
            return rule.priority
    return 0


def _allows(patterns: tuple[str, ...], name: str | None) -> bool:
    return not patterns or (name is not None and matches(patterns, name))
