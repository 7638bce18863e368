"""What one job can leave for the next, with the daemon, the simulator and real runners' guards."""

import json

import psutil
import pytest

from app.simulator import JobSpec
from tests.backends.test_process_trust import is_dead
from tests.support.waiting import eventually

OTHER_REFS = {
    "a-branch": {"branch": "feature"},
    "a-branch-in-capitals": {"branch": "MAIN"},
    "a-pull-request": {"event": "pull_request"},
    **{event: {"event": event} for event in ("pull_request_target", "issue_comment")},
}


async def output_of(stable, script, **trigger):
    (job,) = stable.sim.runs.create(
        stable.repo, JobSpec("job", ["build"], script=script), **trigger
    ).jobs
    await eventually(lambda: job.conclusion)
    await stable.until_runners(0)
    assert "main" in job.steps
    return job.outputs.get("main", "").split()


async def test_only_the_default_branch_writes_what_is_kept(stable):
    await stable.start(hosts={"local": {"home": "repo"}})
    assert await output_of(stable, "ls -A ~; touch ~/from-main") == []
    for name, trigger in OTHER_REFS.items():
        assert await output_of(stable, f"ls -A ~; touch ~/{name}; false", **trigger) == [
            "from-main"
        ]
    nightly = await output_of(stable, "ls -A ~; touch ~/nightly", event="schedule")
    assert nightly == ["from-main"]
    assert await output_of(stable, "ls -A ~") == ["from-main", "nightly"]


async def test_kept_caches_are_listed_and_cleared(stable):
    async def both_are_kept():
        return len((await stable.get("/api/v1/caches"))["caches"]) == 2

    await stable.start(hosts={"local": {"home": "repo", "tool_cache_size": "1GB"}})
    assert (await stable.cli("caches")).stdout == "No caches are kept.\n"
    await output_of(stable, "head -c 2000000 /dev/zero >~/file")
    await eventually(both_are_kept)
    rows = [line.split()[:5] for line in (await stable.cli("caches", "list")).stdout.splitlines()]
    assert rows[1] == ["local", "build", "acme/web", "home", "2MB"]
    assert rows[2][3] == "tools"

    for mistake, said in [
        (("--host", "locl"), "No host is named locl."),
        (("--repo", ""), "repo: give a name"),
        (("--repo", "acme/api"), "No cache matches."),
    ]:
        result = await stable.cli("caches", "clear", *mistake)
        assert said in result.stdout + result.stderr
    assert (await stable.request("DELETE", "/api/v1/caches?rep=acme/api")).status == 400
    cleared = await stable.cli("caches", "clear", "--repo", "Acme/Web")
    assert cleared.stdout == "Cleared 2 caches of 2MB.\n"
    assert json.loads((await stable.cli("caches", "--json")).stdout)["caches"] == []
    assert await output_of(stable, "ls -A ~") == []


@pytest.mark.parametrize("ending", ["true", "kill -9 $PPID"], ids=["success", "worker-killed"])
@pytest.mark.parametrize("daemon", ["running", "stopped"])
async def test_what_a_job_started_on_a_persistent_runner_ends_with_it(stable, daemon, ending):
    pool = {"lifecycle": "persistent", "min": 1, "max": 1, "repos": ["acme/web"]}
    await stable.start(pools={"build": pool})
    await stable.until_runners(1, "idle")
    if daemon == "stopped":
        await stable.stop()
    gate = stable.folder / "gate"
    escape = "env -i setsid sleep 600 >/dev/null 2>&1 & echo $!"
    script = f"{escape}; until [ -e {gate} ]; do sleep 0.05; done; {ending}"
    first = stable.sim.queue(stable.repo, ["build"], script=script)
    left = psutil.Process(int(await eventually(lambda: first.outputs.get("main"))))
    gate.touch()
    await eventually(lambda: first.conclusion)
    if daemon == "stopped":  # Then the next job's guard does it.
        second = stable.sim.queue(stable.repo, ["build"], duration=None)
        await eventually(lambda: "main" in second.steps)
        assert is_dead(left)
    await eventually(lambda: is_dead(left))
    assert first.runner.online
