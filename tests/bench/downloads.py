"""Restores through the download cache, with the origin behind one shared link.

BENCH_MEGABYTES changes the archive's size. BENCH_CACHE_ACTION names a checkout of actions/cache to
use in place of the simulator's action. The real action asks only Azure's hosts for ranges, so here
it makes one plain request.
"""

import asyncio
import itertools
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median

import psutil
from yarl import URL

from app.simulator import ActionStep, JobSpec
from tests.bench.common import percentile, scratch_stable, show, spread
from tests.bench.webhooks import send_all, whole_runs
from tests.support.ports import reserved_port
from tests.support.restores import waiting_for
from tests.support.waiting import eventually

MEGABYTES = int(os.environ.get("BENCH_MEGABYTES", "1000"))
LINK = 100e6
ROUNDS = 5
MATRIX = 8
DISK_GB = 0.3 + 6 * MEGABYTES / 1000
PATIENCE = 120 + MEGABYTES
NO_TICKET = {"STABLEHAND_DOWNLOADS": ""}  # An action that finds no ticket goes to the origin.
NGINX = """
daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; sendfile on;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; root {file.parent}; rewrite ^ /{file.name} break; }}
}}
"""


def archive_of(megabytes, folder):
    """Pack files of noise as actions/cache would, with zstd."""
    (files := folder / "dependencies").mkdir()
    for number in range(megabytes):
        (files / str(number)).write_bytes(os.urandom(10**6))
    archive = folder / f"{megabytes}.tzst"
    subprocess.run(["tar", "--zstd", "-cf", archive, "-C", folder, files.name], check=True)
    shutil.rmtree(files)
    return archive


@asynccontextmanager
async def nginx_serving(file):
    """Yield the URL of an nginx that answers every path with one file, or None without nginx."""
    if not (nginx := shutil.which("nginx")):
        yield None
        return
    port, config = reserved_port(), file.with_name("nginx.conf")
    config.write_text(NGINX.format(port=port, file=file))
    options = "-p", file.parent, "-c", config, "-e", "stderr"
    server = await asyncio.create_subprocess_exec(nginx, *options)
    try:
        await eventually(file.with_name("nginx.pid").exists)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        await server.wait()


async def curl_speed(size, *arguments):
    written = "%{size_download} %{speed_download}"
    command = "curl", "-sSf", "--noproxy", "*", "-o", os.devnull, "-w", written, *arguments
    curl = await asyncio.create_subprocess_exec(*command, stdout=subprocess.PIPE)
    received, speed = map(float, (await curl.communicate())[0].split())
    assert received == size
    return speed


class Jobs:
    def __init__(self, stable):
        self.stable, self.sim = stable, stable.sim
        self.real = os.environ.get("BENCH_CACHE_ACTION")
        code = self.real and {"index.js": Path(self.real, "dist/restore/index.js").read_bytes()}
        self.action = self.sim.actions.publish("actions/cache", code)
        self.clock = self.sim.actions.publish("acme/now", {"index.js": b"console.log(Date.now())"})

    def queue(self, key, first, matrix=1, **env):
        inputs = {"key": key, "path": "dependencies", "fail-on-cache-miss": "true"}
        inputs |= {"enableCrossOsArchive": "false", "lookup-only": "false"}
        # The real action uses this cache service only with certain servers.
        step = ActionStep(self.action, inputs, {"GITHUB_SERVER_URL": "http://a.localhost", **env})
        script = "date +%s%3N; test -f dependencies/0"
        spec = JobSpec(labels=["build"], matrix=matrix, uses=[first, step], script=script)
        return self.sim.runs.create(self.stable.repo, spec).jobs

    async def finish(self, jobs):
        await eventually(lambda: all(job.conclusion for job in jobs), PATIENCE)
        assert all(job.conclusion == "success" for job in jobs), [job.outputs for job in jobs]
        await self.stable.until_clean(PATIENCE)
        await asyncio.to_thread(os.sync)  # One job's writes must not slow the next job.

    async def restore(self, **env):
        """Return the seconds that one job's restore step takes."""
        await self.finish(jobs := self.queue("large", ActionStep(self.clock), **env))
        began, *_, ended = jobs[0].output.splitlines()
        return (int(ended) - int(began)) / 1000

    async def restore_together(self, **env):
        """Return how many bytes the origin sends for a matrix whose jobs all restore at once."""
        go, sent = self.stable.folder / "go", self.sim.blobs.sent_bytes
        go.unlink(missing_ok=True)
        jobs = self.queue("small", waiting_for(self.sim, go), MATRIX, **env)
        await eventually(lambda: all(job.output for job in jobs), PATIENCE)
        go.touch()
        await self.finish(jobs)
        return self.sim.blobs.sent_bytes - sent

    @asynccontextmanager
    async def ticket(self):
        """Yield the ticket of a job that lasts as long as the block."""
        script = 'cat "$STABLEHAND_DOWNLOADS"'
        job = self.sim.queue(self.stable.repo, ["build"], duration=None, script=script)
        await eventually(lambda: job.exit_status == 0)
        yield json.loads(job.output)
        self.sim.runs.finish(job)
        await self.finish([job])


class Watch:
    """Delivers twenty webhooks a second, and notes the daemon's memory before each."""

    def __init__(self, stable, deliveries):
        self.times, self.memory = [], []
        self._daemon, self._port = psutil.Process(stable.process.pid), URL(stable.url).port
        self._deliveries = deliveries

    def _requests(self, ended):
        while not ended.is_set():
            self.memory.append(self._daemon.memory_info().rss)
            yield next(self._deliveries)

    async def during(self, work):
        ended = asyncio.Event()
        sending = asyncio.create_task(send_all(self._port, self._requests(ended), 1, pause=0.05))
        try:
            return await work
        finally:
            ended.set()
            self.times += (await sending)[1]


@contextmanager
def signing_for(store, url):
    """Send jobs to another server, which `downloads.hosts` does not list."""
    own, store.url = store.url, url
    yield
    store.url = own


async def restores():
    with tempfile.TemporaryDirectory(prefix="stablehand-origin-") as origin:
        await measure(Path(origin))


async def measure(origin):
    async with scratch_stable() as stable:
        sim, store, jobs = stable.sim, stable.sim.blobs, Jobs(stable)
        large = sim.caches.save(stable.repo, "large", archive_of(MEGABYTES, origin))
        small = sim.caches.save(stable.repo, "small", archive_of(-(-MEGABYTES // MATRIX), origin))
        # No pool serves these jobs, and the poller is held back so that each delivery is news.
        runs = 10 + MEGABYTES // 15
        deliveries = itertools.cycle(whole_runs(sim, stable.repo, runs, labels=["elsewhere"]))
        sim.faults.stall(path="/actions/runs$")
        host = {"ceiling": MATRIX, "cache_budget": "20GB"}
        await stable.start(downloads={"hosts": [store.host]}, hosts={"local": host})
        store.bits_per_second = LINK
        ours, theirs = Watch(stable, deliveries), Watch(stable, deliveries)

        direct = await theirs.during(jobs.restore(**NO_TICKET))
        memory_before = theirs.memory[-1]
        cold = await ours.during(jobs.restore())
        warm, by_nginx, speeds, nginx_speeds = [], [], [], []
        async with nginx_serving(large.content) as nginx:
            sent = store.sent_bytes
            for _ in range(ROUNDS):
                warm.append(await ours.during(jobs.restore()))
                if nginx:
                    with signing_for(store, nginx):
                        by_nginx.append(await theirs.during(jobs.restore()))
            async with jobs.ticket() as ticket:
                token = f"Stablehand-Token: {ticket['token']}"
                way = "--unix-socket", ticket["socket"], "-H", token, "--request-target"
                for _ in range(ROUNDS):
                    asking = curl_speed(large.size, *way, store.sign(large.path), "http://cache/")
                    speeds.append(await ours.during(asking))
                    if nginx:
                        nginx_speeds.append(await theirs.during(curl_speed(large.size, nginx)))
            assert store.sent_bytes - sent < large.size / 100
        downloads = await ours.during(jobs.restore_together()) / small.size
        direct_downloads = await theirs.during(jobs.restore_together(**NO_TICKET)) / small.size

    client = "actions/cache" if jobs.real else "the simulator's action"
    print(f"The client is {client}, and the origin's link has {LINK / 1e6:.0f} Mbit/s.")
    show_warm(median(warm), direct, by_nginx and median(by_nginx))
    show_serving(median(speeds), nginx_speeds and median(nginx_speeds))
    show(
        f"{MATRIX} cold restores of {small.size / 1e6:,.0f} MB at once",
        f"{downloads:.3f} downloads",
        "<= 1.05 downloads",
        downloads <= 1.05,
        f"direct, {direct_downloads:.3f} downloads",
    )
    show(
        f"One cold restore of {MEGABYTES:,} MB",
        f"{cold:.2f} s, {cold / direct - 1:+.1%}",
        "within 5% of direct",
        cold <= 1.05 * direct,
        f"direct, {direct:.2f} s",
    )
    growth = (max(ours.memory) - memory_before) / 1e6
    show(
        "Webhooks and the daemon's memory meanwhile",
        f"{spread(ours.times)}; the daemon grew by {growth:.0f} MB",
        "p99 < 50 ms, and < 50 MB",
        percentile(ours.times, 0.99) < 0.05 and growth < 50,
        f"during the downloads that bypass the cache, {spread(theirs.times)}",
    )


def show_warm(warm, direct, by_nginx):
    nginx = f"from nginx, {by_nginx:.2f} s" if by_nginx else "nginx is not installed"
    show(
        f"A warm restore of {MEGABYTES:,} MB, unpacking included, median of {ROUNDS}",
        f"{warm:.2f} s, {direct / warm:.1f} times faster than direct",
        "15 times faster than direct" + ", and within 1.25 times of nginx" * bool(by_nginx),
        direct / warm >= 15 and (not by_nginx or warm <= 1.25 * by_nginx),
        f"direct, {direct:.2f} s; {nginx}",
    )


def show_serving(speed, by_nginx):
    show(
        f"Serving to curl, median of {ROUNDS}",
        f"{speed / 1e9:.2f} GB/s",
        ">= 1 GB/s" + ", and half of nginx" * bool(by_nginx),
        speed >= 1e9 and (not by_nginx or speed >= by_nginx / 2),
        f"nginx on loopback, {by_nginx / 1e9:.2f} GB/s" if by_nginx else "nginx is not installed",
    )
