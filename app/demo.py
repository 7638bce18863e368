"""Runs the real daemon against the simulator, in a temporary folder."""

import asyncio
import logging
import os
import statistics
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import tomlkit

from app.capacity.demo import seed_demo_history
from app.clock import Clock
from app.daemon import Daemon, running
from app.logs import set_up_logging
from app.model.directory import Repo
from app.model.downloads import Downloaded
from app.model.runner import State
from app.model.units import counted, size_text
from app.settings.live import LiveSettings
from app.simulator import Simulator
from app.simulator.office import BUILD, LIGHT, Office
from app.store.database import Database
from app.store.file import FILE_NAME

NOTICE = "This is a demo. GitHub, the jobs and the history are simulated."
HOST = "local"
# Stand-in jobs only sleep, so the machine and their sizes are made up.
MACHINE = {"total_cpus": 12, "total_memory": "28GB"}
POOLS = {
    "build": {"labels": ["build"], "cpus": 3, "memory": "8GB"},
    "light": {"labels": ["light"], "cpus": 1, "memory": "1GB"},
    "gpu": {"labels": ["gpu"], "cpus": 1, "memory": "2GB", "max": 1},
}
FINISH_TIMEOUT = 90.0


async def run_demo(seconds: float | None, port: int, stop: asyncio.Event) -> int:
    """Run until stopped or for `seconds`, and return how many jobs were left unserved."""
    set_up_logging("text", logging.WARNING)
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory(prefix="stablehand-demo-") as folder:
        async with Simulator() as sim:
            office = Office(sim)
            settings = LiveSettings(_configure(Path(folder), sim, port), {})
            await _invent_history(settings, office)
            async with running(settings, Clock(), NOTICE) as daemon:
                sim.app.webhook_url = f"{daemon.url}/webhook"
                sim.webhooks.loss = 0.05  # Lost deliveries give the poller something to find.
                _greet(daemon, settings.path)
                try:
                    await _work(office, seconds, stop)
                    unserved = _summarize(office, sim)
                    print(await _downloads_summary(daemon, office))
                finally:
                    await _wind_down(daemon, office, sim)
    return 0 if stop.is_set() else unserved


def _configure(folder: Path, sim: Simulator, port: int) -> Path:
    app = sim.create_app()
    sim.install("acme")
    for name, secret in (("app.pem", app.pem), ("secret", app.webhook_secret or "")):
        (folder / name).touch(mode=0o600)
        (folder / name).write_text(secret)
    files = {"private_key_file": "app.pem", "webhook_secret_file": "secret"}
    # The machine's real load must not hold back jobs that only sleep.
    any_machine = {"max_load_per_core": 100, "min_free_disk": "50MB", "max_swapins_per_s": 100_000}
    any_machine |= {"block_on_pressure": False, "count_foreign_jobs": False}
    config = {
        "state_dir": "state",
        "listen": f"127.0.0.1:{port}",
        "autoscale": "live",
        "github": {"url": sim.web_url, "app_id": app.id, **files},
        "poll": {"interval": "5s", "idle_interval": "10s"},
        "hosts": {HOST: {"root": "runners", "trust_jobs": True, **MACHINE, **any_machine}},
        "pools": POOLS,
        "downloads": {"hosts": [sim.blobs.host]},
    }
    path = folder / "stablehand.toml"
    path.write_text(tomlkit.dumps(config))
    return path


async def _invent_history(settings: LiveSettings, office: Office) -> None:
    repos = [Repo(repo.id, repo.full_name, None) for repo in office.repos]
    settings.current.state_dir.mkdir()
    async with Database.open(settings.current.state_dir / FILE_NAME) as database:
        await seed_demo_history(database, repos, BUILD, HOST, Clock().now())


def _greet(daemon: Daemon, config: Path) -> None:
    print("Stablehand is running against a simulated GitHub. Ctrl-C ends it.\n")
    print(f"  The page:  {daemon.sign_in_link()}")
    print(f"  Commands:  stablehand --config {config} status\n", flush=True)


async def _work(office: Office, seconds: float | None, stop: asyncio.Event) -> None:
    working = asyncio.create_task(office.work(), name="demo office")
    await _until(stop.is_set, seconds)
    working.cancel()
    await _until(lambda: stop.is_set() or office.finished, FINISH_TIMEOUT)


async def _until(done: Callable[[], bool], seconds: float | None) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not done():
                await asyncio.sleep(0.1)


def _summarize(office: Office, sim: Simulator) -> int:
    jobs = office.jobs
    waits = {job: job.started_at - job.created_at for job in jobs if job.runner and job.started_at}
    print(
        f"{len(waits)} of {counted(len(jobs), 'job')} got a runner, in {len(office.repos)} repos."
    )
    for name, labels in (("Heavy", BUILD), ("Light", LIGHT)):
        if some := [wait for job, wait in waits.items() if set(job.labels) == set(labels)]:
            median = statistics.median(some)
            print(f"{name} jobs waited {median:.1f} s (median), {max(some):.1f} s at most.")
    print(
        f"At most {sim.runs.peak_running} ran at once, within {MACHINE['total_memory']}, "
        f"with {counted(len(sim.runners.made), 'registration')}."
    )
    return len(jobs) - len(waits)


async def _downloads_summary(daemon: Daemon, office: Office) -> str:
    if not office.restores_caches:
        return "With Node installed, the demo's jobs also use the download cache."
    await daemon.services.scaler.settled()
    report = daemon.services.scaler.snapshot.hosts[HOST].report.downloads
    served = report.served if report else Downloaded()
    return (
        f"Jobs restored {size_text(served.cached_bytes)} of their caches from the host's disk, "
        f"and {size_text(served.fetched_bytes)} from the network."
    )


async def _wind_down(daemon: Daemon, office: Office, sim: Simulator) -> None:
    """End all runners, which would otherwise outlive the demo's daemon."""
    services = daemon.services
    await services.settings.store("autoscale", "off")
    office.cancel_all()

    def all_gone() -> bool:
        for runner in sim.runners.present:
            if not runner.busy:
                sim.runners.remove(runner)
        snapshot = services.scaler.snapshot
        return all(runner.state is State.GONE for runner in snapshot.runners)

    await services.scaler.settled()
    await _until(all_gone, FINISH_TIMEOUT)
