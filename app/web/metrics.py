"""Serves `/metrics` and `/healthz`. No label names a repo or a job."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from aiohttp import web
from prometheus_client import Histogram, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4

from app.demand.mirror import Batch, began_at
from app.model.directory import Certainty
from app.model.host import Pressure
from app.model.labels import github_hosted
from app.model.problem import Problem
from app.model.runner import State
from app.planner.result import Cause
from app.status.queue import JobCounts
from app.web.auth.guard import public
from app.web.render import json_reply
from app.web.services import SERVICES, Services
from app.web.views import feeds, fleet
from app.web.views.jobs import Jobs
from app.web.views.runners import present_runners

WAIT_BUCKETS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 4 * 3600)
NO_POOL = ""

routes = web.RouteTableDef()


class Metrics:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._waits = Histogram(
            "stablehand_job_wait_seconds",
            "How long self-hosted jobs waited for their runner.",
            ["pool"],
            buckets=WAIT_BUCKETS,
            registry=None,
        )
        # This maps a host to when its cache began to count, and its highest count from disk.
        self._most_cached: dict[str, tuple[float, int]] = {}

    def count_starts(self, batch: Batch) -> None:
        if started := [job for job in batch.started if not github_hosted(job.labels)]:
            jobs = Jobs(self._services)
            for job in started:
                waited = max(0, began_at(job) - job.queued_at)
                self._waits.labels(jobs.pool_of(job) or NO_POOL).observe(waited)

    async def scrape(self) -> "Scrape":
        services = self._services
        by_pool = await (await Jobs.settled(services)).queued_by_pool()
        assessment = services.monitor.assess()
        families = list(_problems(assessment.problems))
        families += _queue(services, assessment.situation.queue, by_pool)
        for pool in services.settings.current.pools:
            # A series must start at zero, or Prometheus misses its first increase.
            self._waits.labels(pool)
        families += self._waits.collect()
        for part in (_runners, _hosts, self._downloads, _feeds, _quotas):
            families += part(services)
        return Scrape(families)

    def _downloads(self, services: Services) -> Iterator[Metric]:
        hosts = services.settings.current.hosts
        caches = {host: cache for host in hosts if (cache := fleet.download_cache(services, host))}
        served = {}
        for host, cache in caches.items():
            served[host, "disk"] = self._cached_bytes(host, cache)
            served[host, "network"] = cache.fetched_bytes
        text = "Bytes that jobs asked of the download cache, by where they came from."
        yield _family("host_download_bytes_total", text, ["host", "source"], served)
        for name, text in (("stored_bytes", "Bytes"), ("files", "Files")):
            values = {(host,): getattr(cache, name) for host, cache in caches.items()}
            yield _family(
                f"host_download_cache_{name}", f"{text} in the download cache.", ["host"], values
            )

    def _cached_bytes(self, host: str, cache: fleet.DownloadCacheView) -> int:
        """A host's count dips while a fetch runs ahead of its job, and a counter must not."""
        since, most = self._most_cached.get(host, (cache.since, 0))
        most = max(cache.cached_bytes, most if since == cache.since else 0)
        self._most_cached[host] = cache.since, most
        return most


class Scrape(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


METRICS = web.AppKey("metrics", Metrics)


@routes.get("/metrics")
async def metrics(request: web.Request) -> web.Response:
    body = generate_latest(await request.app[METRICS].scrape())
    return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})


@routes.get("/healthz")
@public
async def healthz(request: web.Request) -> web.Response:
    """Report health with keys and counts only, because this route needs no token."""
    services = request.app[SERVICES]
    failing = [problem.key for problem in services.monitor.breakdowns()]
    reply = {"ok": not failing, "stalled": services.stalled(), "failing": failing}
    return json_reply(
        {**reply, "problems": len(services.monitor.problems)}, 503 if failing else 200
    )


def _problems(problems: Sequence[Problem]) -> Iterator[Metric]:
    levels = Counter({("error",): 0, ("warning",): 0})
    levels.update((problem.level,) for problem in problems)
    yield _family("problems", "Things that need a person.", ["level"], levels)
    yield _family(
        "problem_since_timestamp_seconds",
        "When each problem began.",
        ["key", "level"],
        {(problem.key, problem.level): problem.since for problem in problems},
    )


def _queue(services: Services, tally: JobCounts, by_pool: Counter[str | None]) -> Iterator[Metric]:
    waiting, now = tally.causes, services.clock.now()
    yield _family("running_jobs", "Jobs that are running, on any runner.", [], {(): tally.running})
    yield _family(
        "queued_jobs", "Queued jobs that our runners match.", [], {(): services.scaler.plan.queued}
    )
    yield _family(
        "queue_complete", "1 if the whole queue is known.", [], {(): services.demand.repos.complete}
    )
    yield _family(
        "pool_queued_jobs",
        "Queued jobs that a pool matches.",
        ["pool"],
        {(pool,): by_pool[pool] for pool in services.settings.current.pools},
    )
    yield _family(
        "waiting_jobs",
        "Jobs that are not running yet, by cause.",
        ["cause"],
        {(cause,): waiting[cause].jobs if cause in waiting else 0 for cause in Cause},
    )
    yield _family(
        "longest_wait_seconds",
        "The age of the oldest waiting job, by cause.",
        ["cause"],
        {(c,): max(0, now - waiting[c].oldest.queued_at) if c in waiting else 0 for c in Cause},
    )


def _runners(services: Services) -> Iterator[Metric]:
    settings = services.settings.current
    places = [(name, h) for name, pool in settings.pools.items() for h in settings.hosts_of(pool)]
    states = Counter({(*at, s.value): 0 for at in places for s in State if s is not State.GONE})
    states.update((r.pool or NO_POOL, r.host, r.state) for r in present_runners(services))
    launches = Counter({(*at, end): 0 for at in places for end in ("started", "failed")})
    launches.update(services.launch_counts)
    yield _family("runners", "Runners by state.", ["pool", "host", "state"], states)
    yield _family("launches_total", "Runner launches.", ["pool", "host", "outcome"], launches)
    yield _family("live", "1 if autoscale is live.", [], {(): settings.autoscale == "live"})


def _hosts(services: Services) -> Iterator[Metric]:
    gauges: dict[str, tuple[str, Callable[[fleet.HostView], float | None]]] = {
        "up": ("1 if the host answers.", lambda h: h.state != "down"),
        "drained": ("1 if the host is drained.", lambda h: h.drained),
        "has_room": ("1 if one more runner would be admitted.", lambda h: h.state == "ready"),
        "jobs": ("Jobs that count against the host's ceiling.", lambda h: h.jobs),
        "ceiling": ("Jobs allowed at once.", lambda h: h.ceiling),
        "charged_cpus": ("CPUs reserved for jobs and runners.", lambda h: h.cpus),
        "total_cpus": ("CPUs that jobs may reserve in all.", lambda h: h.total_cpus),
        "charged_memory_bytes": ("Memory reserved for jobs and runners.", lambda h: h.memory_bytes),
        "total_memory_bytes": (
            "Memory that jobs may reserve in all.",
            lambda h: h.total_memory_bytes,
        ),
        "cores": ("The machine's cores.", lambda h: h.reading.cores),
        "load": ("The machine's one-minute load.", lambda h: h.reading.load),
        "free_disk_bytes": ("Free disk where runners work.", lambda h: h.reading.free_disk),
        "swapins_per_second": ("Pages swapped in.", lambda h: h.reading.swapins_per_s),
        "memory_pressure": (
            "0 is normal, 1 warning and 2 critical.",
            lambda h: list(Pressure).index(h.reading.pressure) if h.reading.pressure else None,
        ),
    }
    hosts = fleet.hosts(services)
    for name, (text, read) in gauges.items():
        yield _family(f"host_{name}", text, ["host"], {(host.name,): read(host) for host in hosts})


def _feeds(services: Services) -> Iterator[Metric]:
    health, coverage = services.demand.feeds.health, services.demand.repos.coverage.values()
    repos = Counter(each.certainty for each in coverage)
    oldest = min((each.read_at for each in coverage if each.read_at), default=None)
    yield _family(
        "webhook_deliveries_total",
        "Deliveries by outcome. `failed` comes from GitHub's log.",
        ["outcome"],
        {
            ("stored",): health.deliveries - health.unusable_deliveries,
            ("unusable",): health.unusable_deliveries,
            ("refused",): health.refused_deliveries,
            ("failed",): health.failed_deliveries,
        },
    )
    yield _family(
        "poll_only_jobs", "Jobs that no webhook has announced.", [], {(): health.poll_only_jobs}
    )
    yield _family(
        "repos",
        "Watched repos, by how well their queue is known.",
        ["certainty"],
        {(certainty,): repos[certainty] for certainty in Certainty},
    )
    yield _family(
        "oldest_poll_timestamp_seconds", "The oldest of the repos' last polls.", [], {(): oldest}
    )


def _quotas(services: Services) -> Iterator[Metric]:
    quotas = {(view.account,): view.quota for view in feeds.installations(services) if view.quota}
    for name, field, text in (
        ("limit", "limit", "Requests allowed each hour."),
        ("remaining", "remaining", "Requests left this hour."),
        ("reset_timestamp_seconds", "reset_at", "When the quota is renewed."),
    ):
        values = {key: getattr(quota, field) for key, quota in quotas.items()}
        yield _family(f"github_quota_{name}", text, ["installation"], values)


def _family(
    name: str, text: str, labels: Sequence[str], values: Mapping[Any, float | None]
) -> Metric:
    """Build a metric from values keyed by their labels. None is left out, not reported as zero."""
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"stablehand_{name}", text, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric([str(part) for part in key], float(value))
    return family
