"""The simulator's state. Tests may read these objects, and change them through the simulator."""

from __future__ import annotations

import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Json = dict[str, Any]
DEFAULT_LABELS = {"self-hosted", "linux", "macos", "windows", "x64", "arm", "arm64"}
Permissions = dict[str, str]
Abort = Literal["signal", "worker-killed", "runner-died"]


class RefusalError(Exception):
    """A request that GitHub would turn down."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}


def found(thing: T | None) -> T:
    if thing is None:
        raise RefusalError(404, "Not Found")
    return thing


@dataclass(eq=False)
class Account:
    id: int
    login: str
    type: Literal["Organization", "User"]
    groups: dict[int, SimRunnerGroup] = field(default_factory=dict, repr=False)
    runners: dict[int, SimRunner] = field(default_factory=dict, repr=False)
    installation: SimInstallation | None = field(default=None, repr=False)
    billing_blocked: bool = False  # If this is set, the account's jobs fail before they start.


@dataclass(eq=False)
class SimApp:
    id: int
    name: str
    slug: str
    owner: Account
    pem: str = field(repr=False)
    permissions: Permissions
    events: list[str]
    webhook_url: str | None
    webhook_secret: str | None = field(repr=False)
    content_type: str = "json"
    setup_url: str | None = None

    @property
    def client_id(self) -> str:
        return f"Iv23li{self.id:014}"


@dataclass(eq=False)
class SimInstallation:
    id: int
    account: Account
    permissions: Permissions
    selected: set[SimRepo] | None  # None means every repo of the account.
    suspended_at: float | None = None

    @property
    def selection(self) -> str:
        return "all" if self.selected is None else "selected"

    def covers(self, repo: SimRepo) -> bool:
        return repo.owner is self.account and (self.selected is None or repo in self.selected)


@dataclass(eq=False)
class SimRepo:
    id: int
    owner: Account
    name: str
    private: bool
    workflows: dict[str, str] = field(repr=False)  # This maps each file's name to its text.
    archived: bool = False
    fork: bool = False
    pushed_at: float | None = None
    open_issues: int = 0  # GitHub counts pull requests as issues here.
    # This applies to runs from forks while the repo is public.
    approval_policy: str = "first_time_contributors"
    # Whether runs from forks need approval while the repo is private.
    approves_private_forks: bool = False
    runs: list[SimRun] = field(default_factory=list, repr=False)  # The oldest run comes first.
    runs_by_status: dict[str, set[SimRun]] = field(
        default_factory=lambda: defaultdict(set), repr=False
    )
    runners: dict[int, SimRunner] = field(default_factory=dict, repr=False)

    @property
    def full_name(self) -> str:
        return f"{self.owner.login}/{self.name}"


Target = Account | SimRepo


@dataclass(eq=False)
class SimRunnerGroup:
    id: int
    name: str
    visibility: Literal["all", "selected", "private"] = "all"
    allows_public_repositories: bool = False
    repos: list[SimRepo] = field(default_factory=list)
    # An inherited group is the enterprise's, and an organization can register no runner in it.
    inherited: bool = False
    # If this is set, only these workflow files may use the group.
    workflows: list[str] | None = None

    def admits(self, repo: SimRepo) -> bool:
        if self.visibility == "selected" and repo not in self.repos:
            return False
        return repo.private or (self.allows_public_repositories and self.visibility != "private")


@dataclass(eq=False)
class SimAction:
    """One commit of a Node action."""

    name: str
    sha: str
    private: bool
    archive: bytes = field(repr=False)
    runner_downloads: int = 0
    anonymous_downloads: int = 0


@dataclass(frozen=True)
class ActionStep:
    action: SimAction
    inputs: Mapping[str, str] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    main: str = "index.js"


@dataclass(frozen=True)
class JobSpec:
    """One entry under a workflow's `jobs:`."""

    name: str = "build"
    labels: Sequence[str] = ("self-hosted",)
    duration: float | None = 0.0  # With None, the job runs until the test finishes it.
    matrix: int = 1
    max_parallel: int | None = None
    needs: Sequence[str] = ()
    environment: str | None = None  # A job with an environment waits for approval.
    conclusion: str = "success"  # A job that is to be "skipped" is never queued.
    script: str | None = None  # A stand-in runner runs this with bash, as the job's main step.
    uses: Sequence[ActionStep] = ()  # These run before the script, as part of the main step.
    # GitHub lists the main step as these steps, each with its seconds. The last takes the rest.
    steps: Mapping[str, float] = field(default_factory=lambda: {"Run the job": 0})


@dataclass(eq=False)
class SimRun:
    id: int
    repo: SimRepo
    head_repo: SimRepo = field(repr=False)
    specs: Sequence[JobSpec] = field(repr=False)
    number: int
    event: str
    workflow: str
    branch: str
    created_at: float
    started_at: float
    conclusion: str | None = None
    statuses: list[tuple[float, str]] = field(default_factory=list, repr=False)
    attempts: list[list[SimJob]] = field(default_factory=lambda: [[]], repr=False)
    # This counts the running jobs by the name of their spec.
    in_progress: Counter[str] = field(default_factory=Counter, repr=False)
    cancelled: bool = False

    @property
    def status(self) -> str:
        return self.statuses[-1][1]

    @property
    def attempt(self) -> int:
        return len(self.attempts)

    @property
    def jobs(self) -> list[SimJob]:
        """The newest attempt's jobs, without those that `needs` still holds back."""
        return self.attempts[-1]

    def job(self, name: str) -> SimJob:
        return {job.name: job for job in self.jobs}[name]

    def status_at(self, moment: float) -> str | None:
        return next((status for at, status in reversed(self.statuses) if at <= moment), None)


@dataclass(eq=False)
class SimJob:
    id: int
    run: SimRun = field(repr=False)
    spec: JobSpec = field(repr=False)
    name: str
    labels: list[str]
    attempt: int
    created_at: float
    status: str = "queued"
    conclusion: str | None = None
    started_at: float | None = None
    completed_at: float | None = None
    runner: SimRunner | None = None
    # This lists which of the steps "main" and "always" have begun.
    steps: list[str] = field(default_factory=list)
    # This says when each of those steps began, and also "started-hook".
    step_times: dict[str, float] = field(default_factory=dict)
    # The keys are the steps, "set-up", "started-hook" and "completed-hook".
    outputs: dict[str, str] = field(default_factory=dict)
    exit_statuses: dict[str, int] = field(default_factory=dict)
    aborted: Abort | None = None
    annotation: str | None = None
    token: str = field(default_factory=lambda: secrets.token_hex(16), repr=False)

    @property
    def repo(self) -> SimRepo:
        return self.run.repo

    @property
    def output(self) -> str:
        return self.outputs.get("main", "")

    @property
    def exit_status(self) -> int | None:
        return self.exit_statuses.get("main")


@dataclass(eq=False)
class SimRunner:
    id: int
    name: str
    target: Target = field(repr=False)
    labels: list[str]
    group: SimRunnerGroup = field(repr=False)
    ephemeral: bool
    credential: str = field(repr=False)
    registered_at: float
    connected_at: float | None = None  # The runner first connected at this time.
    offline_since: float | None = None
    removed_at: float | None = None
    version: str | None = None
    job: SimJob | None = field(default=None, repr=False)
    session: Callable[[Json], None] | None = field(default=None, repr=False)

    @property
    def online(self) -> bool:
        return self.session is not None

    @property
    def busy(self) -> bool:
        return self.job is not None

    def is_read_only(self, label: str) -> bool:
        """Return whether a label is a default one, or belongs to a just-in-time runner."""
        return self.ephemeral or label.lower() in DEFAULT_LABELS

    def tell(self, kind: str, **fields: Any) -> None:
        if self.session:
            self.session({"type": kind, **fields})
