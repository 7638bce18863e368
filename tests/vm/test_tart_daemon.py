# ruff: noqa: F811
"""The real daemon and the simulated GitHub, with guests of the stand-in `tart`."""

import signal

import pytest

from tests.ssh.machines import Machine
from tests.ssh.test_daemon import ends_well, running_job
from tests.support.stable import QUIET_HOST
from tests.support.waiting import eventually
from tests.vm.tart_rig import MACOS_MEMORY_IN_USE, TART_HOST, mac  # noqa: F401

REMOTE = "ghcr.example/acme/macos:latest"
LARGE_MAC = {"total_cpus": 64, "total_memory": "64GB", "cpus": 1, "memory": "2GiB"}


@pytest.fixture
def start(stable, mac):
    async def start(pool=None, **host):
        stable.env |= mac.env
        hosts = {"local": None, "mini": TART_HOST | QUIET_HOST | LARGE_MAC | host}
        await stable.start(hosts=hosts, pools={"build": pool or {}})

    return start


async def until_clean(stable, mac, *theirs):
    await stable.until_runners(0)
    await eventually(lambda: not stable.sim.runners.present and not mac.guest_processes())
    await eventually(lambda: not mac.clones())
    assert mac.vms() == sorted(["macos", "ubuntu", *theirs])


async def until_told(stable, job, words, field="detail"):
    seen = {}

    async def told():
        seen.update(await (await stable.request("GET", f"/api/v1/jobs/{job.id}")).json())
        return words in (seen.get(field) or "")

    try:
        await eventually(told)
    except AssertionError:
        raise AssertionError(f"expected {words!r} in {seen}") from None
    return seen


async def test_a_job_runs_in_a_guest_that_is_measured_and_deleted(stable, mac, start):
    await start(pool={"memory": "3GiB"})
    job = await running_job(stable, ["build", "macOS", "ARM64"])
    [vm] = mac.clones()
    assert vm.endswith(f"+mini+{job.runner.name}")
    assert (mac.config_of(vm)["CPU"], mac.config_of(vm)["Memory"]) == (1, 3072)
    [listener] = [p for p in mac.guest_processes() if p.name() == "Runner.Listener"]
    secret = listener.environ()["ACTIONS_RUNNER_INPUT_JITCONFIG"]
    assert secret not in str([mac.calls(), *(p.cmdline() for p in mac.guest_processes())])

    async def samples():
        return (await stable.get(f"/api/v1/jobs/{job.id}"))["samples"]

    assert (await eventually(samples))[0]["memory_bytes"] == MACOS_MEMORY_IN_USE
    await ends_well(stable, job)
    await until_clean(stable, mac)


async def test_a_job_runs_on_a_mac_over_ssh(stable, mac, tmp_path):
    with Machine(tmp_path / "mini") as machine:
        mac.serve_as(machine.home)
        host = TART_HOST | QUIET_HOST | machine.way_in
        await stable.start(hosts={"local": None, "mini": host})
        job = stable.sim.queue(stable.repo, ["build", "macOS"], script='test "$(uname)" = Darwin')
        assert await eventually(lambda: job.conclusion, 60) == "success"
        await until_clean(stable, mac)


async def test_a_third_macos_job_waits_with_its_cause(stable, mac, start):
    await start()
    first, second = [await running_job(stable) for _ in range(2)]
    third = stable.sim.queue(stable.repo, ["build"])
    assert (await until_told(stable, third, "two macOS guests at most"))["cause"] == "host-limit"
    await ends_well(stable, first)
    assert await eventually(lambda: third.conclusion) == "success"
    await ends_well(stable, second)
    await until_clean(stable, mac)
    assert len(mac.calls("run")) == 3


async def test_linux_guests_have_no_such_limit(stable, mac, start):
    await start(image="ubuntu")
    jobs = [stable.sim.queue(stable.repo, ["build", "Linux"], duration=None) for _ in range(3)]
    await eventually(lambda: all("main" in job.steps for job in jobs), 60)
    await ends_well(stable, *jobs)
    await until_clean(stable, mac)


async def test_another_programs_guest_counts_and_is_never_touched(stable, mac, start):
    theirs = await mac.run("theirs")
    await start()
    first = await running_job(stable)
    second = stable.sim.queue(stable.repo, ["build"])
    await until_told(stable, second, "1 of them by another program")
    await ends_well(stable, first)
    assert await eventually(lambda: second.conclusion) == "success"
    await until_clean(stable, mac, "theirs")
    assert theirs.poll() is None
    assert [call[0] for call in mac.calls() if "theirs" in call and call[0] != "get"] == ["run"]


async def test_a_guest_that_tart_does_not_list_counts_once_macos_refuses(stable, mac, start):
    mac.fault("unlisted-guest")
    await start()
    first = await running_job(stable)
    second = stable.sim.queue(stable.repo, ["build"])
    await until_told(stable, second, "1 of them by another program")
    tried = len(mac.calls("run"))
    await ends_well(stable, first)
    assert await eventually(lambda: second.conclusion) == "success"
    assert len(mac.calls("run")) == tried + 1


async def test_a_crash_is_no_clean_end_although_tart_exits_with_0(stable, mac, start):
    await start()
    job = await running_job(stable)
    mac.crash(*mac.clones())
    await eventually(lambda: job.aborted)
    stable.sim.runs.complete(job, "failure")
    await until_told(stable, job, "The guest crashed", field="ended_by")
    await until_clean(stable, mac)
    assert "due to error" in (await stable.cli("runners", "logs", job.runner.name)).stdout
    assert (await stable.get(f"/api/v1/runners/{job.runner.name}/log"))["exit_code"] is None


@pytest.mark.parametrize(
    ("fault", "words"),
    [("never-boots", "is the Tart Guest Agent running?"), ("locked-keychain", "login keychain")],
)
async def test_a_guest_that_does_not_boot_is_explained_and_replaced(
    stable, mac, start, fault, words
):
    mac.fault(fault)
    await start(start_timeout="4s")
    job = stable.sim.queue(stable.repo, ["build"])
    assert (await until_told(stable, job, words))["cause"] == "launch-failing"
    await stable.set("hosts.mini.start_timeout", "1m")
    mac.fault(fault, present=False)
    assert await eventually(lambda: job.conclusion, 60) == "success"
    await until_clean(stable, mac)


async def test_a_warm_guest_that_will_not_stop_is_killed(stable, mac, start):
    mac.fault("ignores-stop")
    await start(pool={"min": 1, "repos": ["acme/web"]})
    [runner] = await stable.until_runners(1, "idle")
    job = stable.sim.queue(stable.repo, ["build"])
    await eventually(lambda: job.runner)
    await stable.call("POST", "/api/v1/hosts/mini/drain")
    assert await eventually(lambda: job.conclusion) == "success"
    assert job.runner.name == runner["name"]
    await until_clean(stable, mac)


@pytest.mark.slow
async def test_a_pull_fails_with_its_cause_and_then_shows_its_progress(stable, mac, start):
    await start(image=REMOTE)
    job = stable.sim.queue(stable.repo, ["build"])
    await until_told(stable, job, "code: 404")
    await stable.stop()
    mac.publish(REMOTE)
    mac.fault("slow-pull")
    await stable.start()
    assert (await until_told(stable, job, f"pulling {REMOTE}: 42%"))["cause"] == "starting"
    mac.fault("slow-pull", present=False)
    assert await eventually(lambda: job.conclusion) == "success"


async def test_a_guest_outlives_a_killed_daemon_and_is_adopted(stable, mac, start):
    await start()
    job = await running_job(stable)
    await stable.kill(signal.SIGKILL)
    await stable.start()
    await stable.until_runners(1, "busy")
    other = await running_job(stable)
    await ends_well(stable, job, other)
    await until_clean(stable, mac)
    assert len(mac.calls("run")) == 2
