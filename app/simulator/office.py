"""An invented organization at work, for the demo: busy repos, and a few jobs that cannot run."""

import asyncio
import random
from dataclasses import replace

from app.simulator.actions import tar_of
from app.simulator.model import ActionStep, JobSpec, SimJob, SimRepo, SimRun
from app.simulator.package import machine_node
from app.simulator.server import Simulator

BUILD = ("self-hosted", "build")
LIGHT = ("self-hosted", "light")
GPU = ("self-hosted", "gpu")

_NIGHTLY = """\
on:
  schedule:
    - cron: "0 2 * * 1-5"
jobs:
  nightly:
    runs-on: [self-hosted, build]
"""
_WORKFLOWS = {
    "acme/api": [
        JobSpec("lint", LIGHT, 1),
        JobSpec("test", BUILD, 4, matrix=3),
        JobSpec("package", BUILD, 2, needs=["lint", "test"]),
    ],
    "acme/web": [
        JobSpec("typecheck", LIGHT, 1),
        JobSpec("build", BUILD, 3),
        JobSpec("e2e", BUILD, 5, matrix=2, needs=["build"]),
    ],
    "acme/models": [JobSpec("train", GPU, 6), JobSpec("evaluate", GPU, 3, needs=["train"])],
    "acme/docs": [JobSpec("links", ["ubuntu-latest"], 4), JobSpec("site", LIGHT, 2)],
}
DEPENDENCIES_SIZE = 12_000_000
_BRANCHES = ("main", "fix-retries", "new-search", "bump-deps")
BUSY_ENOUGH = 8  # Nobody pushes while this many jobs are queued.


class Office:
    def __init__(self, sim: Simulator) -> None:
        self.repos = [sim.add_repo(name) for name in _WORKFLOWS]
        self.repos[0].workflows["nightly.yml"] = _NIGHTLY
        self._sim = sim
        self._random = random.Random(0)
        self._runs: list[SimRun] = []
        # Heavy jobs restore their repo's dependencies, if there is a Node to run the action.
        restore = ActionStep(sim.actions.publish("actions/cache"), {"key": "dependencies"})
        self._heavy_steps = [restore] if machine_node() else []
        archive = tar_of({"dependencies": bytes(DEPENDENCIES_SIZE)})
        for repo in self.repos:
            sim.caches.save(repo, "dependencies", archive)

    @property
    def restores_caches(self) -> bool:
        return bool(self._heavy_steps)

    @property
    def jobs(self) -> list[SimJob]:
        """The jobs that self-hosted runners should serve."""
        return [job for run in self._runs for job in run.jobs if "self-hosted" in job.labels]

    @property
    def finished(self) -> bool:
        return all(run.status == "completed" for run in self._runs)

    async def work(self) -> None:
        self._make_trouble()
        for repo in self.repos:
            self._push(repo)
        while True:
            await asyncio.sleep(self._random.uniform(1, 4))
            if sum(job.status == "queued" for job in self.jobs) < BUSY_ENOUGH:
                self._push(self._random.choice(self.repos))

    def cancel_all(self) -> None:
        for run in self._runs:
            if run.status != "completed":
                self._sim.runs.cancel(run)

    def _push(self, repo: SimRepo) -> None:
        branch = self._random.choice(_BRANCHES)
        specs = (
            replace(
                spec,
                uses=self._heavy_steps if spec.labels == BUILD else (),
                steps={"Check out": 0.5, f"Run make {spec.name}": 0},
            )
            for spec in _WORKFLOWS[repo.full_name]
        )
        self._runs.append(self._sim.runs.create(repo, *specs, branch=branch))

    def _make_trouble(self) -> None:
        api, web, *_ = self.repos
        self._sim.runs.create(web, JobSpec("screenshots", ["self-hosted", "biuld"]))
        self._sim.runs.create(api, JobSpec("deploy", BUILD, environment="production"))
