"""Jobs that restore a cache with real Node, for tests of a whole daemon's download cache."""

import hashlib
import random

from app.simulator import ActionStep, JobSpec, tar_of
from tests.support.needs import program
from tests.support.waiting import eventually

SIZE = 10_000_000  # The action asks for this in three ranges.
# The cache checks each of a restore's four requests by asking the origin for one byte.
CHECKS = 4
_WAIT = b"""console.log("waiting");
setInterval(() => require("fs").existsSync(process.env.INPUT_FILE) && process.exit(), 10);
"""


def waiting_for(sim, path):
    """Return a step that prints "waiting", and ends once a file exists."""
    return ActionStep(sim.actions.publish("acme/wait", {"index.js": _WAIT}), {"file": str(path)})


class Restores:
    def __init__(self, stable):
        program("node")
        self.stable, self.sim, self.store = stable, stable.sim, stable.sim.blobs
        self.action = self.sim.actions.publish("actions/cache")
        self.save(stable.repo)
        stable.configure(downloads={"hosts": [self.store.host]})

    def save(self, repo, seed=0):
        content = random.Random(seed).randbytes(SIZE)
        self.digest = hashlib.sha256(content).hexdigest()
        self.blob = self.sim.caches.save(repo, "deps-1", tar_of({"file": content}))

    def queue(self, repo=None, matrix=1, first=(), then="", **run):
        """The action finds its entry by an input that has a hyphen, which a shell could lose."""
        step = ActionStep(self.action, {"key": "deps-2", "restore-keys": "deps-"})
        script = f"openssl dgst -sha256 file\n{then}"
        spec = JobSpec(labels=["build"], matrix=matrix, uses=[*first, step], script=script)
        return self.sim.runs.create(repo or self.stable.repo, spec, **run).jobs

    async def succeed(self, jobs):
        await eventually(lambda: all(job.conclusion for job in jobs), 120)
        for job in jobs:
            assert job.conclusion == "success" and self.digest in job.output, job.outputs

    async def run(self, repo=None, **options):
        """Run a job to its end, and return how many bytes the blob store sent meanwhile."""
        before = self.store.sent_bytes
        self.jobs = self.queue(repo, **options)
        await self.succeed(self.jobs)
        return self.store.sent_bytes - before

    async def kept(self, contents):
        caches = (await self.stable.get("/api/v1/caches"))["downloads"]
        return [cache for cache in caches if cache["holds"] == contents]

    async def until_archive_is_kept(self):
        return await eventually(lambda: self.kept("action"))

    async def go_cold_then_warm(self, repo=None, **options):
        assert await self.run(repo, **options) == self.blob.size + CHECKS
        assert await self.run(repo, **options) == CHECKS
