"""The real daemon as a process of its own, with a simulated GitHub.

    async def test_something(stable):               # from tests/conftest.py
        job = stable.sim.queue(stable.repo, ["build"])
        await stable.start(hosts={"local": {"ceiling": 8}})   # merged into stable.config
        await eventually(lambda: job.conclusion)
        runners = (await stable.get("/api/v1/runners"))["runners"]

The App is installed on `acme`, which has the private repo `acme/web`. There is one process host,
`local`, and one pool, `build`, and autoscale is live. In a config change, None removes a key.
To share one between tests, use `async with Stable(folder) as stable`.
"""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import aiohttp
import psutil
import tomlkit

from app import statedir
from app.simulator import Simulator
from tests.support.folders import matches
from tests.support.forks import Forked
from tests.support.owned import kill, started_for
from tests.support.waiting import eventually

COMMAND = (sys.executable, "-m", "app.cli")

# Tests share this machine, so its readings and its other runners must not decide anything.
QUIET_HOST = {
    "max_load_per_core": 1000,
    "min_free_disk": "1MB",
    "max_swapins_per_s": 1_000_000,
    "block_on_pressure": False,
    "count_foreign_jobs": False,
}


def merged(base, changes):
    result = dict(base)
    for key, value in changes.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(result.get(key, {}), value)
        else:
            result[key] = value
    return result


class Stable:
    def __init__(self, folder, sim=None, *, forked=True):
        """Unless `forked`, each command is the real program, which takes a second to start."""
        self.forked = forked
        self.folder = folder
        self.sim = sim or Simulator()
        self.config_path = folder / "stablehand.toml"
        self.state_dir = folder / "state"
        self.root = folder / "runners"
        self.log_path = folder / "daemon.log"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("STABLEHAND_")}
        self.env |= {"no_proxy": "127.0.0.1", "DOCKER_HOST": f"unix://{folder}/no-engine.sock"}
        self.process = None
        self.url = None
        self.send_webhooks = True
        self._exits = AsyncExitStack()

    async def __aenter__(self):
        await self._exits.enter_async_context(self.sim)
        self.http = await self._exits.enter_async_context(aiohttp.ClientSession())
        self.app = self.sim.create_app()
        self.repo = self.sim.add_repo("acme/web")
        self.installation = self.sim.install("acme")
        (self.folder / "app.pem").write_text(self.app.pem)
        (self.folder / "secret").write_text(self.app.webhook_secret)
        self.config = {
            "state_dir": "state",
            "listen": "127.0.0.1:0",
            "autoscale": "live",
            "github": {
                "url": self.sim.web_url,
                "app_id": self.app.id,
                "private_key_file": "app.pem",
                "webhook_secret_file": "secret",
            },
            "poll": {"interval": "1s", "idle_interval": "1s"},
            "history": {"backfill": "0"},
            "hosts": {"local": {"root": "runners", "trust_jobs": True, "ceiling": 2, **QUIET_HOST}},
            "pools": {"build": {"labels": ["build"]}},
        }
        return self

    async def __aexit__(self, *exception):
        await self.kill()
        self.kill_processes()
        self.remove_temporary_folders()
        await self._exits.aclose()

    def configure(self, **changes):
        self.config = merged(self.config, changes)
        self.config_path.write_text(tomlkit.dumps(self.config))

    async def start(self, **changes):
        """Start the daemon, or start it again, and wait until it answers."""
        self.configure(**changes)
        url_file = self.state_dir / "url"
        url_file.unlink(missing_ok=True)
        self.process = await self._spawn(["serve"], self.log_path, self.log_path)
        await eventually(
            lambda: os.path.lexists(url_file) or self.process.returncode is not None, 90
        )
        assert self.process.returncode is None, self.log
        self.url = statedir.advertised_url(self.state_dir)
        if self.send_webhooks and self.sim.created_app:
            self.sim.app.webhook_url = f"{self.url}/webhook"
        await self.get("/healthz")
        return self

    async def kill(self, number=signal.SIGKILL):
        if self.process and self.process.returncode is None:
            self.process.send_signal(number)
            return await self.process.wait()
        return None

    async def stop(self):
        return await self.kill(signal.SIGTERM)

    @property
    def token(self):
        return (self.state_dir / "token").read_text().strip()

    @property
    def log(self):
        return self.log_path.read_text() if self.log_path.exists() else ""

    async def request(self, method, path, *, token=None, headers=None, **options):
        """The response, read. `token=""` sends none."""
        token = self.token if token is None else token
        headers = ({"Authorization": f"Bearer {token}"} if token else {}) | (headers or {})
        async with self.http.request(method, self.url + path, headers=headers, **options) as reply:
            await reply.read()
            return reply

    async def call(self, method, path, body=None):
        reply = await self.request(method, path, json=body)
        text = await reply.text()
        assert reply.ok, f"{method} {path}: {reply.status} {text}"
        return json.loads(text) if reply.content_type == "application/json" else text

    async def get(self, path):
        """JSON, or the text of anything else."""
        return await self.call("GET", path)

    async def set(self, key, value):
        await self.call("PUT", f"/api/v1/settings/{key}", {"value": value})

    async def runners(self, state=None):
        runners = (await self.get("/api/v1/runners"))["runners"]
        return [runner for runner in runners if state in (None, runner["state"])]

    async def until_runners(self, count, state=None):
        async def reached():
            runners = await self.runners(state)
            return len(runners) == count and [runners]

        return (await eventually(reached))[0]

    async def until_cause(self, job, cause):
        """Wait until the API gives this cause for a simulated job, and return what it says."""
        seen = None

        async def explained():
            nonlocal seen
            reply = await self.request("GET", f"/api/v1/jobs/{job.id}")
            seen = await reply.json()
            return seen.get("cause") == cause

        try:
            await eventually(explained)
        except AssertionError:
            raise AssertionError(f"expected the cause {cause}, but got {seen}") from None
        return seen

    async def cli(self, *arguments, log=None):
        """Run a command as a process. The result has returncode, stdout and stderr.

        If `log` names a file, the command's output can be read there while it runs.
        """
        with tempfile.TemporaryDirectory() as folder:
            outputs = log or Path(folder, "stdout"), Path(folder, "stderr")
            process = await self._spawn(arguments, *outputs)
            try:
                async with asyncio.timeout(120):
                    code = await process.wait()
            except TimeoutError:
                process.kill()
                raise
            return subprocess.CompletedProcess(arguments, code, *map(Path.read_text, outputs))

    async def _spawn(self, arguments, stdout, stderr):
        arguments = list(map(str, ("--config", self.config_path, *arguments)))
        if self.forked:
            return Forked(arguments, self.env, stdout, stderr)
        with stdout.open("a") as out, stderr.open("a") as err:
            return await asyncio.create_subprocess_exec(
                *COMMAND, *arguments, env=self.env, stdin=subprocess.DEVNULL, stdout=out, stderr=err
            )

    def processes(self):
        """Everything that runs in or from this test's folder, the daemon aside.

        This is for assertions. Signal only `own_processes`.
        """
        inside, found = f"{self.folder}/", []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                command = process.cmdline()[:3]  # a zombie and a kernel thread have none
                if command and any(w.startswith(inside) for w in (*command, f"{process.cwd()}/")):
                    process.info = process.as_dict(["name", "cmdline"])
                    found.append(process)
        return [process for process in found if process.pid != os.getpid()]

    def own_processes(self):
        return started_for(self.folder, self.processes())

    def listeners(self):
        return [p for p in self.own_processes() if p.info["name"] == "Runner.Listener"]

    def kill_processes(self):
        kill(self.own_processes())

    def remove_temporary_folders(self):
        """A runner's TMPDIR lies outside this test's folder, and stays if the runner is killed."""
        # An agent may still be removing things, which `os.walk` survives and `Path.glob` does not.
        for folder, _, _ in os.walk(self.folder):
            with suppress(FileNotFoundError):
                if (record := Path(folder, "record.json")).match("runners/*/*/record.json"):
                    temporary = json.loads(record.read_text()).get("temporary")
                    shutil.rmtree(temporary or "", ignore_errors=True)

    def leftovers(self):
        """Registrations, processes and used runner folders that still exist."""
        used = (".runner", "_diag", "_work")
        folders = [path for name in used for path in matches(self.root, f"*/*/*/runner/{name}")]
        return [*self.sim.runners.present, *self.processes(), *folders]

    async def until_clean(self, timeout=30):
        try:
            # Listing every process is slow, so it waits until the rest is done.
            await eventually(lambda: not (self.sim.runners.present or self.leftovers()), timeout)
        except AssertionError:
            raise AssertionError(f"left behind: {self.leftovers()}") from None
        await self.until_runners(0)
