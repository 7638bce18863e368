"""The sections that set-up adds to the config file."""

from collections.abc import Iterable
from pathlib import Path

from app.model.directory import RUNNER_PERMISSION, Installation, Scope
from app.settings import Settings, SettingsError
from app.web.setup.answers import HostAnswers
from app.web.setup.files import Entry, Table
from app.web.setup.machine import Machine

HOST = "local"


def secret_files(settings: Settings, app_id: int) -> tuple[Path, Path]:
    """Named after the App, so that a second attempt cannot overwrite the key of the first."""
    return settings.state_dir / f"app-{app_id}.pem", settings.state_dir / f"app-{app_id}.secret"


def for_app(settings: Settings, github_url: str, app_id: int, has_secret: bool) -> Table:
    key_file, secret_file = secret_files(settings, app_id)
    entries = [Entry("url", github_url)] if github_url != settings.github.url else []
    entries += [Entry("app_id", app_id), Entry("private_key_file", str(key_file))]
    if has_secret:
        entries.append(Entry("webhook_secret_file", str(secret_file)))
    return Table("github", "The GitHub App that Stablehand acts as.", entries)


def for_host(answers: HostAnswers, machine: Machine, scope: Scope) -> list[Table]:
    name = "cluster" if answers.choice == "kubernetes" else HOST
    entries = [*_backend(answers, machine), Entry("ceiling", answers.ceiling, "jobs at once")]
    folders = list(dict.fromkeys(filter(None, answers.runner_dirs)))
    adoption = [Entry("runner_dirs", folders, "adopted")]
    if folders and answers.choice in ("user", "trust"):
        entries, folders = entries + adoption, []
    tables = [Table(f"hosts.{name}", "A host is a place where runners run.", entries)]
    pool = [
        Entry("labels", answers.label.replace(",", " ").split(), "plus self-hosted, OS and CPU"),
        Entry("scope", scope, "where runners are registered: org or repo"),
    ]
    if folders:
        tables.append(Table("hosts.adopted", "Runners that were registered by hand.", adoption))
        pool.append(Entry("hosts", [name]))
    comment = "A pool is a label set. This one serves private repos, and no forks."
    return [*tables, Table("pools.default", comment, pool)]


def scope_for(installations: Iterable[Installation]) -> Scope:
    """From what was really granted, which also answers for an App made by hand."""
    granted = [
        each.is_org and each.may(RUNNER_PERMISSION["org"], "write") for each in installations
    ]
    return "org" if all(granted) else "repo"


def _backend(answers: HostAnswers, machine: Machine) -> list[Entry]:
    if answers.choice == "docker":
        if not machine.engine_url:
            raise SettingsError("The container engine no longer answers.")
        return [Entry("backend", "docker", "a container per job"), Entry("url", machine.engine_url)]
    if answers.choice == "kubernetes":
        namespace = Entry("namespace", _filled(answers.namespace, "Namespace"))
        return [Entry("backend", "kubernetes", "a Pod per job"), namespace]
    if answers.choice == "user":
        user = _filled(answers.run_as, "User for jobs")
        root, trust = answers.shared_root, Entry("run_as", user, "jobs run as this user")
    else:
        root, trust = answers.own_root, Entry("trust_jobs", True, "jobs can read the App's key")
    return [Entry("backend", "process"), Entry("root", _filled(root, "Folder for runners")), trust]


def _filled(text: str, field: str) -> str:
    if not text:
        raise SettingsError(f"{field}: fill it in.")
    return text
