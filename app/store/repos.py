"""Reads and writes the rows of installations and repos."""

import json
from dataclasses import astuple
from pathlib import Path

from app.model.directory import Installation, Repo, RepoDirectory
from app.store.database import Database
from app.store.file import reading
from app.store.rows import as_json, replacing_rows


def has_installations(path: Path) -> bool:
    """Tell whether the database at `path` knows of an installation, without creating the file."""
    if not (path.exists() and path.stat().st_size):
        return False
    with reading(path) as connection:
        return connection.execute("SELECT 1 FROM installations").fetchone() is not None


async def load_directory(database: Database) -> RepoDirectory:
    installations = await database.read("SELECT * FROM installations")
    repos = await database.read("SELECT * FROM repos")
    former_names = await database.read("SELECT * FROM former_repo_names")
    return RepoDirectory(
        {row[0]: _installation(*row) for row in installations},
        {
            id: Repo(id, name, installation_id, *map(bool, flags))
            for id, name, installation_id, *flags in repos
        },
        {row["name"]: row["repo_id"] for row in former_names},
    )


def _installation(
    id: int, account: str, is_org: int, permissions: str, suspended: int, selected: int | None
) -> Installation:
    flags = bool(suspended), None if selected is None else bool(selected)
    return Installation(id, account, bool(is_org), json.loads(permissions), *flags)


async def save_directory(database: Database, old: RepoDirectory, new: RepoDirectory) -> None:
    installations = [
        (
            each.id,
            each.account,
            each.is_org,
            as_json(each.permissions),
            each.suspended,
            each.selected,
        )
        for each in new.installations.values()
    ]
    repos = [astuple(repo) for repo in new.repos.values() if repo != old.repos.get(repo.id)]
    statements = replacing_rows("repos", repos)
    if new.installations != old.installations:
        statements.append(("DELETE FROM installations", ()))
        statements += replacing_rows("installations", installations)
    if new.former_names != old.former_names:
        statements.append(("DELETE FROM former_repo_names", ()))
        statements += replacing_rows("former_repo_names", list(new.former_names.items()))
    await database.write_all(statements)
