"""Finds the settings under which one job can reach what another job was trusted with. No I/O."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import astuple

from app.model.problem import Problem, error
from app.settings import Pool, ProcessHost, Settings

_PLAINLY_NO_SECRET = re.compile(r"~/\S*|/[A-Z]?[a-z]+(/\S*)?|[\d.]{0,5}|[Tt]rue|[Ff]alse")
_USE_A_GROUP = (
    'Run `stablehand hosts users`, and set `run_as = "%stablehand-jobs"` in [hosts.{host}], '
    "so that each runner has a user of its own."
)


def sharing_problems(settings: Settings) -> Iterator[Problem]:
    by_user: dict[object, list[tuple[str, str]]] = defaultdict(list)
    for pool_name, pool in settings.pools.items():
        for name in settings.hosts_of(pool):
            if isinstance(host := settings.hosts[name], ProcessHost):
                if pool.allow_forks and pool.persistent:
                    yield _forks_persist(pool_name, name)
                if not host.job_group:
                    by_user[host.machine, host.run_as].append((name, pool_name))
    for served in by_user.values():
        if risk := _risk(served, settings):
            name = served[0][0]
            host = settings.hosts[name]
            user = host.build.user or "Stablehand's own user (`trust_jobs`)"
            headline = f"All jobs on host {name} run as {user}, so {risk}."
            step = _USE_A_GROUP.format(host=name)
            yield error("isolation", f"shared-user:{name}", headline, step)


def _risk(served: list[tuple[str, str]], settings: Settings) -> str | None:
    """`served` lists the hosts and pools whose jobs run as one user."""
    pools = {name: settings.pools[name] for _, name in served}
    forks = [name for name, pool in pools.items() if pool.allow_forks]
    if forks and not settings.hosts[served[0][0]].build.user:
        return f"the forks that pool {forks[0]} allows can change all that Stablehand runs"
    for name, pool in pools.items():
        for other_name, other in pools.items():
            if name != other_name and (pool.allow_forks or _differ_in_trust(pool, other)):
                return (
                    f"a job of pool {name} can read and change the jobs of pool {other_name}, "
                    "which trusts other code"
                )
    envs = {(host, pool): {**settings.hosts[host].env, **pools[pool].env} for host, pool in served}
    for (_, name), env in envs.items():
        for (_, other_name), other_env in envs.items():
            if withheld := _withheld(env, other_env):
                return f"a job of pool {other_name} can read {withheld} in the `env` of pool {name}"
    return None


def _differ_in_trust(one: Pool, other: Pool) -> bool:
    def normal(pool: Pool) -> object:
        return [set(rule) if isinstance(rule, tuple) else rule for rule in astuple(pool.trust)]

    return normal(one) != normal(other)


def _withheld(env: Mapping[str, str], other: Mapping[str, str]) -> str | None:
    """Name a variable that may hold a secret, and that the other pool is not given."""
    private = (name for name, value in env.items() if other.get(name) != value)
    return next((name for name in private if not _PLAINLY_NO_SECRET.fullmatch(env[name])), None)


def _forks_persist(pool: str, host: str) -> Problem:
    return error(
        "isolation",
        f"forks-persist:{pool}:{host}",
        f"Pool {pool} allows forks, and its runners on host {host} are persistent, so a fork's "
        "job can read what earlier jobs left, and change what later ones run.",
        f'Serve forks from a pool with `lifecycle = "ephemeral"`, and take `allow_forks` out of '
        f"[pools.{pool}].",
    )
