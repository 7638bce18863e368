"""Combines the advice with the fleet's present state, for the page, the API and the CLI."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from app.capacity.advice import WINDOWS_LISTED, Advice
from app.capacity.forecast import model as forecast
from app.capacity.forecast.model import Score
from app.capacity.forecast.prewarm import Prewarmer, prewarm_status, weekday_and_time
from app.capacity.kinds import job_rows
from app.capacity.recommendations import Recommendations
from app.capacity.series import DAY, RepoPool
from app.capacity.sizing import runners as sizing
from app.capacity.sizing.ceiling import slots, suggest
from app.capacity.whatif.trials import in_words
from app.model.directory import Repo, Target
from app.model.runner import Runner, State
from app.model.spec import Lifecycle
from app.model.units import counted
from app.planner.limits.pools import supplies
from app.planner.snapshot import Snapshot
from app.settings import Pool, Settings

Row = dict[str, Any]

JOBS_LISTED = 10


def report(
    advice: Advice,
    found: Recommendations | None,
    score: Score,
    prewarmer: Prewarmer,
    snapshot: Snapshot,
    settings: Settings,
) -> Row:
    repos, hosts = _repos(advice, snapshot, settings), _hosts(advice, settings)
    room = slots(settings.hosts, settings)
    return {
        "verdict": _verdict(advice, found, repos, room),
        "recommendations": found and _recommendations(found),
        "replayed": found and found.basis,
        "jobs": job_rows(advice.kinds[:JOBS_LISTED], advice.repo_names, snapshot.profiles),
        "job_kinds": len(advice.kinds),
        "computed_at": advice.at,
        "fleet": {"want": advice.together, "slots": room},
        "sizing": repos,
        "hosts": hosts,
        "second_runners": [
            {"repo": advice.repo_names[second.repo_id], **second._asdict()}
            for second in advice.second_runners
        ],
        "forecast": {
            **_accuracy(score),
            "status": prewarm_status(score, settings),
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


def _verdict(advice: Advice, found: Recommendations | None, repos: Sequence[Row], room: int) -> str:
    if advice.at is None:
        return "The history is being read."
    if found and found.items:
        return found.items[0].sentence
    if found and found.doubt:
        return found.doubt
    if found and found.basis:
        return "No change of settings, and no further machine, would clearly shorten the waits."
    return _more_runners(repos, advice.together, room)


def _recommendations(found: Recommendations) -> list[Row]:
    return [
        {
            "summary": item.sentence,
            "detail": item.detail,
            "set": {change.key: change.after for change in item.changes},
            "changes": in_words(item.changes),
        }
        for item in found.items
    ]


def _repos(advice: Advice, snapshot: Snapshot, settings: Settings) -> list[Row]:
    """Return a row for each repo and pool, sorted by the runners it lacks and then by its jobs."""
    runners: dict[Target, list[Runner]] = defaultdict(list)
    for runner in snapshot.runners:
        runners[runner.target].append(runner)
    learned = any(profile.cpus for profile in snapshot.profiles.values())
    limits = {name: _limit(pool, settings, learned) for name, pool in settings.pools.items()}
    rows = []
    for key, size in advice.sizings.items():
        name = advice.repo_names[key.repo_id]
        repo = snapshot.directory.repos.get(key.repo_id) or Repo(key.repo_id, name, None)
        have = _have(key, [r for target in repo.targets for r in runners[target]], settings)
        limit, by_size = limits.get(key.pool or "", (None, False))
        lacks = (size.want or 0) - have if limit is None else (size.uncapped or 0) - limit
        rows.append(
            {
                "repo": name,
                "pool": key.pool,
                "have": have,
                "on_demand": limit,
                "by_size": by_size,
                "lacks": max(0, lacks),
                **vars(size),
            }
        )
    return sorted(rows, key=lambda row: (-row["lacks"], -row["jobs"]))


def _limit(pool: Pool, settings: Settings, learned: bool) -> tuple[int | None, bool]:
    """Return the most runners that an ephemeral pool starts for one repo.

    The second value is true if job sizes, and not a setting, decide how many runners really start.
    """
    if pool.persistent:
        return None, False
    hosts = {name: settings.hosts[name] for name in settings.hosts_of(pool)}
    sized = {n: h for n, h in hosts.items() if not h.ceiling and (learned or pool.cpus)}
    room = slots(hosts.keys() - sized, settings) + sum(h.max_runners for h in sized.values())
    most = min(limit for limit in (room, pool.max, pool.max_per_repo) if limit is not None)
    return most, bool(sized) and most == room


def _have(key: RepoPool, runners: Sequence[Runner], settings: Settings) -> int:
    if key.pool in settings.pools:
        return sum(supplies(runner, key.pool, settings.pools[key.pool]) for runner in runners)
    return sum(r.kind is Lifecycle.ADOPTED and r.state is not State.UNREGISTERED for r in runners)


def _hosts(advice: Advice, settings: Settings) -> list[Row]:
    rows = []
    for name, host in settings.hosts.items():
        levels, ceiling = advice.levels.get(name, ()), host.ceiling
        suggested, reason = (
            suggest(levels, ceiling, host.max_load_per_core)
            if ceiling
            else (None, "The host has no ceiling, and admits jobs by their sizes.")
        )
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


def _accuracy(score: Score) -> Row:
    return {
        "gate_open": score.is_proven,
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
    acting = settings.prewarm.enabled and score.is_proven and settings.autoscale == "live"
    outlooks = prewarmer.outlook(windows, snapshot, settings) if acting else [None] * len(windows)
    return [
        {
            "start": window.start,
            "when": weekday_and_time(window.start),
            "repo": advice.repo_names[window.repo_pool.repo_id],
            "pool": window.repo_pool.pool,
            "peak": window.peak,
            "confidence": window.confidence,
            "basis": window.basis,
            "outlook": outlook and outlook.text,
            "not_warmed": outlook and outlook.refusal,
        }
        for window, outlook in zip(windows, outlooks, strict=True)
    ]
