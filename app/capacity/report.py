"""Advice set beside the fleet as it is now: the one shape that the page, API and CLI all show."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from app.capacity.advice import WINDOWS_LISTED, Advice
from app.capacity.forecast import model as forecast
from app.capacity.forecast.model import Score
from app.capacity.forecast.prewarm import Prewarmer
from app.capacity.sizing import runners as sizing
from app.capacity.sizing.ceiling import slots, suggest
from app.capacity.work import DAY, Line
from app.model.directory import Repo, Target
from app.model.runner import Runner, State
from app.model.spec import Kind
from app.model.units import counted
from app.planner.limits.pools import supplies
from app.planner.snapshot import Snapshot
from app.settings import Pool, Settings

Row = dict[str, Any]


def report(
    advice: Advice, score: Score, prewarmer: Prewarmer, snapshot: Snapshot, settings: Settings
) -> Row:
    repos, hosts = _repos(advice, snapshot, settings), _hosts(advice, settings)
    room = slots(settings.hosts, settings)
    return {
        "verdict": f"{_more_runners(repos, advice.together, room)} {_more_jobs(hosts)}".strip(),
        "computed_at": advice.at,
        "fleet": {"want": advice.together, "slots": room},
        "sizing": repos,
        "hosts": hosts,
        "second_runners": [
            {"repo": advice.repo_names[second.repo_id], **second._asdict()}
            for second in advice.second_runners
        ],
        "forecast": {
            **_gate(score),
            "prewarm_enabled": settings.prewarm.enabled,
            "heat_map": advice.heat_map,
            "cron_faults": advice.cron_faults,
            "windows": _windows(advice, score, prewarmer, snapshot, settings),
        },
        "needs": {
            "days": sizing.PERIOD // DAY,
            "jobs": sizing.MIN_JOBS,
            "hours": sizing.MIN_HOURS,
            "weeks": forecast.WEEKS_NEEDED,
            "scored_days": forecast.SCORED_PERIOD // DAY,
            "windows": forecast.MIN_WINDOWS,
            "precision": forecast.MIN_PRECISION,
            "recall": forecast.MIN_RECALL,
        },
    }


def _repos(advice: Advice, snapshot: Snapshot, settings: Settings) -> list[Row]:
    """Those that lack the most runners first, and then the busiest."""
    runners: dict[Target, list[Runner]] = defaultdict(list)
    for runner in snapshot.runners:
        runners[runner.target].append(runner)
    limits = {name: _limit(pool, settings) for name, pool in settings.pools.items()}
    rows = []
    for line, size in advice.sizings.items():
        name = advice.repo_names[line.repo_id]
        repo = snapshot.directory.repos.get(line.repo_id) or Repo(line.repo_id, name, None)
        have = _have(line, [r for target in repo.targets for r in runners[target]], settings)
        limit = limits.get(line.pool or "")
        lacks = (size.want or 0) - have if limit is None else (size.uncapped or 0) - limit
        rows.append(
            {
                "repo": name,
                "pool": line.pool,
                "have": have,
                "on_demand": limit,
                "lacks": max(0, lacks),
                **vars(size),
            }
        )
    return sorted(rows, key=lambda row: (-row["lacks"], -row["jobs"]))


def _limit(pool: Pool, settings: Settings) -> int | None:
    """The most runners that an ephemeral pool would start for one repo."""
    if pool.persistent:
        return None
    limits = (slots(settings.hosts_of(pool), settings), pool.max, pool.max_per_repo)
    return min(limit for limit in limits if limit is not None)


def _have(line: Line, runners: Sequence[Runner], settings: Settings) -> int:
    if line.pool in settings.pools:
        return sum(supplies(runner, line.pool, settings.pools[line.pool]) for runner in runners)
    return sum(r.kind is Kind.ADOPTED and r.state is not State.UNREGISTERED for r in runners)


def _hosts(advice: Advice, settings: Settings) -> list[Row]:
    rows = []
    for name, host in settings.hosts.items():
        levels, ceiling = advice.levels.get(name, ()), settings.ceiling_of(name)
        suggested, reason = suggest(levels, ceiling, host.max_load_per_core)
        rows.append(
            {
                "name": name,
                "ceiling": ceiling,
                "suggested_ceiling": suggested,
                "reason": reason,
                "samples": sum(level.samples for level in levels),
                "levels": levels,
            }
        )
    return rows


def _more_runners(rows: Sequence[Row], together: int | None, room: int) -> str:
    short = list(dict.fromkeys(row["repo"] for row in rows if row["lacks"]))
    if len(short) == 1:
        return f"{short[0]} usually has work for more runners than it gets."
    if short:
        return f"{counted(len(short), 'repo')} usually have work for more runners than they get."
    if together and together > room:
        return f"Together the repos usually have {together} jobs at once, and the hosts run {room}."
    if not any(row["want"] for row in rows):
        return "There is not enough history yet to say how many runners this fleet needs."
    return "Every repo with enough history gets the runners that it usually needs."


def _more_jobs(hosts: Sequence[Row]) -> str:
    known = [host for host in hosts if host["suggested_ceiling"]]
    if over := [host["name"] for host in known if host["suggested_ceiling"] < host["ceiling"]]:
        return f"Fewer jobs at once would suit {', '.join(over)}."
    if under := [host["name"] for host in known if host["suggested_ceiling"] > host["ceiling"]]:
        return f"There is room for more jobs at once on {', '.join(under)}."
    return "No host shows room for a higher ceiling." if known else ""


def _gate(score: Score) -> Row:
    return {
        "gate_open": score.opens_gate,
        "precision": score.precision,
        "recall": score.recall,
        "scored_windows": score.windows,
        "hits": score.hits,
        "false_alarms": score.false_alarms,
        "missed": score.missed,
    }


def _windows(
    advice: Advice, score: Score, prewarmer: Prewarmer, snapshot: Snapshot, settings: Settings
) -> list[Row]:
    windows = advice.windows[:WINDOWS_LISTED]
    acting = settings.prewarm.enabled and score.opens_gate
    refusals = prewarmer.refusals(windows, snapshot, settings) if acting else [None] * len(windows)
    return [
        {
            "start": window.start,
            "repo": advice.repo_names[window.line.repo_id],
            "pool": window.line.pool,
            "peak": window.peak,
            "confidence": window.confidence,
            "basis": window.basis,
            "not_warmed": refusal,
        }
        for window, refusal in zip(windows, refusals, strict=True)
    ]
