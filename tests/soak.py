"""`make soak [ARGS="--for 60"]`: real processes and a real daemon, under every fault at once.

The daemon is killed every so often in the first half. The second half has the same faults but one
daemon, whose memory and descriptors must stay flat. With `--ssh` the runners are on three other
machines, whose links are cut and whose agents are killed throughout. With `--users` the daemon is
not root, and each runner has a user of its own. With `--vm` each runner is an emulated QEMU guest,
and guests are crashed while they boot and while they work.
"""

import argparse
import asyncio
import itertools
import random
import statistics
import sys
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import psutil

from app.simulator import JobSpec, Simulator
from tests.ssh.machines import Lan, kill
from tests.support.job_users import move_to_own_pid_namespace
from tests.support.stable import Stable
from tests.support.waiting import eventually
from tests.users.unprivileged import unprivileged
from tests.vm.guests import SMALL, guests_of

CEILING = 8
CEILINGS = {"one": 3, "two": 3, "three": 2}  # over SSH
REPOS = 50
BACKLOG = 40
DESCRIPTOR_SWING = 30  # idle connections to and from GitHub come and go
WORKFLOWS = [
    [JobSpec("build", ["build"], 0.2)],
    [JobSpec("test", ["self-hosted", "build"], 0.1, matrix=6)],
    [JobSpec("build", ["build"], 0.5), JobSpec("pack", ["large"], 0.1, needs=["build"])],
    [JobSpec("lint", ["ubuntu-latest"], 0.1), JobSpec("test", ["large"], 1.0, matrix=2)],
]


class Soak:
    ceiling, backlog, workflows = CEILING, BACKLOG, WORKFLOWS

    def __init__(self, stable, jobs, seconds, seed, machines=()):
        self.machines, self.cuts, self.agent_kills = machines, 0, 0
        self.stable, self.sim = stable, stable.sim
        self.jobs_wanted, self.seconds = jobs, seconds
        self.chance = random.Random(seed)
        self.repos = [self.sim.add_repo(f"acme/r{number}") for number in range(REPOS)]
        self.runs, self.usage = [], []
        self.kills = self.peak = self.consumed = 0
        self.began = time.monotonic()

    @property
    def jobs(self):
        return [job for run in self.runs for job in run.jobs if job.labels != ["ubuntu-latest"]]

    @property
    def progress(self):
        if self.seconds:
            return (time.monotonic() - self.began) / self.seconds
        return len(self.jobs) / self.jobs_wanted

    @property
    def finished(self):
        return all(run.conclusion for run in self.runs)

    def set_faults(self):
        sim = self.sim
        # A day's work is squeezed into minutes, so the limits are too, and strike by injection.
        sim.limits.hourly, sim.limits.points_per_minute = 1_000_000, 100_000
        sim.runners.lost_after = 3
        sim.webhooks.loss, sim.webhooks.unsent, sim.webhooks.repeat = 0.1, 0.05, 0.2
        sim.webhooks.delay, sim.webhooks.parallel = (0.0, 0.5), 8
        sim.faults.fail(share=0.03)
        sim.faults.fail("lost-reply", path="jitconfig", share=0.005)
        sim.faults.delay(3, share=0.005)
        self.start_crashes = sim.faults.break_runners("crash-at-start", share=0.01)
        self.job_crashes = sim.faults.break_runners("crash-mid-job", share=0.01)
        sim.traffic.observers.append(self.count_spoiled)

    def count_spoiled(self, exchange):
        """A registration that was made, and whose reply a fault then spoiled."""
        if exchange.path.endswith("jitconfig") and exchange.status == 0:
            self.consumed += any(r.name == exchange.body["name"] for r in self.sim.runners.present)

    async def feed(self):
        while self.progress < 1:
            if sum(not run.conclusion for run in self.runs[-500:]) < self.backlog:
                specs = self.chance.choice(self.workflows)
                self.runs.append(self.sim.runs.create(self.chance.choice(self.repos), *specs))
            await asyncio.sleep(0.1)

    async def disturb(self):
        pause = self.seconds / 10 if self.seconds else 20
        while self.progress < 0.5:
            await asyncio.sleep(self.chance.uniform(pause / 2, pause * 1.5))
            await self.stable.kill()
            self.kills += 1
            self.consumed += sum(not runner.connected_at for runner in self.sim.runners.present)
            await self.stable.start()
        outage = self.sim.faults.fail(503)
        await asyncio.sleep(pause / 2)
        outage.clear()
        self.sim.limits.retry_after = 5
        self.sim.faults.fail("secondary", times=1 if self.seconds else 5, share=0.005)
        daemon = psutil.Process(self.stable.process.pid)
        while self.progress < 1 or (len(self.usage) < 8 and not self.finished):
            await asyncio.sleep(0.5)
            # Only at work: a daemon that is waiting out a fault has hardly a connection open.
            if self.sim.runs.running:
                self.usage.append((daemon.memory_info().rss / 1e6, daemon.num_fds()))

    async def disturb_hosts(self):
        """Some cuts of a link heal before either side has given up, and some do not."""
        while self.machines and self.progress < 1:
            await asyncio.sleep(self.chance.uniform(2, 8))
            kill(agents := self.chance.choice(self.machines).agents())
            self.agent_kills += len(agents)
            link = self.chance.choice(self.machines).link
            link.cut()
            self.cuts += 1
            await asyncio.sleep(self.chance.choice((3, 12, 30)))
            link.mend()

    async def watch_ceiling(self):
        while True:
            online = sum(runner.online for runner in self.sim.runners.present)
            self.peak = max(self.peak, online, self.sim.runs.peak_running)
            await asyncio.sleep(0.02)

    def hosts(self):
        far = {m.folder.name: m.host(ceiling=CEILINGS[m.folder.name]) for m in self.machines}
        return {"local": None, **far} if far else {"local": {"ceiling": self.ceiling}}

    def leftovers(self):
        return self.stable.leftovers() + [path for m in self.machines for path in m.leftovers()]

    async def run(self):
        pools = {"large": {"labels": ["build", "large"], "idle_timeout": "10s"}}
        pools["build"] = {"idle_timeout": "10s"}
        poll = {"interval": "3s", "idle_interval": "15s"}
        await self.stable.start(hosts=self.hosts(), pools=pools, poll=poll)
        self.set_faults()
        watching = asyncio.create_task(self.watch_ceiling())
        await asyncio.gather(self.feed(), self.disturb(), self.disturb_hosts())
        with suppress(AssertionError):  # the checks say what is left
            await eventually(lambda: self.finished, 300)
            await self.stable.until_clean(120)
            await eventually(lambda: not self.leftovers())
        watching.cancel()

    def check_endings(self, jobs):
        aborted = sum(job.aborted is not None for job in jobs)
        yield (
            aborted <= self.job_crashes.struck and all(job.aborted != "signal" for job in jobs),
            (f"{aborted} jobs ended early, by {self.job_crashes.struck} injected crashes"),
        )

    def checks(self):
        jobs = [job for job in self.jobs if job.conclusion != "skipped"]
        unserved = sum(job.runner is None for job in jobs)
        made = len(self.sim.runners.made)
        consumed = self.consumed + self.start_crashes.struck
        ratio = (made - consumed) / len(jobs)
        left = self.leftovers()
        quarter = len(self.usage) // 4
        (rss0, fds0), (rss1, fds1) = (
            map(statistics.median, zip(*part, strict=True))
            for part in (self.usage[quarter : 2 * quarter], self.usage[-quarter:])
        )
        yield not unserved, f"{len(jobs):,} jobs in {REPOS} repos, {unserved} unserved"
        yield from self.check_endings(jobs)
        ceiling = self.ceiling
        yield self.peak <= ceiling, f"at most {self.peak} runners, under a ceiling of {ceiling}"
        yield not left, f"{len(left)} processes, folders and registrations left {left or ''}"
        yield ratio <= 1.05, f"{ratio:.3f} registrations a job ({made:,}, less {consumed} spoiled)"
        yield rss1 <= rss0 + 10, f"memory went from {rss0:.0f} MB to {rss1:.0f} MB"
        yield fds1 <= fds0 + DESCRIPTOR_SWING, f"descriptors went from {fds0:.0f} to {fds1:.0f}"
        if self.machines:
            yield self.cuts > 0, f"{self.cuts} links cut, and {self.agent_kills} agents killed"
        yield "Traceback" not in self.stable.log, f"no traceback from {self.kills + 1} daemons"


class GuestSoak(Soak):
    """An emulated guest takes a core for seconds to boot, so there are few jobs."""

    ceiling, backlog = 2, 3
    workflows = ([JobSpec("build", ["build"], 2)], [JobSpec("test", ["large"], 1)])

    def __init__(self, guests, *arguments):
        super().__init__(guests.stable, *arguments)
        self.guests = guests
        self.crashed = {"in a job": [], "while booting": []}

    @property
    def progress(self):
        """However slow the machine is, jobs keep coming until each kind of crash has happened."""
        is_owed = not all(self.crashed.values()) and time.monotonic() < self.began + 300
        return min(super().progress, 0.99) if is_owed else super().progress

    def hosts(self):
        return {"vms": {"ceiling": self.ceiling}}

    def leftovers(self):
        return self.guests.leftovers()

    def set_faults(self):
        super().set_faults()
        self.job_crashes.clear()  # Then every job that may end early is known by name.

    async def disturb_hosts(self):
        for moment in itertools.cycle(self.crashed):
            await asyncio.sleep(self.chance.uniform(5, 15))
            while self.progress < 1 and not self.crash_a_guest(moment):
                await asyncio.sleep(0.2)
            if self.progress >= 1:
                return

    def crash_a_guest(self, moment):
        for runner in self.sim.runners.present:
            is_due = runner.busy if moment == "in a job" else not runner.connected_at
            if is_due and (hypervisor := self.guests.hypervisors().get(runner.name)):
                kill([hypervisor])
                self.crashed[moment].append(runner)
                self.consumed += not runner.busy
                return True
        return False

    def check_endings(self, jobs):
        crashed = [runner for runners in self.crashed.values() for runner in runners]
        killed = [job for job in jobs if job.aborted and job.runner not in crashed]
        counts = " and ".join(f"{len(each)} {moment}" for moment, each in self.crashed.items())
        yield all(self.crashed.values()), f"guests crashed: {counts}"
        yield not killed, f"{len(killed)} jobs of other guests ended early"


async def main(options):
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="stablehand-soak-"))
        lan = stack.enter_context(Lan(Path(folder))) if options.ssh else None
        machines = [lan.machine(name) for name in CEILINGS if lan]
        sim = Simulator(seed=options.seed)
        own_user = Stable(Path(folder), sim, forked=False)
        stable = await stack.enter_async_context(
            unprivileged(CEILING, sim) if options.users else own_user
        )
        extent = options.jobs, options.seconds, options.seed
        if options.vm:
            soak = GuestSoak(await stack.enter_async_context(guests_of(stable, SMALL)), *extent)
        else:
            soak = Soak(stable, *extent, machines)
        await soak.run()
        checks = list(soak.checks())
        if not all(held for held, _ in checks):
            print(stable.log[-20_000:])
    for held, words in checks:
        print("ok    " if held else "FAILED", words)
    print(f"in {time.monotonic() - soak.began:.0f} s, with seed {options.seed}")
    return not all(held for held, _ in checks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=5200)
    parser.add_argument("--for", dest="seconds", type=float, help="seconds, in place of --jobs")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--ssh", action="store_true", help="three other machines; needs root")
    where.add_argument("--users", action="store_true", help="a group of job users; needs root")
    where.add_argument("--vm", action="store_true", help="emulated QEMU guests; needs root")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.users:
        move_to_own_pid_namespace()
    sys.exit(asyncio.run(main(options)))
