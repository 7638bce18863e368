"""`[pools.NAME]` gives a set of labels, the repos that it serves and the hosts that it may use."""

import re
from datetime import datetime, time, timedelta
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from app.model.directory import Scope
from app.model.spec import Trust
from app.settings.fields import (
    Amount,
    Choice,
    Count,
    Duration,
    Environment,
    LabelList,
    Limit,
    Live,
    Section,
    Size,
    WatchedPath,
    Words,
    matching,
)

Weekday = Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
WEEKDAYS: tuple[Weekday, ...] = get_args(Weekday)
EventName = Choice[Annotated[str, matching("[a-z_]+", "write an event's name, like pull_request")]]


def _two_digit_hour(value: object) -> object:
    return re.sub(r"^(\d):", r"0\1:", value.strip()) if isinstance(value, str) else value


_TimeOfDay = Annotated[time, BeforeValidator(_two_digit_hour)]


class Window(Section):
    days: Words[Choice[Weekday]] = WEEKDAYS
    """The days on which the window opens."""
    start: _TimeOfDay
    """The time at which the window opens."""
    end: _TimeOfDay
    """The time at which the window closes. A time at or before `start` is on the next day."""
    timezone: ZoneInfo = ZoneInfo("UTC")
    """The time zone of `start` and `end`, such as `Europe/Berlin`."""
    min: Count
    """The pool's `min` while the window is open."""

    def is_open(self, now: float) -> bool:
        local = datetime.fromtimestamp(now, self.timezone)
        after_start, before_end = local.time() >= self.start, local.time() < self.end
        opens_today = WEEKDAYS[local.weekday()] in self.days
        if self.start < self.end:
            return opens_today and after_start and before_end
        opened_yesterday = WEEKDAYS[(local - timedelta(days=1)).weekday()] in self.days
        return (opens_today and after_start) or (opened_yesterday and before_end)

    def next_edge(self, now: float) -> float:
        """Return the next time at which the window may open or close."""
        today = datetime.fromtimestamp(now, self.timezone).date()
        days, times = (today, today + timedelta(days=1)), (self.start, self.end)
        edges = (datetime.combine(day, at, self.timezone) for day in days for at in times)
        return min(at for edge in edges if (at := edge.timestamp()) > now)

    @model_validator(mode="after")
    def _times_are_plain(self) -> Self:
        if self.start.tzinfo or self.end.tzinfo:
            raise ValueError('write times like "08:00", and give the zone as `timezone`')
        return self


def _check_repo_pattern(pattern: str) -> str:
    if not re.fullmatch(r"\*|!?[\w.*-]+/[\w.*-]+", pattern):
        raise ValueError(
            f'{pattern!r} is not a repo; write "owner/name", "owner/*" or "!owner/name"'
        )
    return pattern


def _from_everything(patterns: tuple[str, ...]) -> tuple[str, ...]:
    only_exclusions = patterns and all(pattern.startswith("!") for pattern in patterns)
    return ("*", *patterns) if only_exclusions else patterns


RepoPatterns = Annotated[
    Words[Choice[Annotated[str, AfterValidator(_check_repo_pattern)]]],
    AfterValidator(_from_everything),
]

# These events run a branch's or a tag's own code, and only someone with write access causes them.
BRANCH_EVENTS = ("push", "create", "release", "schedule", "workflow_dispatch", "merge_group")
_REF_KINDS = ("refs/heads/", "refs/tags/")


def _check_branch_pattern(pattern: str) -> str:
    name = pattern.removeprefix("!")
    unknown_kind = name.startswith("refs/") and not name.startswith(_REF_KINDS)
    if unknown_kind or not re.fullmatch(r"[^\x00-\x20\x7f~^:?[\\]+", name):
        raise ValueError(
            f'{pattern!r} can match no branch or tag; write "main", "release/*" or "refs/tags/v*"'
        )
    return pattern


_BranchPatterns = Annotated[
    Words[Annotated[str, AfterValidator(_check_branch_pattern)]],
    Field(min_length=1),
    AfterValidator(_from_everything),
]


def ref_patterns(branches: tuple[str, ...]) -> tuple[str, ...]:
    """Write `branches` as patterns of whole refs. A plain name stands for a branch and a tag."""
    patterns = []
    for entry in branches:
        sign, name = ("!", entry[1:]) if entry.startswith("!") else ("", entry)
        kinds = ("",) if name.startswith(_REF_KINDS) else _REF_KINDS
        patterns += [f"{sign}{kind}{name}" for kind in kinds]
    return tuple(patterns)


@lru_cache(maxsize=1024)
def _compiled(patterns: tuple[str, ...], ignore_case: bool) -> re.Pattern[str]:
    wildcards = [re.escape(pattern).replace(r"\*", ".*") for pattern in patterns]
    excluded = "".join(f"(?!{each[1:]}$)" for each in wildcards if each.startswith("!"))
    included = "|".join(each for each in wildcards if not each.startswith("!")) or ".*"
    return re.compile(f"{excluded}(?:{included})", re.IGNORECASE if ignore_case else 0)


def matches(patterns: tuple[str, ...], name: str, ignore_case: bool = True) -> bool:
    """`*` is a wildcard, and a pattern that starts with `!` excludes, wherever it stands."""
    return bool(_compiled(patterns, ignore_case).fullmatch(name))


def _fork_choice(value: object) -> object:
    if str(value).strip().lower() == "approved":
        return "approved"
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError('write false, "approved" or true') from None


def _by_lifecycle(ephemeral: object, persistent: object) -> Any:
    return Field(
        default_factory=lambda pool: (
            persistent if pool.get("lifecycle") == "persistent" else ephemeral
        )
    )


class Pool(Section):
    hosts: Words[str] | None = None
    """The hosts that the pool may use, filled in this order. By default every host."""
    placement: Live[Choice[Literal["fill", "spread"]]] = "fill"
    """`fill` uses the first host with room, and `spread` uses the least busy host."""
    labels: Live[LabelList] = ()
    """The labels of the pool's runners."""
    default_labels: Live[bool] = True
    """Add `self-hosted`, the OS and the architecture to the labels."""
    repos: RepoPatterns = Field(("*",), min_length=1)
    """The repos that the pool serves. `*` is a wildcard, and `!owner/name` leaves a repo out."""
    scope: Choice[Scope] = "repo"
    """Where runners are registered: `repo` or `org`."""
    runner_group: str | None = None
    """The runner group of an `org` pool. By default the organization's default group."""
    lifecycle: Choice[Literal["ephemeral", "persistent"]] = "ephemeral"
    """`ephemeral` runners take one job. `persistent` ones stay, and keep their caches."""
    env: Environment = Field(default_factory=dict)
    """Variables given to jobs, which override the host's. Secret ones belong in `env_file`."""
    env_file: WatchedPath | None = None
    """A file on the daemon's machine with more variables, as `NAME=value` lines."""
    cpus: Live[Amount | None] = None
    """The CPUs reserved for each job, which also limit a container. By default they are learned."""
    memory: Live[Annotated[Size, Field(gt=0)] | None] = None
    """The memory reserved for each job, which also limits a container. By default it is learned."""
    disk: Live[Annotated[Size, Field(gt=0)] | None] = None
    """The size of each virtual machine's disk, in place of the host's."""
    image: str | None = None
    """The image of the pool's containers or virtual machines, in place of the host's image."""
    gpus: Count | None = None
    """GPUs for each container. By default one on a host that lists any."""
    min: Live[Count] = 0
    """How many runners are kept, busy or not, for each organization or each repo that is named
    without a wildcard."""
    schedule: Live[tuple[Window, ...]] = ()
    """Windows of the week in which another `min` holds."""
    max: Live[Count | None] = None
    """The most runners in the whole pool."""
    max_per_repo: Live[Limit | None] = _by_lifecycle(None, 4)
    """The most runners for one repo. By default no limit, or 4 if persistent."""
    pacing: Live[Choice[Literal["immediate", "sustained", "burst"]]] = _by_lifecycle(
        "immediate", "sustained"
    )
    """How soon runners are added: `immediate` (the default), `sustained` (the default if
    persistent) or `burst`."""
    min_queued: Live[Duration] = 600
    """With `sustained` or `burst` pacing, how long work must wait before a runner is added."""
    cooldown: Live[Duration] = 1800
    """With `sustained` or `burst` pacing, the time between two new runners for one repo."""
    burst_min_jobs: Live[Limit] = 2
    """With `burst` pacing, this many queued jobs make a burst."""
    burst_min_queued: Live[Duration] = 120
    """This replaces `min_queued` during a burst."""
    burst_cooldown: Live[Duration] = 300
    """This replaces `cooldown` during a burst."""
    idle_timeout: Live[Duration] = _by_lifecycle(120, 3 * 86400)
    """How long an idle runner stays when it is not needed. By default 2m, or 3d if persistent."""
    provision_unserved: Live[bool] = False
    """Let a persistent pool start a runner for a repo that has none yet."""
    allow_public: bool = False
    """Serve public repos."""
    allow_forks: Annotated[bool | Literal["approved"], BeforeValidator(_fork_choice)] = False
    """Serve runs from forks: `true`, or `"approved"` where outsiders' runs need approval."""
    branches: _BranchPatterns | None = None
    """Serve only these branches or tags, and no pull request or fork. By default any."""
    events: Annotated[Words[EventName], Field(min_length=1)] | None = Field(
        default_factory=lambda pool: BRANCH_EVENTS if pool.get("branches") else None
    )
    """Serve only runs of these events. By default any event, or with `branches` the events that
    need write access."""

    @property
    def persistent(self) -> bool:
        return self.lifecycle == "persistent"

    @cached_property
    def trust(self) -> Trust:
        return Trust(
            self.repos, self.events, self.allow_public, self.allow_forks, branches=self.branches
        )

    @property
    def fork_trust(self) -> int:
        """This rank is higher for a pool that serves more runs from forks."""
        return (False, "approved", True).index(self.allow_forks)

    @cached_property
    def named_repos(self) -> list[str]:
        """The pool serves these repos and names them without a wildcard. They are in lower case."""
        plain = (repo for repo in self.repos if "*" not in repo and not repo.startswith("!"))
        return [repo for repo in plain if self.serves(repo)]

    def serves(self, repo_name: str) -> bool:
        return self.repos == ("*",) or matches(self.repos, repo_name)

    def serves_branch(self, name: str | None) -> bool:
        """Tell whether `name` matches `branches`, as either a branch or a tag.

        A job does not say which of the two it is, so only the guard on the runner checks that.
        """
        if self.branches is None or not name:
            return self.branches is None
        patterns = ref_patterns(self.branches)
        return any(matches(patterns, kind + name, ignore_case=False) for kind in _REF_KINDS)

    def min_at(self, now: float) -> int:
        return max((w.min for w in self.schedule if w.is_open(now)), default=self.min)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        highest_min = max([self.min, *(window.min for window in self.schedule)])
        if self.scope == "org" and self.max_per_repo and "max_per_repo" in self.model_fields_set:
            raise ValueError("`max_per_repo` cannot hold for organization runners; use `max`")
        if self.branches and any(each.startswith("pull_request") for each in self.events or ()):
            raise ValueError(
                "a pull request never matches `branches`, because it runs the code of two "
                "branches; take it out of `events`, and serve it from another pool"
            )
        if self.scope == "repo" and self.runner_group:
            raise ValueError('`runner_group` needs scope = "org"')
        if self.scope == "repo" and self.min and not self.named_repos:
            raise ValueError("`min` needs a repo that `repos` names without a wildcard")
        for name, limit in (("max", self.max), ("max_per_repo", self.max_per_repo)):
            if limit is not None and highest_min > limit and name in self.model_fields_set:
                raise ValueError(f"`min` is {highest_min}, which is above `{name}`, {limit}")
        return self
