"""Builds the sections that set-up adds to the config file."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from app.model.directory import RUNNER_PERMISSION, Installation, Scope
from app.settings import Settings, SettingsError
from app.web.setup.answers import HostAnswers
from app.web.setup.files import Entry, Table
from app.web.setup.machine import Survey

HOST = "local"
APP_KEYS = ("app_id", "private_key_file", "webhook_secret_file")

# This maps a table's name to the keys that set-up wrote in it.
Written = Mapping[str, Sequence[str]]


def secret_files(settings: Settings, app_id: int) -> tuple[Path, Path]:
    """Return the paths for an App's key and secret.

    They hold its id, so no App overwrites another.
    """
    return settings.state_dir / f"app-{app_id}.pem", settings.state_dir / f"app-{app_id}.secret"


def for_app(settings: Settings, github_url: str, app_id: int, has_secret: bool) -> Table:
    key_file, secret_file = secret_files(settings, app_id)
    entries = [Entry("url", github_url)] if github_url != settings.github.url else []
    entries += [Entry("app_id", app_id), Entry("private_key_file", str(key_file))]
    if has_secret:
        entries.append(Entry("webhook_secret_file", str(secret_file)))
    return Table("github", entries, "the App that Stablehand acts as")


def without_app(written: Written) -> list[Table]:
    """Remove the App, and also set-up's hosts and pool, whose scope was chosen for that App."""
    keys = (*APP_KEYS, *written.get("github", ()))
    return [Table("github", [Entry(key, None) for key in keys]), *replacing(written, [])]


def for_host(
    answers: HostAnswers, machine: Survey, installations: Sequence[Installation]
) -> list[Table]:
    name = "cluster" if answers.choice == "kubernetes" else HOST
    entries = _backend(answers, machine)
    if answers.ceiling:
        entries.append(Entry("ceiling", answers.ceiling, "jobs at once"))
    folders = list(dict.fromkeys(filter(None, answers.runner_dirs)))
    adoption = [Entry("runner_dirs", folders, "adopted")]
    if folders and answers.choice in ("user", "trust"):
        entries, folders = entries + adoption, []
    tables = [Table(f"hosts.{name}", entries, "a place where runners run")]
    labels = _filled(answers.labels, "Label")
    pool = [Entry("labels", labels, "plus self-hosted, OS and CPU"), *_reach(installations)]
    if folders:
        tables.append(Table("hosts.adopted", adoption, "runners that were registered by hand"))
        pool.append(Entry("hosts", [name]))
    return [*tables, Table("pools.default", pool, "a label set; for private repos, and no forks")]


def keys_of(tables: Iterable[Table]) -> dict[str, list[str]]:
    return {table.name: [entry.key for entry in table.entries or ()] for table in tables}


def replacing(written: Written, tables: Sequence[Table]) -> list[Table]:
    """Return the edits that put `tables` in place of those that earlier answers made."""
    keys = keys_of(tables)
    gone = [Table(name, None) for name in written if name != "github" and name not in keys]

    def cleared(table: Table) -> Table:
        stale = (key for key in written.get(table.name, ()) if key not in keys[table.name])
        return replace(
            table, entries=[*(Entry(key, None) for key in stale), *(table.entries or ())]
        )

    return [*gone, *map(cleared, tables)]


def _reach(installations: Sequence[Installation]) -> list[Entry]:
    """Choose the scope that most installations have granted, and limit the pool to their repos."""

    def granting(scope: Scope) -> list[Installation]:
        able = (each for each in installations if each.is_org or scope == "repo")
        return [each for each in able if each.may(RUNNER_PERMISSION[scope], "write")]

    scope: Scope = "org" if len(granting("org")) >= len(granting("repo")) else "repo"
    if not (served := granting(scope)):
        first = installations[0]
        needed = "Self-hosted runners or Administration" if first.is_org else "Administration"
        raise SettingsError(
            f"The App cannot register runners on {first.account}. Give it permission to write "
            f"{needed}, and accept the change there."
        )
    entries = [Entry("scope", scope, "where runners are registered: org or repo")]
    if len(served) < len(installations):
        repos = [f"{each.account}/*" for each in served]
        entries.append(Entry("repos", repos, "where the App may register them"))
    return entries


def _backend(answers: HostAnswers, machine: Survey) -> list[Entry]:
    if answers.choice == "docker":
        if not machine.engine_url:
            raise SettingsError("The container engine no longer answers.")
        return [Entry("backend", "docker", "a container per job"), Entry("url", machine.engine_url)]
    if answers.choice == "kubernetes":
        _filled(answers.ceiling, "Jobs at once")
        namespace = Entry("namespace", _filled(answers.namespace, "Namespace"))
        return [Entry("backend", "kubernetes", "a Pod per job"), namespace]
    if answers.choice == "vm":
        image = Entry("image", _filled(answers.image, "Image"), "what each guest is a clone of")
        return [Entry("backend", "vm", "a virtual machine per job"), image]
    if answers.choice == "user":
        user = _filled(answers.run_as, "Users for jobs")
        is_group = answers.run_as.startswith("%")
        remark = "each runner gets one of these users" if is_group else "all jobs share this user"
        root, trust = answers.shared_root, Entry("run_as", user, remark)
    else:
        root, trust = answers.own_root, Entry("trust_jobs", True, "jobs can read the App's key")
    return [Entry("backend", "process"), Entry("root", _filled(root, "Folder for runners")), trust]


def _filled(answer: object, field: str) -> object:
    if not answer:
        raise SettingsError(f"{field}: fill it in.")
    return answer
