"""The daemon at rest, and with a million finished jobs behind it and ten thousand ahead."""

import asyncio
import itertools
import subprocess
import sys
import time

import psutil
from yarl import URL

from tests.bench.common import percentile, scratch_stable, show, spread
from tests.bench.history import add_repos, invent_history
from tests.bench.webhooks import queued_jobs, send_all
from tests.support.waiting import eventually

PAGES = ["/", "/queue", "/runners", "/decisions", "/github", "/settings", "/capacity", "/jobs/5"]
API = ["status", "demand", "runners", "hosts", "decisions", "github", "admission", "settings"]
API += ["capacity", "jobs/5", "why?q=5"]
PATHS = [*PAGES, "/metrics", "/healthz", *(f"/api/v1/{path}" for path in API)]


async def idle():
    async with scratch_stable() as stable:
        for number in range(9):
            stable.sim.add_repo(f"acme/r{number}")
        await stable.start()
        job = stable.sim.queue(stable.repo, ["build"])
        await eventually(lambda: job.conclusion)
        await stable.get("/")
        await asyncio.sleep(10)
        daemon = psutil.Process(stable.process.pid)
        daemon.cpu_percent()
        await asyncio.sleep(60)
        cpu, memory = daemon.cpu_percent(), daemon.memory_info().rss / 1e6
    script = "import aiohttp.web, psutil; print(psutil.Process().memory_info().rss)"
    bare = int(subprocess.check_output([sys.executable, "-c", script])) / 1e6
    show(
        "Idle, with 10 repos, after one job",
        f"{memory:.0f} MB, {cpu:.1f}% of a core",
        "<= 100 MB, under 1%",
        memory <= 100 and cpu < 1,
        f"Python with aiohttp imported, {bare:.0f} MB",
    )


async def browse(stable, slowest, until):
    for path in itertools.cycle(PATHS):
        if until.done():
            return
        began = time.perf_counter()
        await stable.get(path)
        slowest[path] = max(slowest.get(path, 0), time.perf_counter() - began)
        await asyncio.sleep(0.2)


async def large_history():
    async with scratch_stable() as stable:
        sim = stable.sim
        sim.limits.enabled = True
        repos = add_repos(sim)
        await stable.start()
        await stable.stop()
        invent_history(stable.state_dir / "stablehand.db", repos)
        await stable.start()
        port, daemon = URL(stable.url).port, psutil.Process(stable.process.pid)
        backlog = queued_jobs(sim, repos, 10_000, matrix=10)
        await send_all(port, backlog)
        await eventually(lambda: not advising(daemon.pid), 900)
        await asyncio.sleep(5)

        _, alone = await send_all(port, queued_jobs(sim, repos, 1000), 1, pause=0.02)
        more, slowest = queued_jobs(sim, repos, 1000), {}
        sending = asyncio.create_task(send_all(port, more, 1, pause=0.02))
        await browse(stable, slowest, sending)
        _, meanwhile = await sending
        memory = daemon.memory_info().rss / 1e6

    path, seconds = max(slowest.items(), key=lambda item: item[1])
    scale = "1,000,000 jobs of history, 10,000 queued and 1,000 repos"
    measured = f"slowest of {len(slowest)}: {path}, {seconds * 1000:.0f} ms"
    baseline = f"/healthz at its slowest, {slowest['/healthz'] * 1000:.0f} ms"
    show(f"Pages and API with {scale}", measured, "<= 200 ms", seconds <= 0.2, baseline)
    unmoved = percentile(meanwhile, 0.99) <= 1.25 * percentile(alone, 0.99)
    baseline = f"with nobody browsing, {spread(alone)}"
    show("Webhooks meanwhile", spread(meanwhile), "p99 unmoved (within 25%)", unmoved, baseline)
    show("Memory at that scale", f"{memory:.0f} MB", "<= 200 MB", memory <= 200, "see `idle`")


def advising(pid):
    return any("app.child" in " ".join(each.cmdline()) for each in psutil.Process(pid).children())
