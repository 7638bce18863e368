"""What a stranger can learn from `/public`, and what asking costs."""

import asyncio

from app.simulator import JobSpec
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

SLOW_POLL = {"interval": "15s", "idle_interval": "15s"}


async def test_strangers_see_only_public_repos_jobs_in_general_words(hurried):
    port, site = reserved_port(), hurried.sim.add_repo("acme/site", private=False)
    config = {
        "public_queue": True,
        "webhook_listen": f"127.0.0.1:{port}",
        "hosts": {"local": {"min_free_disk": "900TB"}},
        "pools": {"build": {"allow_public": True, "allow_forks": True}},
    }

    async def visit(query="", path="/public"):
        async with hurried.http.get(f"http://127.0.0.1:{port}{path}", params={"q": query}) as reply:
            return await reply.text() if reply.ok else reply.status

    async with hurried.running(poll=SLOW_POLL, **config) as sim:
        [secret] = sim.runs.create(hurried.repo, JobSpec("payroll", ["build"])).jobs
        fork = sim.runs.create(site, JobSpec("<b>theirs</b>", ["build"]), fork=True)
        [push] = sim.runs.create(site, JobSpec("ours", ["build"])).jobs
        for job in (secret, *fork.jobs, push):
            await hurried.until_cause(job, "host-limit")

        await eventually(lambda: push.id in hurried.services.estimator.by_job)
        page = await visit()
        assert 'data-label="Position">3<' in page
        assert "&lt;b&gt;theirs" in page and "ours" in page and "other jobs to finish" in page
        for hidden in ("payroll", "acme/web", "local", "build", "disk", str(hurried.folder)):
            assert hidden not in page
        assert page == await (await hurried.request("GET", "/public", token="")).text()
        assert "font" in await visit(path="/public/style.css")

        base = f"{sim.web_url}/acme/site"
        for address in (
            f"{base}/pull/{fork.number}/checks",
            f"{base}/actions/runs/{fork.id}",
            f"{base}/actions/runs/{fork.id}/job/{fork.jobs[0].id}",
        ):
            found = await visit(address)
            assert "theirs" in found and ">ours<" not in found
        answers = [await visit(q) for q in (str(secret.id), "1", "acme/web#1", "acme/none#1")]
        assert all("No such job" in answer for answer in answers)

        asked = []
        sim.traffic.observers.append(lambda exchange: asked.append("/pulls/" in exchange.path))
        await asyncio.gather(*(visit(f"acme/site#{number}") for number in range(100, 160)))
        assert 0 < sum(asked) < 10

        hurried.configure(public_queue=False)
        hurried.services.settings.reload()
        assert await visit() == await visit(path="/public/style.css") == 404
