"""Jobs as the hooks meet them: real processes named Runner.Worker, which run `bash -e HOOK`."""

import asyncio
import json
import os
import shutil
import subprocess

import hooks
from app.job_hooks.folder import Folder
from app.job_hooks.policy import settings_files
from app.settings import Settings
from tests.support.needs import program
from tests.support.owned import kill_group
from tests.support.waiting import eventually

SHELLS = ["bash", "dash", "busybox", "no-proc"]

# It runs each hook that it is told to, and says how that went.
WORKER = 'while read -r hook; do "$@" "$hook" </dev/null; echo "exit $?"; done'

# The guard's pause before it kills, and the naps of the first hooks in line.
SHORT_SLEEPS = 'sleep() { case $1 in 1 | 0.[1-3]) set -- 0.02 ;; esac; command sleep "$1"; }'


class Job:
    def __init__(self, process, machine, root):
        self.process, self.machine, self.root = process, machine, root
        self.log = []

    def begin(self, hook="job-started.sh"):
        self.process.stdin.write(f"{self.machine.scripts / hook}\n".encode())
        return self

    async def next_line(self):
        """Empty once the worker and its hook are both gone."""
        self.log.append((await self.process.stdout.readline()).decode().rstrip("\n"))
        return self.log[-1]

    async def status(self):
        """The hook's exit status, or None if the worker did not live to see it."""
        while line := await self.next_line():
            if line.startswith("exit "):
                return int(line.removeprefix("exit "))
        return None

    async def run(self, hook="job-started.sh"):
        return await self.begin(hook).status()

    async def held(self):
        assert "holding this job" in await self.begin().next_line()
        return self

    async def complete(self):
        assert await self.run("job-completed.sh") == 0

    async def end(self):
        kill_group(self.process)
        await self.process.communicate()


class Machine:
    def __init__(self, path, shell="bash"):
        self.path = path
        self.folder = Folder(path / "admission")
        self.scripts = path / "hurried"
        shutil.copytree(hooks.FOLDER, self.scripts, ignore=shutil.ignore_patterns("__*"))
        self._edit_scripts("use_system_tools() {", f"{SHORT_SLEEPS}\nuse_system_tools() {{")
        self.jobs = []
        self.shell = [program("dash" if shell == "no-proc" else shell), "-e"]
        if shell == "busybox":
            self.shell.insert(1, "sh")
            self._use_busybox_tools()
        elif shell == "no-proc":  # as on macOS, where processes are known through ps
            self._edit_scripts("/proc/", "/no-proc/")

    def publish(self, mode="enforce", limit=1, files=None, priorities=(), **more):
        """With no limit, it is that of a machine with 8 CPUs and no ceiling."""
        values = {"admission": {"mode": mode, "max_concurrent": limit, **more}}
        values["hosts"] = {"local": {"root": "/srv/runners", "total_cpus": 8}}
        settings = Settings.model_validate(values | {"priorities": priorities})
        self.folder.publish(settings_files(settings) | (files or {}), mode != "off")

    async def job(self, name="job", user=None, **env):
        root = self.path / f"runner-{len(self.jobs)}"
        (root / "bin").mkdir(parents=True)
        worker = root / "bin/Runner.Worker"
        worker.symlink_to(program("dash"))
        env = {
            "PATH": os.environ["PATH"],
            "STABLEHAND_ADMISSION_DIR": str(self.folder.path),
            "GITHUB_REPOSITORY": "acme/web",
            "GITHUB_REPOSITORY_ID": "1",
            "GITHUB_WORKFLOW": "CI",
            "GITHUB_RUN_ID": "7",
            "GITHUB_JOB": name,
            "RUNNER_NAME": root.name,
        } | env
        process = await asyncio.create_subprocess_exec(
            *(worker, "-c", WORKER, "worker", *self.shell),
            env={key: value for key, value in env.items() if value is not None},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            cwd=root,
            user=user,
            start_new_session=True,
        )
        self.jobs.append(Job(process, self, root))
        return self.jobs[-1]

    async def running(self, name="holder", **options):
        job = await self.job(name, **options)
        assert await job.run() == 0
        return job

    async def holding(self, name="waiter", **options):
        return await (await self.job(name, **options)).held()

    def age_slots(self, seconds):
        for path in self.folder.slots.glob("slot.*"):
            _, since, rest = path.name.split(".", 2)
            path.rename(path.with_name(f"slot.{int(since) - seconds}.{rest}"))

    def lines(self):
        return [json.loads(line) for line in self.folder.log.read_text().splitlines()]

    def story(self):
        return [f"{line['decision']} {line.get('job', '')}".strip() for line in self.lines()]

    async def logs(self, event):
        await eventually(lambda: event in self.story())

    async def close(self):
        for job in self.jobs:
            await job.end()

    def _use_busybox_tools(self):
        tools = self.path / "tools"
        tools.mkdir()
        for tool in ("awk", "date", "grep", "mv", "rm", "sleep", "tr"):
            (tools / tool).symlink_to(program("busybox"))
        self._edit_scripts("PATH=/usr/bin", f"PATH={tools}:/usr/bin")

    def _edit_scripts(self, old, new):
        common = self.scripts / "common.sh"
        assert old in common.read_text()
        common.write_text(common.read_text().replace(old, new))


def call(script, *command, **env):
    """Run a function of one of the hooks' scripts, and return what it prints."""
    shell = [program("dash"), "-c", f'here=$0; . "$0/{script}"; "$@"', hooks.FOLDER, *command]
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C"} | env
    return subprocess.run(shell, env=env, capture_output=True, text=True, check=True).stdout
