"""The migration of the runner records that database format 5 wrote.

Format 5 kept only a digest of the pool's settings where a record now has the whole spec. The spec
must come from the settings, and the spare copies need it too, so this migration cannot be SQL.
"""

from dataclasses import replace
from typing import Any

from app.model.directory import Target
from app.model.runner import Presence, State, Wanted
from app.model.spec import Lifecycle, RunnerSpec, digest
from app.settings import Settings
from app.settings.builds import build_of, env_hash_of


def migrate(record: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """Return a record of format 5 with the fields that a runner has today."""
    wanted = Wanted.DRAINED if record["draining"] else Wanted.RUNNING
    if record["leaving"] or record["state"] == State.RETIRING:
        wanted = Wanted.REMOVED
    presence = Presence.ABSENT if record["state"] == State.UNREGISTERED else None
    return record | {"spec": _spec(record, settings), "wanted": wanted, "presence": presence}


def _spec(record: dict[str, Any], settings: Settings) -> RunnerSpec:
    spec = RunnerSpec(Lifecycle(record["kind"]), Target(*record["target"]), tuple(record["labels"]))
    pool, host = settings.pools.get(record["pool"]), settings.hosts.get(record["host"])
    if pool is None or host is None:
        return spec
    spec = replace(spec, group=pool.runner_group, trust=pool.trust, build=build_of(pool, host))
    digested = (pool.repos, pool.events, pool.allow_public, pool.allow_forks, pool.env)
    if record["recipe"] == digest(digested, pool.scope, pool.runner_group) and not pool.branches:
        return replace(spec, env_hash=env_hash_of(pool, host))
    # The pool has changed since the runner was made. A missing `env_hash` gets the runner
    # restarted, and clearing these permissions gets it replaced if the pool now admits public repos
    # or forks.
    return replace(spec, trust=replace(spec.trust, allow_public=False, allow_forks=False))
