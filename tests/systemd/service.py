"""The real daemon as a service in the guest, with a simulated GitHub outside."""

import tomlkit
from yarl import URL

from tests.support.stable import Stable, merged
from tests.support.waiting import eventually
from tests.systemd.guest import PATIENCE

CGROUPS = "/sys/fs/cgroup"
# Emulation is slow, so the daemon is given little else to do.
RARE_POLL = {"interval": "10s", "idle_interval": "30s"}


def lend_simulator(guest, sim):
    for address in (sim.web_url, sim.broker.address):
        guest.lend(URL(address).port)


async def until(check):
    return await eventually(check, PATIENCE)


class Service(Stable):
    def __init__(self, folder, guest, user, port):
        super().__init__(folder)
        self.guest, self.user, self._port = guest, user, port
        self._token = ""

    @property
    def token(self):
        return self._token

    async def set_up(self, **changes):
        """Put the daemon's files in its user's home."""
        lend_simulator(self.guest, self.sim)
        self.url = f"http://127.0.0.1:{self.guest.borrow(self._port)}"
        self.sim.app.webhook_url = f"{self.url}/webhook"
        own = {"listen": f"127.0.0.1:{self._port}", "poll": RARE_POLL}
        files = {name: (self.folder / name).read_text() for name in ("app.pem", "secret")}
        files["stablehand.toml"] = tomlkit.dumps(merged(merged(self.config, own), changes))
        for name, text in files.items():
            await self.guest.write(name, text, self.user)

    async def install(self, *options):
        command = f"stablehand --config ~/stablehand.toml service install {' '.join(options)}"
        await self.guest.run(f"{command} --timeout 300", self.user)
        await self.until_up()

    async def until_up(self):
        await self.guest.run(
            f"until ss -Hltn sport = :{self._port} | grep -q .; do sleep 1; done\n"
            f"until [ -s ~{self.user}/state/token ]; do sleep 1; done"
        )
        self._token = await self.guest.run(f"cat ~{self.user}/state/token")
        await self.get("/healthz")

    async def until_said(self, job, check):
        """Return what the API says of a job, once that passes the check."""

        async def passing():
            reply = await self.request("GET", f"/api/v1/jobs/{job.id}")
            return reply.ok and check(said := await reply.json()) and said

        return await until(passing)


async def begin(stable, label="build", script="", duration=None):
    """Start a job, and note in it the folder of the cgroup that its step runs in."""
    script = f"cat /proc/self/cgroup\n{script}"
    job = stable.sim.queue(stable.repo, [label], name=label, script=script, duration=duration)
    try:
        await until(lambda: "\n" in job.output or job.conclusion)
    except AssertionError:
        raise AssertionError(await stable.get(f"/api/v1/jobs/{job.id}")) from None
    assert job.output.startswith("0::"), job.outputs
    job.cgroup = CGROUPS + job.output.splitlines()[0].removeprefix("0::")
    return job
