"""Makes every call that Stablehand needs of GitHub. A failed call raises a GitHubError."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from app.clock import Clock
from app.github import payloads
from app.github.auth import AsApp, AsInstallation
from app.github.budget import Budget, Priority, Quota
from app.github.errors import GitHubError, NameTaken, NotFound, RunnerBusy
from app.github.pace import REPO_LISTING
from app.github.pages import PAGE_SIZE, Listing, Page, Pages, PageSize, page_of, readable
from app.github.payloads import Delivery, Download, GroupPayload, Registered
from app.github.reader import Query, RepoReader, repo_names
from app.github.transport import Call, Reply, Transport, headers_for
from app.model.directory import RUNNER_PERMISSION, Installation, Repo, RunnerGroup
from app.model.instance import Release
from app.model.problem import Problem
from app.settings.credentials import Credentials
from app.settings.live import LiveSettings

PUBLIC_API, PUBLIC_DOWNLOADS = "https://api.github.com", "https://github.com/"

Owner = Repo | Installation


class ListedRepo(NamedTuple):
    id: int
    repo: Repo
    pushed_at: float
    open_issues: int  # GitHub counts pull requests as issues.


class GitHub:
    def __init__(self, settings: LiveSettings, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._identity: object = None
        self._installations: dict[int, AsInstallation] = {}
        self._pages = Pages(clock)
        # The key is an installation's id.
        self.repo_page_sizes = defaultdict[int, PageSize](partial(PageSize, clock))

    async def __aenter__(self) -> Self:
        self._transport = Transport(self._clock, lambda: self._settings.network)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._transport.close()

    @property
    def configured(self) -> bool:
        return self._settings.credentials.private_key is not None

    @property
    def clock_skew(self) -> float | None:
        """This is GitHub's time minus ours, to the second. It is None before the first reply."""
        return self._transport.clock_skew

    @property
    def quotas(self) -> dict[int, Quota]:
        """This maps an installation's id to its quota, if GitHub has stated one."""
        quotas = ((id, caller.budget.quota) for id, caller in self._installations.items())
        return {id: quota for id, quota in quotas if quota}

    @property
    def errors(self) -> dict[int | None, Problem]:
        """This has an error for each installation id whose calls fail. None stands for the App."""
        if not self.configured:
            return {}
        reports: dict[int | None, Problem | None] = {None: self._as_app().last_error.report}
        reports |= {id: caller.last_error.report for id, caller in self._installations.items()}
        return {id: report for id, report in reports.items() if report}

    async def convert_manifest(self, api_url: str, code: str) -> payloads.NewApp:
        call = Call("POST", "/app-manifests/{code}/conversions", {"code": code})
        reply = await self._transport.send(api_url, call, headers_for(), Budget(self._clock))
        return reply.parse(payloads.NewApp)

    async def check_app(self, api_url: str, credentials: Credentials) -> payloads.App:
        """Try credentials that are not saved yet."""
        caller = AsApp(self._transport, self._clock, api_url, *_app_and_key(credentials))
        return (await caller.send(Call("GET", "/app"))).parse(payloads.App)

    async def app(self) -> payloads.App:
        return (await self._as_app().send(Call("GET", "/app"))).parse(payloads.App)

    async def hook_config(self) -> payloads.HookConfig | None:
        """Return the webhook's settings, or None if the App has no active webhook."""
        with suppress(NotFound):
            reply = await self._as_app().send(Call("GET", "/app/hook/config"))
            return reply.parse(payloads.HookConfig)
        return None

    async def deliveries(self, pages: int = 1, until: int | None = None) -> list[Delivery]:
        """Return the delivery log, newest first, down to the delivery whose id is `until`."""
        found: list[Delivery] = []
        call = Call("GET", "/app/hook/deliveries", query={"per_page": PAGE_SIZE})
        for _ in range(pages):
            try:
                reply = await self._as_app().send(call)
            except NotFound:  # The App has no webhook, or the server keeps no log.
                break
            for delivery in filter(None, reply.parse_list(Delivery)):
                if delivery.id == until:
                    return found
                found.append(delivery)
            if reply.next_query is None:
                break
            call = replace(call, query=reply.next_query)
        return found

    async def redeliver(self, delivery_id: int) -> None:
        call = Call("POST", "/app/hook/deliveries/{id}/attempts", {"id": delivery_id})
        await self._as_app().send(call)

    async def installations(self) -> list[Installation]:
        """List the installations, except those on an enterprise, which have no repos."""
        found: list[Installation] = []
        query: Mapping[str, str | int] | None = {"per_page": PAGE_SIZE}
        while query is not None:
            reply = await self._as_app().send(Call("GET", "/app/installations", query=query))
            listed = readable(reply.parse_list(payloads.InstallationPayload))
            found += (self._noted(each) for each in listed if each.target_type != "Enterprise")
            query = reply.next_query
        for id in self._installations.keys() - {each.id for each in found if not each.suspended}:
            # No later call would clear this error.
            self._installations[id].last_error.report = None
        return found

    async def installation(self, id: int) -> Installation:
        reply = await self._as_app().send(Call("GET", "/app/installations/{id}", {"id": id}))
        return self._noted(reply.parse(payloads.InstallationPayload))

    async def repos(self, installation_id: int, priority: Priority = Priority.LAUNCH) -> list[Repo]:
        return [each.repo for each in await self.listed_repos(installation_id, priority)]

    async def listed_repos(self, installation_id: int, priority: Priority) -> list[ListedRepo]:
        with self.repo_page_sizes[installation_id].trying() as size:
            call = Call("GET", REPO_LISTING, query={"per_page": size}, priority=priority)
            return await self._repos(installation_id, call)

    async def repo_page(self, installation_id: int, resume: Query | None) -> Page[ListedRepo]:
        caller = self._as_installation(installation_id)
        with self.repo_page_sizes[installation_id].trying() as size:
            query = resume or {"per_page": size}
            call = Call("GET", REPO_LISTING, query=query, priority=Priority.HINT)
            return await self._pages.one(caller, call, partial(_repo_page, installation_id))

    def budget(self, installation_id: int) -> Budget:
        return self._as_installation(installation_id).budget

    def reader(self, repo: Repo, priority: Priority) -> RepoReader:
        return RepoReader(self._as_owner(repo), self._pages, self._clock, repo, priority)

    async def turn(self, installation_id: int, priority: Priority) -> None:
        """Wait until an installation's budget has room at this priority."""
        await self._as_installation(installation_id).turn(priority)

    async def register_jit(
        self, owner: Owner, name: str, labels: Iterable[str], group_id: int
    ) -> tuple[int, str]:
        """Return the new runner's id, and its secret just-in-time config."""
        body = {"name": name, "labels": list(labels), "runner_group_id": group_id}
        try:
            reply = await self._send(owner, "POST", "/generate-jitconfig", body)
        except GitHubError as error:
            if error.status == 409:
                raise NameTaken(f"GitHub already has a runner named {name}.", 409) from None
            raise
        runner = reply.parse(payloads.JitRunner)
        return runner.runner_id, runner.encoded_jit_config

    async def registration_token(self, owner: Owner) -> str:
        return (await self._send(owner, "POST", "/registration-token")).parse(payloads.Token).token

    async def runners(self, owner: Owner, name: str | None = None) -> list[Registered]:
        """Return the whole list of runners, and never only a part of it."""
        return await self._pages.whole(
            self._as_owner(owner),
            replace(_runners_call(owner, "GET"), query={"name": name} if name else {}),
            lambda reply: page_of(reply, Listing[Registered], lambda runner: runner),
        )

    async def delete_runner(self, owner: Owner, runner_id: int) -> None:
        """Raise NotFound if the runner is gone, and also if GitHub hides it from the App."""
        try:
            await self._send(owner, "DELETE", "/{id}", id=runner_id)
        except GitHubError as error:
            if error.status == 422:
                raise RunnerBusy("GitHub says that the runner is running a job.", 422) from None
            raise

    async def runner(self, owner: Owner, runner_id: int) -> Registered:
        return (await self._send(owner, "GET", "/{id}", id=runner_id)).parse(Registered)

    async def remove_labels(self, owner: Owner, runner_id: int) -> None:
        """Remove all labels but the read-only ones, such as `self-hosted`."""
        await self._send(owner, "DELETE", "/{id}/labels", id=runner_id)

    async def add_labels(self, owner: Owner, runner_id: int, labels: Iterable[str]) -> None:
        await self._send(owner, "POST", "/{id}/labels", {"labels": list(labels)}, id=runner_id)

    async def runner_downloads(self, owner: Owner) -> list[Download]:
        return readable((await self._send(owner, "GET", "/downloads")).parse_list(Download))

    async def runner_release(self, owner: Owner, listed: Release, version: str) -> Release:
        """Find a version other than the one that GitHub lists.

        Its URL follows the same pattern, and its checksum is in its release notes.
        """
        url = listed.url.replace(listed.version, version)
        call = Call("GET", "/repos/actions/runner/releases/tags/v{version}", {"version": version})
        is_elsewhere = self._settings.current.github.api_url != PUBLIC_API
        try:
            if is_elsewhere and url.startswith(PUBLIC_DOWNLOADS):
                reply = await self._ask_public_github(call)
            else:
                reply = await self._as_owner(owner).send(call)
            sha256 = reply.parse(payloads.ReleaseNotes).checksum(listed.platform)
        # An Enterprise Server that serves the packages itself has no release notes.
        except NotFound:
            sha256 = None
        return replace(listed, version=version, url=url, sha256=sha256)

    async def _ask_public_github(self, call: Call) -> Reply:
        """Ask github.com anonymously, so it gets no enterprise's token and sets no clock skew."""
        transport = Transport(self._clock, lambda: self._settings.network)
        try:
            return await transport.send(PUBLIC_API, call, headers_for(), Budget(self._clock))
        finally:
            await transport.close()

    async def runner_deprecation(self, owner: Owner, version: str) -> payloads.Deprecation | None:
        """Return None from an Enterprise Server, which has no cut-off."""
        try:
            reply = await self._send(owner, "GET", "/deprecations/{version}", version=version)
        except NotFound:
            return None
        return reply.parse(payloads.Deprecation)

    async def runner_groups(self, installation: Installation) -> list[RunnerGroup]:
        """List the groups, the default first. An enterprise's groups take no runner of ours."""
        call = Call(
            "GET",
            "/orgs/{org}/actions/runner-groups",
            {"org": installation.account},
            needs=f"{RUNNER_PERMISSION['org']}: read",
        )
        groups = await self._pages.whole(
            self._as_owner(installation),
            call,
            lambda reply: page_of(reply, Listing[GroupPayload], lambda group: group),
        )
        groups = sorted((g for g in groups if not g.inherited), key=lambda g: not g.default)
        return [await self._group(installation.id, call, group) for group in groups]

    async def _group(self, installation_id: int, groups: Call, group: GroupPayload) -> RunnerGroup:
        repo_ids = None
        if group.visibility == "selected":
            call = replace(groups, path=f"{groups.path}/{group.id}/repositories")
            repo_ids = frozenset(repo.id for repo in await self._repos(installation_id, call))
        allows_public = group.allows_public_repositories and group.visibility != "private"
        workflows = tuple(group.selected_workflows) if group.restricted_to_workflows else None
        return RunnerGroup(group.id, group.name, allows_public, repo_ids, workflows)

    async def _repos(self, installation_id: int, call: Call) -> list[ListedRepo]:
        caller = self._as_installation(installation_id)
        return await self._pages.whole(caller, call, partial(_repo_page, installation_id))

    async def _send(
        self, owner: Owner, method: str, tail: str, body: Any = None, **names: int | str
    ) -> Reply:
        call = _runners_call(owner, method, tail, body)
        return await self._as_owner(owner).send(replace(call, names={**call.names, **names}))

    def _noted(self, payload: payloads.InstallationPayload) -> Installation:
        self._as_installation(payload.id).granted(payload.permissions)
        return payload.to_installation()

    def _as_app(self) -> AsApp:
        """Return the App's caller, and start afresh if the settings name another App or server."""
        api_url = self._settings.current.github.api_url
        app_id, key = _app_and_key(self._settings.credentials)
        if (identity := (api_url, app_id, key.public_key())) != self._identity:
            self._identity = identity
            self._app = AsApp(self._transport, self._clock, api_url, app_id, key)
            self._installations = {}
        return self._app

    def _as_installation(self, id: int) -> AsInstallation:
        app = self._as_app()
        if id not in self._installations:
            self._installations[id] = AsInstallation(
                app, self._clock, id, lambda: self._settings.current.poll.budget_share
            )
        return self._installations[id]

    def _as_owner(self, owner: Owner) -> AsInstallation:
        if isinstance(owner, Installation):
            return self._as_installation(owner.id)
        if owner.installation_id is None:
            raise GitHubError(f"The App is not installed on {owner.name}.")
        return self._as_installation(owner.installation_id)


def _repo_page(installation_id: int, reply: Reply) -> Page[ListedRepo]:
    def convert(repo: payloads.ListedRepoPayload) -> ListedRepo:
        pushed_at = payloads.epoch(repo.pushed_at, 0)
        return ListedRepo(repo.id, repo.to_repo(installation_id), pushed_at, repo.open_issues_count)

    return page_of(reply, Listing[payloads.ListedRepoPayload], convert)


def _app_and_key(credentials: Credentials) -> tuple[int, RSAPrivateKey]:
    if credentials.app_id is None or credentials.private_key is None:
        raise GitHubError("No GitHub App is set up yet.")
    return credentials.app_id, credentials.private_key


def _runners_call(owner: Owner, method: str, tail: str = "", body: Any = None) -> Call:
    if isinstance(owner, Repo):
        path, names = "/repos/{owner}/{repo}", repo_names(owner)
    else:
        path, names = "/orgs/{org}", {"org": owner.account}
    permission = RUNNER_PERMISSION["repo" if isinstance(owner, Repo) else "org"]
    needs = f"{permission}: {'read' if method == 'GET' else 'write'}"
    return Call(method, f"{path}/actions/runners{tail}", names, body=body, needs=needs)
