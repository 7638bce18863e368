import hashlib
import json
import re
import signal
import sys

import psutil
import pytest

from app.simulator import JobSpec
from tests.support.waiting import eventually

LISTENER = "bin/Runner.Listener"
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


@pytest.fixture
def root(sim, tmp_path):
    return sim.releases.unpack(tmp_path.resolve() / "runner")


@pytest.fixture
def launch(api, spawn, root):
    async def launch(program=LISTENER, **env):
        config = (await api.register()).body["encoded_jit_config"]
        return await spawn(program, "run", cwd=root, ACTIONS_RUNNER_INPUT_JITCONFIG=config, **env)

    return launch


@pytest.fixture
def hooks(root):
    def hooks(started="true", completed="true"):
        lines = []
        for moment, script in {"STARTED": started, "COMPLETED": completed}.items():
            (path := root / f"{moment}.sh").write_text(script)
            lines.append(f"ACTIONS_RUNNER_HOOK_JOB_{moment}={path}")
        (root / ".env").write_text("\n".join(lines))

    return hooks


async def ending(process):
    output, _ = await process.communicate()
    return process.returncode, output.decode()


async def connected(sim):
    return (await eventually(lambda: [each for each in sim.runners.present if each.online]))[0]


async def test_the_listed_package_matches_its_checksum(sim, api, http, tmp_path):
    sim.releases.pad(files=50, size=50_000)
    listed = (await api("/orgs/acme/actions/runners/downloads")).body[0]
    archive = await (await http.get(listed["download_url"])).read()
    assert hashlib.sha256(archive).hexdigest() == listed["sha256_checksum"]
    assert len(list(sim.releases.unpack(tmp_path).glob("externals/*/lib/*/*.js"))) == 45
    assert (tmp_path / "externals/node24/bin/npm").is_symlink()


async def test_a_jit_runner_runs_one_job_and_exits_zero_whatever_the_result(
    sim, repo, launch, root
):
    job = sim.queue(repo, script="env; exit 3")
    status, output = await ending(await launch(INHERITED="yes"))
    assert (status, job.conclusion, job.exit_status) == (0, "failure", 3)
    assert re.search(r"Z: Listening for Jobs\n.*Z: Running job: build\n.*result: Failed\n", output)
    assert "INHERITED=yes" in job.output and "JITCONFIG" not in job.output
    assert sim.runners.present == [] and not (root / ".runner").exists()


@linux_only
async def test_a_job_runs_in_a_worker_child_until_it_is_finished(sim, repo, launch):
    listener = await launch()
    job = sim.queue(repo, duration=None, script="sleep 600 >/dev/null 2>&1 & echo $!")
    left_behind = psutil.Process(int(await eventually(lambda: job.output)))
    process = psutil.Process(listener.pid)
    names = [each.name() for each in (process, *process.children())]
    assert names == ["Runner.Listener", "Runner.Worker"]
    sim.runs.finish(job)
    await listener.wait()
    assert job.conclusion == "success"
    await eventually(lambda: not left_behind.is_running() or left_behind.status() == "zombie")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
async def test_a_signal_aborts_the_job_and_skips_the_rest(sim, repo, launch, hooks, number):
    hooks()
    job = sim.queue(repo, script="echo working; exec sleep 600")
    listener = await launch()
    await eventually(lambda: job.output)
    listener.send_signal(number)
    assert "result: Canceled" in (await ending(listener))[1]
    assert (job.conclusion, job.aborted, job.steps) == ("failure", "signal", ["main"])
    assert "completed-hook" not in job.exit_statuses


async def test_cancelling_stops_the_step_and_runs_the_rest(sim, repo, launch, hooks):
    hooks()
    job = sim.queue(repo, script="echo working; exec sleep 600")
    listener = await launch()
    await eventually(lambda: job.output)
    sim.runs.cancel(job.run)
    await listener.wait()
    assert (job.conclusion, job.aborted, job.steps) == ("cancelled", None, ["main", "always"])
    assert job.exit_statuses["completed-hook"] == 0


async def test_a_waiting_hook_can_read_of_a_cancellation_in_the_log(sim, repo, launch, hooks, root):
    hooks(f"echo waiting; until grep -q Cancellation/ {root}/_diag/Worker_*; do sleep 0.02; done")
    job, listener = sim.queue(repo), await launch()
    await eventually(lambda: job.outputs)
    sim.runs.cancel(job.run)
    await listener.wait()
    assert (job.conclusion, job.aborted, job.steps) == ("cancelled", None, ["always"])


async def test_cancelling_never_signals_a_hook_but_kills_the_worker(sim, repo, launch, hooks):
    hooks(started="echo waiting; exec sleep 600")
    sim.runs.cancel_grace = 0.05
    job, listener = sim.queue(repo), await launch()
    await eventually(lambda: job.outputs)
    sim.runs.cancel(job.run)
    await listener.wait()
    assert (job.conclusion, job.aborted, job.exit_statuses) == ("cancelled", "worker-killed", {})


@pytest.mark.parametrize(
    ("started", "steps"), [("false; true", ["always"]), ('kill -KILL "$PPID"', [])]
)
async def test_only_ending_the_worker_stops_every_step(sim, repo, launch, hooks, started, steps):
    hooks(started)
    job = sim.queue(repo)
    assert (await ending(await launch()))[0] == 0
    assert (job.conclusion, job.steps) == ("failure", steps)
    assert ("completed-hook" in job.exit_statuses) == bool(steps)


async def test_a_hook_can_tell_that_a_run_comes_from_a_fork(sim, repo, launch, hooks):
    hooks(started='cat "$GITHUB_EVENT_PATH"', completed='echo "$GITHUB_EVENT_NAME $RUNNER_NAME"')
    [job] = sim.runs.create(repo, JobSpec(), fork=True).jobs
    await ending(await launch())
    event = json.loads(job.outputs["started-hook"])
    assert event["pull_request"]["head"]["repo"]["id"] != event["repository"]["id"] == repo.id
    assert job.outputs["completed-hook"] == "pull_request one\n"


async def test_an_idle_runner_exits_when_deleted_and_stays_registered_when_stopped(
    sim, launch, spawn, root
):
    listener = await launch()
    runner = await connected(sim)
    assert (await ending(await spawn(LISTENER, "run", cwd=root)))[0] == 5
    listener.send_signal(signal.SIGINT)
    assert await listener.wait() == 0
    await eventually(lambda: not runner.online)

    listener = await spawn(LISTENER, "run", cwd=root)
    sim.runners.delete(await connected(sim))
    status, output = await ending(listener)
    assert status == 0 and "no longer exists on the server" in output


@pytest.mark.parametrize(
    ("program", "variable", "status"),
    [(LISTENER, "", 1), (LISTENER, "1", 7), ("run.sh", "true", 0), ("run.sh", "1", 7)],
)
async def test_a_deprecated_runner_listens_and_then_exits(sim, launch, program, variable, status):
    sim.releases.deprecate(sim.releases.latest)
    listener = await launch(program, ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE=variable)
    ended, output = await ending(listener)
    assert ended == status and re.search("Listening for Jobs\n.*is deprecated", output)


@pytest.mark.parametrize(
    ("failure", "aborted"), [("crash-at-start", None), ("crash-mid-job", "runner-died")]
)
async def test_a_runner_that_crashes_stays_registered(sim, repo, launch, failure, aborted):
    sim.faults.break_runners(failure)
    job = sim.queue(repo)
    assert (await ending(await launch()))[0] == -signal.SIGABRT
    await eventually(lambda: job.aborted == aborted)
    assert job.conclusion is None and [each.online for each in sim.runners.present] == [False]


async def test_a_runner_that_never_connects_says_so_and_stays(sim, launch):
    sim.faults.break_runners("never-connect")
    listener = await launch()
    await listener.stdout.readuntil(b"Runner connect error")
    assert (sim.runners.named("one").connected_at, listener.returncode) == (None, None)


async def test_a_bad_jit_config_is_fatal(spawn, root):
    assert (await ending(await spawn(LISTENER, "run", "--jitconfig", "e30", cwd=root)))[0] == 1


async def test_config_registers_and_removes_with_the_right_tokens(sim, api, spawn, root):
    async def config(*arguments, token):
        token = (await api(f"/orgs/acme/actions/runners/{token}-token", "POST")).body["token"]
        process = await spawn("config.sh", *arguments, cwd=root, ACTIONS_RUNNER_INPUT_TOKEN=token)
        return await process.wait()

    register = "--unattended", "--url", f"{sim.web_url}/acme", "--name", "kept", "--labels", "a,A"
    assert await config(*register, token="remove") == 1
    assert await config(*register, token="registration") == 0
    assert await config(*register, "--replace", token="registration") == 1
    [runner] = sim.runners.present
    assert (runner.labels[0], runner.labels[3:], runner.ephemeral) == ("self-hosted", ["a"], False)
    saved = (root / ".runner").read_bytes()
    assert saved.startswith(b"\xef\xbb\xbf") and json.loads(saved)["agentId"] == runner.id
    assert await config("remove", token="remove") == 0
    assert sim.runners.present == [] and not (root / ".runner").exists()


async def test_a_persistent_runner_keeps_its_workspace_and_updates_itself(sim, repo, spawn, root):
    runner = await sim.releases.hand_register(root, repo)
    jobs = [sim.queue(repo, script="echo x >>seen; cat seen; exit 1") for _ in range(2)]
    listener = await spawn(LISTENER, "run", cwd=root)
    await eventually(lambda: jobs[1].conclusion)
    assert jobs[1].output == "x\nx\n"

    sim.releases.publish("2.337.0")
    sim.runners.self_update(runner)
    assert await listener.wait() == 3
    assert (root / "bin").readlink() == root / "bin.2.337.0"
    assert (root / "update.finished").exists()
    await eventually(lambda: not runner.online)
    await spawn(LISTENER, "run", cwd=root)
    assert (await connected(sim)).version == "2.337.0"


async def test_the_listener_aborts_with_its_cause_first_until_icu_is_there(sim, spawn, tmp_path):
    sim.releases.icu = tmp_path / "libicu"
    root = sim.releases.unpack(tmp_path / "runner")
    listener = await spawn("bin/Runner.Listener", "--version", cwd=root)
    cause, *trace = (await listener.communicate())[0].decode().splitlines()
    assert cause.startswith("Process terminated. Couldn't find a valid ICU package")
    assert trace and all(line.startswith("   at ") for line in trace)
    assert listener.returncode == -signal.SIGABRT

    sim.releases.icu.touch()
    listener = await spawn("bin/Runner.Listener", "--version", cwd=root)
    assert (await listener.communicate())[0].decode().strip() == sim.releases.latest
    assert list((root / "_diag").iterdir())
