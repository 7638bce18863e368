"""Holds the App, accounts, installations and repos. Every change sends GitHub's webhook for it."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Literal

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from app.simulator.model import (
    Account,
    Permissions,
    SimApp,
    SimInstallation,
    SimRepo,
    SimRunnerGroup,
)
from app.simulator.shapes import Shapes, identity, repo_summary
from app.simulator.timers import SimTimers
from app.simulator.webhooks import WebhookSender

PERMISSIONS = {
    "actions": "read",
    "administration": "write",
    "contents": "read",
    "metadata": "read",
    "organization_self_hosted_runners": "write",
}
EVENTS = ("repository", "workflow_job", "workflow_run")
WORKFLOW = """\
name: CI
on: push
jobs:
  build:
    runs-on: self-hosted
    steps:
      - run: make
"""


@cache
def app_key() -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)


def _pem() -> str:
    pkcs1 = serialization.PrivateFormat.TraditionalOpenSSL
    plain = serialization.NoEncryption()
    return app_key().private_bytes(serialization.Encoding.PEM, pkcs1, plain).decode()


class World:
    """One GitHub with at most one App. Names are looked up in lower case."""

    def __init__(self, clock: Callable[[], float], seed: int) -> None:
        self.timers = SimTimers(clock)
        self.shapes = Shapes(self.now)
        self.webhooks = WebhookSender(self.timers, self.shapes, seed)
        self.accounts: dict[str, Account] = {}
        self.repos: dict[int, SimRepo] = {}
        self.repo_names: dict[str, SimRepo] = {}  # Former names are included.
        self.installations: dict[int, SimInstallation] = {}
        self.created_app: SimApp | None = None
        self._ids = itertools.count(1001)

    @property
    def app(self) -> SimApp:
        if self.created_app is None:
            raise LookupError("there is no App yet: call create_app()")
        return self.created_app

    @property
    def web_url(self) -> str:
        return self.shapes.web

    @property
    def api_url(self) -> str:
        return self.shapes.api

    def now(self) -> float:
        return self.timers.now()

    def create_app(
        self,
        name: str = "Stablehand",
        *,
        owner: str = "acme",
        webhook_url: str | None = None,
        webhook_secret: str | None = "simulated-webhook-secret",
        permissions: Permissions = PERMISSIONS,
        events: Sequence[str] = EVENTS,
    ) -> SimApp:
        """Make the App, in place of any earlier one and its installations."""
        for installation in self.installations.values():
            installation.account.installation = None
        self.installations.clear()
        self.created_app = self.webhooks.app = SimApp(
            id=next(self._ids),
            name=name,
            slug=re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-"),
            owner=self.add_account(owner),
            pem=_pem(),
            permissions=dict(permissions),
            events=list(events),
            webhook_url=webhook_url,
            webhook_secret=webhook_secret,
        )
        return self.created_app

    def add_account(self, login: str, *, user: bool = False) -> Account:
        """Return the named account, and make it if it is new. An organization gets group 1."""
        if login.lower() not in self.accounts:
            account = Account(next(self._ids), login, "User" if user else "Organization")
            if not user:
                account.groups[1] = SimRunnerGroup(1, "Default")
            self.accounts[login.lower()] = account
        return self.accounts[login.lower()]

    def add_group(
        self,
        org: str,
        name: str,
        *,
        visibility: Literal["all", "selected", "private"] = "all",
        allows_public_repositories: bool = False,
        repos: Iterable[SimRepo] = (),
    ) -> SimRunnerGroup:
        group = SimRunnerGroup(
            next(self._ids), name, visibility, allows_public_repositories, list(repos)
        )
        self.add_account(org).groups[group.id] = group
        return group

    def add_repo(
        self, full_name: str, *, private: bool = True, workflows: dict[str, str] | None = None
    ) -> SimRepo:
        """Add a repo. `workflows` maps file names to their text, and defaults to one `ci.yml`."""
        login, name = full_name.split("/")
        files = {"ci.yml": WORKFLOW} if workflows is None else workflows
        repo = SimRepo(next(self._ids), self.add_account(login), name, private, files)
        self.repos[repo.id] = self.repo_names[full_name.lower()] = repo
        if (installation := repo.owner.installation) and installation.covers(repo):
            self._announce_selection(installation, "added", repo)
        return repo

    def fork(self, repo: SimRepo) -> SimRepo:
        owner = self.add_account("contributor", user=True)
        return SimRepo(repo.id + 10**8, owner, repo.name, repo.private, repo.workflows, fork=True)

    def repos_of(self, installation: SimInstallation) -> list[SimRepo]:
        return [repo for repo in self.repos.values() if installation.covers(repo)]

    def install(
        self,
        login: str,
        *,
        repos: Iterable[SimRepo] | None = None,
        permissions: Permissions | None = None,
    ) -> SimInstallation:
        account = self.add_account(login)
        if account.installation:
            raise ValueError(f"the App is already installed on {login}")
        selected = None if repos is None else set(repos)
        installation = SimInstallation(
            next(self._ids), account, self._grantable(account, permissions), selected
        )
        account.installation = self.installations[installation.id] = installation
        self._announce(installation, "created")
        return installation

    def accept(self, installation: SimInstallation, permissions: Permissions | None = None) -> None:
        """Have the owner accept these permissions, or else the App's current ones."""
        installation.permissions = self._grantable(installation.account, permissions)
        self._announce(installation, "new_permissions_accepted")

    def suspend(self, installation: SimInstallation) -> None:
        installation.suspended_at = self.now()
        self._announce(installation, "suspend")

    def unsuspend(self, installation: SimInstallation) -> None:
        installation.suspended_at = None
        self._announce(installation, "unsuspend")

    def uninstall(self, installation: SimInstallation) -> None:
        del self.installations[installation.id]
        installation.account.installation = None
        self._announce(installation, "deleted")

    def select(self, installation: SimInstallation, repos: Iterable[SimRepo] | None) -> None:
        """Change which repos the App is installed on; None is all of them."""
        before = self.repos_of(installation)
        installation.selected = None if repos is None else set(repos)
        after = self.repos_of(installation)
        for repo in sorted(set(before) ^ set(after), key=lambda repo: repo.id):
            self._announce_selection(installation, "added" if repo in after else "removed", repo)

    def rename(self, repo: SimRepo, name: str) -> None:
        changes = {"repository": {"name": {"from": repo.name}}}
        repo.name = name
        self.repo_names[repo.full_name.lower()] = repo
        self.webhooks.about_repo(repo, "repository", "renamed", lambda: {"changes": changes})

    def rename_account(self, account: Account, login: str) -> None:
        changes = {"login": {"from": account.login}}
        self.accounts[login.lower()] = self.accounts.pop(account.login.lower())
        account.login = login
        self.repo_names |= {repo.full_name.lower(): repo for repo in self.repos.values()}
        if account.installation:
            self.webhooks.about_installation(
                account.installation,
                "installation_target",
                "renamed",
                installation=identity("I", account.installation.id),
                account=self.shapes.user(account),
                target_type=account.type,
                changes=changes,
            )

    def transfer(self, repo: SimRepo, login: str) -> None:
        """Move a repo to another account. Only the new owner's installation gets a webhook."""
        if repo.owner.type == "User":
            former = {"user": self.shapes.user(repo.owner)}
        else:
            former = {"organization": self.shapes.organization(repo.owner)}
        repo.owner = self.add_account(login)
        self.repo_names[repo.full_name.lower()] = repo
        changes = {"owner": {"from": former}}
        self.webhooks.about_repo(repo, "repository", "transferred", lambda: {"changes": changes})

    def archive(self, repo: SimRepo, archived: bool = True) -> None:
        repo.archived = archived
        self.webhooks.about_repo(repo, "repository", "archived" if archived else "unarchived")

    def set_private(self, repo: SimRepo, private: bool) -> None:
        repo.private = private
        self.webhooks.about_repo(repo, "repository", "privatized" if private else "publicized")

    def _grantable(self, account: Account, permissions: Permissions | None) -> Permissions:
        asked = self.app.permissions if permissions is None else permissions
        return {"metadata": "read"} | {
            key: level
            for key, level in asked.items()
            if account.type == "Organization" or not key.startswith("organization_")
        }

    def _announce(self, installation: SimInstallation, action: str) -> None:
        repos = [repo_summary(repo) for repo in self.repos_of(installation)]
        self.webhooks.about_installation(installation, "installation", action, repositories=repos)

    def _announce_selection(
        self, installation: SimInstallation, action: str, repo: SimRepo
    ) -> None:
        self.webhooks.about_installation(
            installation,
            "installation_repositories",
            action,
            repository_selection=installation.selection,
            repositories_added=[repo_summary(repo)] if action == "added" else [],
            repositories_removed=[repo_summary(repo)] if action == "removed" else [],
            requester=None,
        )
