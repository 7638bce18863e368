"""Times every page with a million jobs of history.

`python -m tests.bench.pages FILE` serves that history until Ctrl-C, for timing or profiling one
page. The history is kept in FILE, which is built if it does not exist.
"""

import asyncio
import shutil
import signal
import sys
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from app.simulator import JobSpec
from app.store.file import FILE_NAME, prepare
from app.web.navigation import PAGES
from tests.bench.common import scratch_stable, show
from tests.bench.history import HOSTS, JOBS, add_repos, invent_history
from tests.bench.scale import advising
from tests.support.waiting import eventually

TARGET = 0.2
REQUESTS = 5
QUEUED = 300


def paths():
    """Every page of the navigation, and the most costly views of the others."""
    month = f"{datetime.now(UTC).replace(day=1) - timedelta(1):%Y-%m}"
    usage = [f"?month={month}&by={by}" for by in ("repo", "workflow", "pool", "host")]
    searches = ["r99", "acme/r0", "test", "e", "nothing-has-this-name", JOBS, JOBS + 5]
    return [
        *(page.path for page in PAGES),
        *(f"/usage{query}" for query in usage),
        f"/usage.csv{usage[1]}",
        f"/api/v1/usage{usage[1]}",
        *(f"/search?q={text}" for text in searches),
        "/queue?cause=host-limit",
        f"/jobs/{JOBS}",
        *(f"/hosts/local?range={each}" for each in ("24h", "30d")),
        "/workflow?repo=acme/r0&workflow=CI&range=30d",
        "/workflow?repo=acme/r0&workflow=CI&job=build&range=30d",
        "/history?repo=acme/r0&outcome=failure",
        "/history?repo=acme/r999&host=mini",
        f"/history?since={month}-01&until={month}-02",
    ]


@asynccontextmanager
async def serving(kept=None):
    """In a dry run, so that the queue stays as it is."""
    async with scratch_stable() as stable:
        repos, path = add_repos(stable.sim), stable.state_dir / FILE_NAME
        stable.state_dir.mkdir(mode=0o700)
        if kept and kept.exists():
            shutil.copyfile(kept, path)
        else:
            prepare(path)
            invent_history(path, repos)
            if kept:
                shutil.copyfile(path, kept)
        prepare(path)
        local = stable.config["hosts"]["local"]
        hosts = {name: local | {"root": f"runners-{name}"} for name in HOSTS}
        for repo in repos[: QUEUED // 10]:
            stable.sim.runs.create(repo, JobSpec("test", ["build"], None, matrix=10))
        await stable.start(autoscale="dry-run", hosts=hosts)
        yield stable


async def seconds_for(stable, path):
    began = time.perf_counter()
    await stable.get(path)
    return time.perf_counter() - began


async def every_page():
    async with serving() as stable:

        async def has_advice():
            await asyncio.sleep(1)
            is_computed = (await stable.get("/api/v1/capacity"))["computed_at"]
            return is_computed and not advising(stable.process.pid)

        await eventually(has_advice, 900)
        times = {path: [] for path in ("/healthz", *paths())}
        # The pages take turns, since a shared machine's speed drifts.
        for _ in range(REQUESTS):
            for path, seconds in times.items():
                seconds.append(await seconds_for(stable, path))
    print(f"\n{'first':>8} {'median':>8}")
    for path, seconds in times.items():
        print(f"{seconds[0] * 1000:5.0f} ms {median(seconds) * 1000:5.0f} ms  {path}")
    slowest = max(times, key=lambda path: median(times[path]))
    show(
        f"Every page, with {JOBS:,} jobs of history and {QUEUED} queued, median of {REQUESTS}",
        f"slowest of {len(times)}: {slowest}, {median(times[slowest]) * 1000:.0f} ms",
        f"<= {TARGET * 1000:.0f} ms",
        median(times[slowest]) <= TARGET,
        f"/healthz, {median(times['/healthz']) * 1000:.0f} ms",
    )


async def serve(kept):
    async with serving(kept) as stable:
        stop = asyncio.Event()
        for ending in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(ending, stop.set)
        link = await stable.call("POST", "/api/v1/sign-in-links")
        print(f"Sign in at {stable.url}{link['path']}, or time a page:")
        curl = "curl -so /dev/null -w '%{http_code} %{time_total}\\n'"
        print(f"{curl} -H 'Authorization: Bearer {stable.token}' {stable.url}/usage", flush=True)
        await stop.wait()
        await stable.stop()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1])))
