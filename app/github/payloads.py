"""Defines the fields that we read from GitHub's payloads, and maps them to our model."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    OnErrorOmit,
)

from app.model.directory import Installation, Repo
from app.model.host import Platform
from app.model.instance import Release
from app.model.job import Feed, Job, JobStep, Run, Status
from app.model.labels import MAX_LABELS

T = TypeVar("T")
LONGEST_TEXT = 1024
MOST_STEPS, LONGEST_STEP_NAME = 1000, 200

Items = Annotated[list[T | None], Field(max_length=1000)]  # The limit is ten times a full page.
Few = Annotated[list[T], Field(max_length=100)]
LongText = Annotated[str, Field(max_length=2 * 2**20)]
# People write labels and names. A long text is cut short, so that its job is not lost.
FreeText = Annotated[str, Field(max_length=2**30), AfterValidator(lambda text: text[:LONGEST_TEXT])]
Id = Annotated[int, Field(gt=0, lt=2**63)]  # SQLite can hold no larger number.
Attempt = Annotated[int, Field(ge=0, lt=2**31)]
_NAME = r"[^/]*[^/.][^/]*"  # A name may not be only dots, since it becomes part of a URL.
_SYSTEMS = {"Linux": "linux", "macOS": "osx"}
_STATUSES = {status.value: status for status in Status}


def _not_huge(value: Any) -> Any:
    """Refuse a huge collection early. Except in a list, pydantic checks `max_length` last."""
    if isinstance(value, list | dict) and len(value) > 1000:
        raise ValueError("it has over 1,000 items")
    return value


Permissions = Annotated[dict[str, str], BeforeValidator(_not_huge)]


class Payload(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True, str_max_length=LONGEST_TEXT)


class Reference(Payload):
    id: Annotated[int, Field(ge=0, lt=2**63)] | None = None


class RepoPayload(Payload):
    id: Id
    full_name: str = Field(pattern=f"^{_NAME}/{_NAME}$")
    private: bool = False
    archived: bool = False

    def to_repo(self, installation_id: int | None) -> Repo:
        return Repo(self.id, self.full_name, installation_id, self.private, self.archived)


class ListedRepoPayload(RepoPayload):
    pushed_at: datetime | None = None
    open_issues_count: int = 0  # This count includes pull requests.


class InstallationPayload(Payload):
    id: Id
    account: str = Field(
        "",
        validation_alias=AliasChoices(AliasPath("account", "login"), AliasPath("account", "slug")),
    )
    target_type: str = ""
    permissions: Permissions
    suspended_at: Any = None
    repository_selection: str = ""

    def to_installation(self) -> Installation:
        is_org, suspended = self.target_type == "Organization", self.suspended_at is not None
        selected = self.repository_selection != "all"
        return Installation(self.id, self.account, is_org, self.permissions, suspended, selected)


@dataclass(slots=True)
class StepPayload:
    """A delivery has many steps, and pydantic builds a dataclass faster than a model."""

    name: Annotated[str, Field(max_length=2**30)]
    status: str | None = None
    conclusion: str | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None

    def to_step(self) -> JobStep:
        has_begun = self.status not in ("queued", "pending")
        started = _second(self.started_at) if has_begun else None
        name = self.name[:LONGEST_STEP_NAME]
        return JobStep(name, started, _second(self.completed_at), self.conclusion)


def _second(time: datetime | None) -> int | None:
    """Return a time in whole seconds. A time before 1970 is a placeholder for no time."""
    return max(0, int(epoch(time, 0))) or None


class JobPayload(Payload):
    id: Id
    run_id: Id
    status: str
    run_attempt: Attempt | None = None
    name: FreeText | None = None
    workflow_name: FreeText | None = None
    head_branch: str | None = None
    labels: list[FreeText | None] | None = Field(None, max_length=MAX_LABELS)
    conclusion: str | None = None
    created_at: datetime | None = None
    started_at: datetime | None = None
    completed_at: datetime | None = None
    runner_id: int | None = None
    runner_name: str | None = None
    steps: list[OnErrorOmit[StepPayload]] | None = None  # An unreadable step does not lose its job.

    def to_job(self, repo_id: int, feed: Feed, now: float, attempt: int = 1) -> Job:
        status = _status(self.status, self.conclusion)
        finished = status is Status.COMPLETED
        created, completed = epoch(self.created_at, 0), epoch(self.completed_at, 0)
        started = epoch(self.started_at, 0)
        queued_at = created or started or now
        # A re-run lists the jobs that had passed again, under new ids but with their old times.
        carried = started < created >= completed
        had_runner = bool(self.runner_id or self.runner_name) and self.conclusion != "skipped"
        ran = status is Status.IN_PROGRESS or (finished and had_runner and not carried)
        return Job(
            id=self.id,
            repo_id=repo_id,
            run_id=self.run_id,
            name=self.name or f"job {self.id}",
            labels=tuple(filter(None, self.labels or ())),
            status=status,
            queued_at=queued_at,
            run_attempt=self.run_attempt or attempt,
            workflow=self.workflow_name,
            branch=self.head_branch,
            conclusion=self.conclusion if finished else None,
            started_at=max(queued_at, started or now) if ran else None,
            completed_at=completed or now if finished else None,
            runner_name=self.runner_name or None if ran else None,
            found_by=feed,
            failed_unstarted=self.conclusion == "failure" and self._never_began(),
            steps=tuple(map(StepPayload.to_step, (self.steps or ())[:MOST_STEPS])) if ran else (),
        )

    def _never_began(self) -> bool:
        """Tell whether a job never got a runner.

        Another tool's check run is told by its lack of labels.
        """
        return bool(self.labels) and not (self.runner_id or self.runner_name or self.steps)


class PullRequestNumber(Payload):
    number: int = 0


class RunPayload(Payload):
    id: Id
    event: str
    status: str | None = None
    conclusion: str | None = None
    run_attempt: Attempt | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    repository: RepoPayload | None = None
    head_repository: Reference | None = None
    name: FreeText | None = None
    pull_requests: Few[PullRequestNumber] | None = None

    def to_run(self, repo: Repo) -> Run:
        same_repo = self.head_repository is not None and self.head_repository.id == repo.id
        # A `workflow_run` run does not say what triggered it, and in a public repo anyone's fork
        # can.
        maybe_fork = self.event == "workflow_run" and not repo.private
        return Run(
            id=self.id,
            repo_id=repo.id,
            event=self.event,
            from_fork=maybe_fork or not same_repo,
            status=_status(self.status, self.conclusion),
            attempt=self.run_attempt or 1,
            updated_at=epoch(self.updated_at, 0),
        )


def _label_names(labels: Any) -> Any:
    if isinstance(_not_huge(labels), list):
        return [label.get("name") if isinstance(label, dict) else label for label in labels]
    return labels


class Registered(Payload):
    """This is a runner as GitHub lists it."""

    id: Id
    name: str = ""
    status: str = ""
    busy: bool = True  # If this field is unreadable, the runner must not be stopped.
    labels: Annotated[tuple[str, ...], BeforeValidator(_label_names)] = ()
    ephemeral: bool = False
    version: str | None = None

    @property
    def online(self) -> bool:
        return self.status == "online"


class JitRunner(Payload):
    runner_id: Id = Field(validation_alias=AliasPath("runner", "id"))
    encoded_jit_config: LongText = Field(repr=False)


class Token(Payload):
    token: LongText = Field(repr=False)
    expires_at: datetime
    permissions: Permissions | None = None


class Download(Payload):
    os: str
    architecture: str
    download_url: LongText
    filename: str
    sha256_checksum: str | None = None
    temp_download_token: LongText | None = Field(None, repr=False)

    def to_release(self, platform: Platform) -> Release | None:
        """Return this download as a release, or None if it is for another platform."""
        version = re.search(r"\d+\.\d+\.\d+", self.filename)
        spelled = _SYSTEMS.get(platform.os), platform.arch.lower()
        if not version or (self.os, self.architecture) != spelled:
            return None
        url, token = self.download_url, self.temp_download_token
        return Release(version[0], platform, url, self.sha256_checksum, token)


class ReleaseNotes(Payload):
    body: LongText | None = None

    def checksum(self, platform: Platform) -> str | None:
        name = f"{_SYSTEMS.get(platform.os)}-{platform.arch.lower()}"
        found = re.search(rf"<!-- BEGIN SHA {name} -->\s*([0-9a-fA-F]{{64}})", self.body or "")
        return found[1] if found else None


class Deprecation(Payload):
    registration_deprecates_at: datetime | None = None
    runtime_deprecates_at: datetime | None = None

    @property
    def at(self) -> float | None:
        """Return the earlier date, because most runners are registered anew for each job."""
        dates = self.registration_deprecates_at, self.runtime_deprecates_at
        return min((date.timestamp() for date in dates if date), default=None)


class GroupPayload(Payload):
    id: Id
    name: str
    default: bool
    visibility: str
    allows_public_repositories: bool
    inherited: bool = False  # An inherited group belongs to the enterprise.
    restricted_to_workflows: bool = False
    selected_workflows: Few[str] = Field(default_factory=list)


class App(Payload):
    id: Id
    slug: str = ""
    name: str
    html_url: str
    owner: str = Field("", validation_alias=AliasPath("owner", "login"))
    permissions: Permissions = Field(default_factory=dict)
    events: Annotated[tuple[str, ...], BeforeValidator(_not_huge)] = ()


class NewApp(App):
    pem: LongText = Field(repr=False)
    webhook_secret: str | None = Field(None, repr=False)


class HookConfig(Payload):
    url: LongText = ""
    content_type: str = "form"


class Delivery(Payload):
    """This is one attempt in the App's delivery log. Attempts at the same event share a `guid`."""

    id: int
    guid: str
    delivered_at: datetime
    status: str
    status_code: int
    event: str
    installation_id: int | None = None
    repository_id: int | None = None

    @property
    def failed(self) -> bool:
        return not 200 <= self.status_code < 300  # A failed connection has the status code 0.


class PullRequest(Payload):
    head_sha: str = Field(validation_alias=AliasPath("head", "sha"))


class CheckAnnotation(Payload):
    annotation_level: str | None = None
    message: str | None = None


class PublicForkSettings(Payload):
    approval_policy: str


class PrivateForkSettings(Payload):
    run_workflows_from_fork_pull_requests: bool
    require_approval_for_fork_pr_workflows: bool


class Workflow(Payload):
    id: Id
    path: str
    state: str


class File(Payload):
    content: LongText = ""  # The content is in base64, and is empty for a file over 1 MB.


class Objection(Payload):
    field: str = ""
    code: str = ""
    message: str = ""


def _as_objections(errors: Any) -> Any:
    """Normalize `errors`, which may be a list of objects, a list of sentences, or one sentence."""
    listed = errors[:5] if isinstance(errors, list) else [errors]
    return [
        {"message": e} if isinstance(e, str) else e for e in listed if isinstance(e, str | dict)
    ]


class Complaint(Payload):
    """This is the body of an error reply. A 422 gives its cause only in `errors`."""

    message: LongText = ""
    errors: Annotated[tuple[Objection, ...], BeforeValidator(_as_objections)] = ()

    @property
    def text(self) -> str:
        causes = (": ".join(filter(None, [e.field, e.message or e.code])) for e in self.errors)
        detail = "; ".join(filter(None, map(_one_line, causes)))
        return (
            f"{_one_line(self.message)} ({detail})".strip() if detail else _one_line(self.message)
        )


def _one_line(text: str) -> str:
    return " ".join(text[:300].split()).rstrip(".")


def _status(status: str | None, conclusion: str | None) -> Status:
    """Map a status. An unknown status counts as pending, which is watched but is not demand."""
    return _STATUSES.get(status or "") or (Status.COMPLETED if conclusion else Status.PENDING)


def epoch(time: datetime | None, default: float) -> float:
    return time.timestamp() if time and time.tzinfo else default
