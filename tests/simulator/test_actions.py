import io
import random
import tarfile

import pytest

from app.simulator import ActionStep, tar_of
from app.simulator.caches import SERVICE
from tests.support.needs import program

PRINTS_ENVIRONMENT = {"index.js": b"console.log(Object.entries(process.env).join('\\n'))"}


@pytest.fixture
def serve(sim, api, spawn, repo, tmp_path):
    """Run a job on a new stand-in runner, and return the job."""
    program("node")

    async def serve(*steps, script=None, **env):
        job = sim.queue(repo, uses=steps, script=script)
        root = sim.releases.unpack(tmp_path.resolve() / str(job.id))
        env["ACTIONS_RUNNER_INPUT_JITCONFIG"] = (await api.register()).body["encoded_jit_config"]
        await (await spawn("bin/Runner.Listener", "run", cwd=root, **env)).communicate()
        return job

    return serve


async def test_an_action_gets_its_inputs_and_a_token_that_scripts_lack(sim, serve):
    step = ActionStep(sim.actions.publish("acme/env", PRINTS_ENVIRONMENT), {"restore-keys": "a"})
    job = await serve(step, script='test -z "$ACTIONS_RUNTIME_TOKEN"')
    assert job.conclusion == "success"
    expected = {"INPUT_RESTORE-KEYS,a", f"ACTIONS_RUNTIME_TOKEN,{job.token}"}
    assert expected <= set(job.output.splitlines())


async def test_the_default_action_restores_the_newest_match_in_ranges(sim, repo, serve, tmp_path):
    content = random.Random(0).randbytes(9_000_000)
    sim.caches.save(repo, "deps-old", tar_of({"file": b"old"}))
    sim.caches.save(repo, "deps-new", tar_of({"file": content}))
    sim.caches.save(sim.add_repo("acme/other"), "deps-exact", tar_of({"file": b"other"}))
    inputs = {"key": "deps-exact", "restore-keys": "deps-"}
    step = ActionStep(sim.actions.publish("actions/cache"), inputs)
    job = await serve(step, script=f"cp file {tmp_path}")
    assert job.conclusion == "success", job.outputs
    assert (tmp_path / "file").read_bytes() == content
    assert [request.method for request in sim.blobs.log] == ["HEAD", "GET", "GET", "GET"]


async def test_a_job_token_ends_with_its_job(sim, repo, http):
    sim.runners.pretend(sim.runners.register(repo, "one", ["self-hosted"]))
    job = sim.queue(repo, duration=None)

    async def look_up():
        url = f"{sim.web_url}{SERVICE}/GetCacheEntryDownloadURL"
        headers = {"Authorization": f"Bearer {job.token}"}
        reply = await http.post(url, json={"key": "deps"}, headers=headers)
        return reply.status, (await reply.json()).get("ok")

    assert await look_up() == (200, False)
    sim.runs.finish(job)
    assert await look_up() == (401, None)


async def test_only_a_public_archive_is_served_without_credentials(sim, http):
    public, private = sim.actions.publish("acme/a"), sim.actions.publish("acme/b", private=True)
    reply = await http.get(f"{sim.web_url}/acme/a/archive/{public.sha}.tar.gz")
    with tarfile.open(fileobj=io.BytesIO(await reply.read())) as archive:
        assert archive.getnames() == [f"a-{public.sha}/index.js"]
        assert archive.pax_headers == {"comment": public.sha}
    for prefix, status in (("", 404), ("/_codeload", 404), ("/_actions", 401)):
        reply = await http.get(f"{sim.web_url}{prefix}/acme/b/archive/{private.sha}.tar.gz")
        assert reply.status == status


async def test_a_worker_prefers_the_archive_cache_and_fails_on_a_corrupt_one(sim, serve, tmp_path):
    action = sim.actions.publish("acme/env", PRINTS_ENVIRONMENT)
    (kept := tmp_path / f"archives/acme_env/{action.sha}.tar.gz").parent.mkdir(parents=True)
    env = {"ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE": str(tmp_path / "archives")}
    job = await serve(ActionStep(action), **env)
    [log] = tmp_path.glob(f"{job.id}/_diag/Worker_*.log")
    assert f"Check if action archive 'acme/env@{action.sha}' already exists" in log.read_text()

    for content, conclusion in ((action.archive, "success"), (b"corrupt", "failure")):
        kept.write_bytes(content)
        assert (await serve(ActionStep(action), **env)).conclusion == conclusion
    assert action.runner_downloads == 1
