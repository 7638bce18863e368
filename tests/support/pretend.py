"""A host whose runners are played by the simulator, for more jobs than processes could afford."""

from app.backends import registry
from app.backends.base import BaseBackend
from app.model.host import HostReport, Platform, Reading
from app.model.instance import Instance, Phase


class PretendBackend(BaseBackend):
    sim = None

    @classmethod
    def install(cls, sim, monkeypatch):
        """In place of the process backend, for a daemon in this process."""
        monkeypatch.setattr(cls, "sim", sim)
        monkeypatch.setitem(registry.BACKENDS, "process", f"{cls.__module__}:{cls.__name__}")

    def __init__(self, context):
        super().__init__(context)
        self._runners, self._took_job = {}, set()
        self.sim.runs.on_started.append(self._note)
        self.sim.runs.on_completed.append(self._note)

    async def report(self):
        return HostReport(Platform(), Reading(cores=64))

    async def prepare(self, release):
        pass

    async def start(self, spec):
        self._runners[spec.name] = self.sim.runners.pretend(spec.jit_config)

    async def instances(self):
        return [self._instance(runner) for runner in self._runners.values()]

    async def stop(self, name):
        if runner := self._runners.pop(name, None):
            self.sim.runners.kill(runner)

    def _note(self, job):
        self._took_job.add(job.runner)
        self._context.changed()

    def _instance(self, runner):
        took_job, ended = runner in self._took_job, not runner.online
        phase = Phase.EXITED if ended else Phase.WORKING if runner.busy else Phase.LISTENING
        exit_code = 0 if ended else None
        return Instance(runner.name, phase, took_job, exit_code, listened=True, jobs=int(took_job))
