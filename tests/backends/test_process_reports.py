"""What a process host tells of a job and its runner: use, logs, endings and notices."""

import json
import os
import sys
from contextlib import ExitStack

import pytest

from app.backends.machine import cgroups, memory
from app.backends.machine.trees import ProcessSample
from app.backends.machine.usage import JobMeter, Totals
from app.backends.output import DIAG_BYTES
from app.backends.process import home_path_problems, sampler, sharing_problems
from app.model.instance import Ending, Phase, RunnerLogs
from app.network import Network
from app.settings import Settings
from tests.backends.processes import PERSISTENT, PUPPET, STAMP, instance, reaches
from tests.backends.test_process_persistent import register_by_hand, run_by_hand
from tests.support.needs import need
from tests.support.waiting import eventually

MB = 10**6
PYTHON = f"{sys.executable} -ISc"
BURN = f"{PYTHON} 'import time\nwhile time.process_time() < 0.1: pass'"
# One process fills 100 MB and forks three, which share its pages.
HOLD = f"""{PYTHON} 'import os, time
held = b"x" * 10**8
os.fork(), os.fork()
os.mkdir("%s-fork-%d" % (os.environ["ORDERS"], os.getpid()))
time.sleep(600)'"""


@pytest.fixture(autouse=True)
def _quick_samples(monkeypatch):
    need(sys.platform == "linux", "Linux, which counts ended children")
    monkeypatch.setattr(sampler, "INTERVAL", 0.05)
    monkeypatch.setattr(sampler, "SMALLEST_VICTIM", 50 * MB)


async def measured(look, enough=lambda _: True):
    async def there():
        activity = (await look()).activity
        return activity if activity and enough(activity) else None

    return await eventually(there)


def step(rig, name, script):
    (path := rig.folder / name).write_text(script)
    return f". {path}"


async def test_a_job_is_charged_for_its_whole_tree_and_for_shared_pages_once(process):
    script = f"{BURN}; {BURN}; (setsid {HOLD} &); sleep 600"
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.start_worker("a", step(process, "job", script))
        await eventually(lambda: len(list(process.orders.glob("a-fork-*"))) == 4)
        await measured(lambda: instance(backend, "a"), lambda used: used.memory_bytes > 100 * MB)
        await process.exit("a", 0)
        used = (await reaches(backend, "a", Phase.EXITED)).activity
        assert (await backend.report()).reading.memory_bytes > 100 * MB
    assert 100 * MB < used.peak_memory_bytes < 150 * MB
    assert used.cpu_s >= 0.15


async def test_what_a_one_job_runner_used_after_the_last_sample_counts(process, monkeypatch):
    monkeypatch.setattr(sampler, "INTERVAL", 600)
    os.mkfifo(go := process.folder / "go")
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.ask("a", step(process, "start-up", f"{BURN};" * 3))
        await process.start_worker("a", step(process, "job", f"read x <{go}; {BURN}; {BURN}"))
        await measured(lambda: instance(backend, "a"))
        go.write_text("\n")
        process.tell("a", "wait; exit")
        assert 0.15 < (await reaches(backend, "a", Phase.EXITED)).activity.cpu_s < 0.4


async def test_each_job_of_a_persistent_or_adopted_runner_is_measured_afresh(process):
    async def adopted():
        return (await backend.adopted()).runners[0]

    folder = register_by_hand(process.folder / "mini")
    (folder / "bin/Runner.Worker").write_text(PUPPET["bin/Runner.Worker"])
    (folder / "bin/Runner.Worker").chmod(0o755)
    process.configure(runner_dirs=[folder])
    with run_by_hand(process, folder, "Runner.Listener", "run") as listener, ExitStack() as end:
        end.callback(listener.kill)
        async with process.prepared() as backend:
            await backend.start(process.spec("a", **PERSISTENT))
            await process.ask("mini-run", f"cd {folder}")
            for name, look in (("a", lambda: instance(backend, "a")), ("mini-run", adopted)):
                job = step(process, "job", f"{BURN}; {BURN}; touch $ORDERS-done; sleep 600")
                worker = await process.start_worker(name, job)
                await eventually((process.orders / f"{name}-done").exists)
                await measured(look, lambda used: used.cpu_s > 0.15)
                worker.kill()
                await process.start_worker(name, "sleep 600")
                await measured(look, lambda used: used.cpu_s < 0.1)


def test_a_worker_that_is_not_yet_reaped_does_not_hide_the_next():
    listener = ProcessSample(2, 1, "Runner.Listener", 0, 0, 0, 0)
    first = ProcessSample(3, 2, "Runner.Worker", 1, 0, children_cpu_s=9, private_bytes=0)
    second = ProcessSample(4, 2, "Runner.Worker", 2, 0, children_cpu_s=1, private_bytes=0)
    meter = JobMeter()
    meter.update(2, [listener, first])
    meter.update(2, [listener, first, second])
    assert meter.activity.cpu_s == 1


@pytest.mark.parametrize(("has_all_memory", "peak"), [(True, 40), (False, 70)])
def test_a_cgroup_gives_a_jobs_use_without_the_runners_own_cpu_time(has_all_memory, peak):
    def tree(own_cpu_s):
        listener = ProcessSample(2, 1, "Runner.Listener", 0, own_cpu_s, 0, private_bytes=30)
        return [listener, ProcessSample(3, 2, "Runner.Worker", 1, own_cpu_s, 0, private_bytes=40)]

    meter = JobMeter()
    meter.update(2, tree(1), Totals(100, 10, has_all_memory))
    meter.update(2, tree(2), Totals(107, 40, has_all_memory))
    meter.finish(0, Totals(110, 0, has_all_memory))
    assert (meter.activity.cpu_s, meter.activity.peak_memory_bytes) == (8, peak)


async def test_the_largest_process_that_goes_as_the_kernel_kills_ran_out_of_memory(
    process, monkeypatch
):
    async with process.prepared() as backend:
        for name in "ab":
            await backend.start(process.spec(name))
        await process.start_worker("a", step(process, "job", HOLD))
        await process.start_worker("b")
        await eventually(lambda: len(list(process.orders.glob("a-fork-*"))) == 4)
        await measured(lambda: instance(backend, "a"), lambda used: used.memory_bytes > 102 * MB)
        monkeypatch.setattr(memory, "oom_kills", lambda: sys.maxsize)
        monkeypatch.setattr(cgroups, "oom_kills", lambda _: sys.maxsize)
        for one in process.processes("a"):
            one.kill()
        await measured(lambda: instance(backend, "a"), lambda used: used.out_of_memory)
        assert (await reaches(backend, "a", Phase.EXITED)).ending is Ending.OUT_OF_MEMORY
        assert not (await instance(backend, "b")).activity.out_of_memory


async def test_a_runner_from_before_a_reboot_says_so(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        process.tell("a", "kill -9 $PPID $$")
        assert (await reaches(backend, "a", Phase.EXITED)).ending is None
    record = process.state / "runners/local/a/record.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"started": "other-boot+1"}))
    async with process.backend() as backend:
        assert (await instance(backend, "a")).ending is Ending.REBOOT


async def test_the_guards_reason_belongs_to_the_job_that_it_refused(sudo_daemon):
    rig = sudo_daemon
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a", **PERSISTENT))
        await rig.take_job("a")
        await rig.ask("a", 'echo it comes from a fork >"$STABLEHAND_GUARD_REFUSAL"')
        assert (await instance(backend, "a")).activity.refusal == "it comes from a fork"
        rig.tell("a", f"echo {STAMP.replace('2026', '2099')} Running job: next")
        await rig.ask("a", "true")
        assert (await instance(backend, "a")).activity is None


async def test_logs_hold_the_end_of_diag_and_nothing_that_a_job_points_at(any_rig):
    rig, secret = any_rig, any_rig.state / "key"
    secret.write_text("private")
    traps = f"mkfifo Worker_2.log; ln -s {secret} Worker_3.log"
    logs = "for n in 1 2 3; do yes | head -c 99998 >Runner_$n.log; echo end$n >>Runner_$n.log; done"
    async with rig.prepared() as backend:
        await backend.start(rig.spec("a"))
        await rig.ask("a", f"(mkdir _diag; cd _diag; {traps}; {logs})")
        await rig.exit("a", 1, "Goodbye")
        await reaches(backend, "a", Phase.EXITED)
        kept = await backend.logs("a")
        await backend.stop("a")
        assert await backend.logs("a") == RunnerLogs()
    assert (kept.exit_code, kept.output) == (1, "Goodbye\n")
    lines = [line for line in kept.diagnostics.split("\n") if line.strip("y")]
    assert lines == ["==> Runner_2.log <==", "end2", "==> Runner_3.log <==", "end3"]
    assert len(kept.diagnostics) < 2 * DIAG_BYTES + 100


async def test_a_withheld_proxy_is_a_notice_until_jobs_are_given_one(process, monkeypatch):
    async with process.prepared() as backend:
        monkeypatch.setenv("https_proxy", "me:hunter2@proxy.test:3128")
        (notice,) = (await backend.report()).problems
        process.network = Network("http://proxy.test:1")
        assert not (await backend.report()).problems
        process.network = Network()
        process.configure(env={"HTTPS_PROXY": "http://proxy.test:1"})
        assert not (await backend.report()).problems
    assert 'env = { https_proxy = "http://USER:PASSWORD@HOST:PORT" }' in notice.next_step
    assert "hunter2" not in repr(notice)


def settings(hosts, pools):
    hosts = {name: {"root": "/srv/runners", **host} for name, host in hosts.items()}
    pools = {name: {"labels": [name], **pool} for name, pool in pools.items()}
    return Settings.model_validate({"state_dir": "/var/lib/s", "hosts": hosts, "pools": pools})


@pytest.mark.parametrize(
    ("host", "other_pool", "risk"),
    [
        ({"run_as": "ci"}, {"allow_forks": True}, "trusts other code"),
        ({"run_as": "ci"}, {"repos": ["acme/web"]}, "trusts other code"),
        ({"run_as": "ci"}, {"events": ["push"]}, "trusts other code"),
        ({"run_as": "ci"}, {"env": {"DEPLOY": "s3cret"}}, "read DEPLOY in the `env` of pool other"),
        ({"run_as": "ci", "env": {"DEPLOY": "s3cret"}}, {}, "read DEPLOY"),
        ({"run_as": "ci"}, {"env": {"JAVA_HOME": "/opt/jdk", "WORKERS": 4}}, None),
        ({"run_as": "ci"}, {}, None),
        ({"trust_jobs": True}, {"allow_forks": True}, "can change all that Stablehand runs"),
        ({"run_as": "x"}, {"allow_forks": True, "env": {"DEPLOY": "s3cret"}}, None),
    ],
)
def test_a_shared_user_is_a_problem_where_pools_differ_in_trust_or_secrets(host, other_pool, risk):
    pools = {"main": {"hosts": ["a"]}, "other": {"hosts": ["b"], **other_pool}}
    found = list(sharing_problems(settings({"a": {"run_as": "ci"}, "b": host}, pools)))
    assert [risk in notice.summary for notice in found] == [True] * bool(risk)
    assert not any("s3cret" in notice.summary for notice in found)
    hosts = {name: {"run_as": "%jobs"} for name in "ab"}
    assert not list(sharing_problems(settings(hosts, pools)))


def test_hosts_that_share_a_group_share_a_root():
    with pytest.raises(ValueError, match="give both the same `root`"):
        settings({"a": {"run_as": "%jobs"}, "b": {"run_as": "%jobs", "root": "/srv/b"}}, {})


def test_a_pool_that_allows_forks_needs_runners_that_keep_nothing():
    pool = {"allow_forks": "approved", "lifecycle": "persistent"}
    (notice,) = sharing_problems(settings({"a": {"run_as": "x"}}, {"forks": pool}))
    assert 'lifecycle = "ephemeral"' in notice.next_step


def test_path_entries_under_the_accounts_home_are_pointed_out(monkeypatch):
    def advice(**host):
        tree = settings({"a": {"trust_jobs": True, "home": "repo", **host}}, {"p": {}})
        return "".join(notice.next_step for notice in home_path_problems("a", tree))

    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("PATH", "/home/me/.cargo/bin:/home/meg/bin:/usr/bin")
    assert 'home_links = [".cargo", ".rustup"]' in advice()
    assert (
        advice(home_links=[".cargo"])
        == advice(home="account")
        == advice(env={"PATH": "/bin"})
        == ""
    )
