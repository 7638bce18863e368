# ruff: noqa: F811
"""What the pages, the API and the commands say of the present agrees with what is so."""

import asyncio

from playwright.async_api import expect

from app.model.decision import Decision, Verb
from app.simulator import JobSpec
from app.store.usage import JobUsage, UsageStore
from tests.support.browser import browser, page, sign_in  # noqa: F401
from tests.support.cli import Cli
from tests.support.pretend import PretendBackend
from tests.support.waiting import eventually
from tests.support.web import Document


async def printed(daemon, *arguments):
    return (await asyncio.to_thread(Cli(daemon.config_path), *arguments)).out


def stat(page, name):
    return page.locator(".stats > div").filter(has=page.get_by_text(name, exact=True))


async def test_one_job_runs_and_two_are_held(hurried, page):
    folders = [hurried.folder / "fleet" / name for name in ("one", "two", "three")]
    for folder in folders:
        await hurried.sim.releases.hand_register(folder, hurried.repo, ["mac"])
    host = {"runner_dirs": ["fleet/*"], "ceiling": 8}
    admission = {"mode": "enforce", "max_concurrent": 1}
    async with hurried.running(pools=None, hosts={"local": host}, admission=admission) as sim:
        await eventually(lambda: hurried.services.demand.repos.complete)
        await printed(hurried, "hooks", "install")
        for folder in folders:
            await asyncio.create_subprocess_exec(
                folder / "bin/Runner.Listener", "run", cwd=folder, stdout=asyncio.subprocess.DEVNULL
            )
        jobs = [sim.queue(hurried.repo, ["mac"], name=f"<job {n}>", duration=None) for n in "123"]
        await eventually(lambda: len(hurried.services.admission.holds) == 2)
        await hurried.clock.skip(240, step=8)
        [running] = [job for job in jobs if job.id not in hurried.services.admission.holds]

        await sign_in(page, hurried, "/")
        await expect(stat(page, "Running")).to_contain_text("1 of our 3 runners busy, 2 held")
        await expect(stat(page, "90th percentile wait")).to_contain_text("4m")
        card = page.locator("#host-local")
        for words in ("Full", "1 of 8, and 2 held", "3 runners, 3 adopted", "hold 2 jobs"):
            await expect(card).to_contain_text(words)
        await expect(card.locator("li .badge")).to_have_text(["Held", "Held"])
        first = card.locator("li a").first
        await expect(first).to_have_text(running.name)
        await expect(first).to_have_attribute("href", f"/jobs/{running.id}")
        await expect(card.get_by_role("link", name="local")).to_have_attribute(
            "href", "/hosts/local"
        )

        await page.goto(f"{hurried.url}/runners")
        states = await page.locator("#runners .state").all_inner_texts()
        assert sorted(states) == ["Busy", "Held", "Held"]
        assert (await printed(hurried, "runners")).count("held") == 2
        status = await hurried.get("/api/v1/status")
        assert status["runners"] == {"busy": 1, "held": 2}
        assert status["waits"]["p90_s"] >= 240
        await page.goto("about:blank")


async def test_a_long_queue_a_lost_webhook_and_an_outage(hurried, page, monkeypatch):
    PretendBackend.install(hurried.sim, monkeypatch)
    async with hurried.running():
        await a_job_is_found_by_polling_alone(hurried, page)
        await the_longest_wait_leads(hurried, page)
        await runners_are_counted_once_while_github_is_down(hurried, page)
        await page.goto("about:blank")


async def a_job_is_found_by_polling_alone(hurried, page):
    sim, health = hurried.sim, hurried.services.demand.feeds.health

    async def run_a_job():
        job = sim.queue(hurried.repo, ["build"], duration=0)
        await hurried.clock.until(lambda: job.conclusion, 60)

    await eventually(lambda: hurried.services.demand.repos.complete)
    await hurried.clock.skip(2)
    await run_a_job()
    await hurried.clock.until(lambda: health.webhooks == "healthy", 60)
    await sign_in(page, hurried, "/github")
    await expect(page.locator("#webhooks")).to_contain_text("finds nothing that they missed")

    sim.webhooks.unsent = 1
    await run_a_job()
    sim.webhooks.unsent = 0
    await hurried.clock.skip(1000, step=50)
    await run_a_job()
    await hurried.clock.until(lambda: health.webhooks == "healthy", 60)
    await page.reload()
    await expect(page.locator("#webhooks header")).to_contain_text("Polling alone has found 1 job")


async def the_longest_wait_leads(hurried, page):
    for _ in range(9):
        hurried.sim.queue(hurried.repo, ["build"], duration=None)
    hurried.sim.runs.create(hurried.repo, JobSpec("deploy", ["build"], environment="production"))
    await hurried.until_runners(2, "busy")
    await hurried.clock.skip(480, step=30)
    await page.goto(hurried.url)
    await expect(page.locator(".stats dt").nth(1)).to_have_text("Longest wait")
    await expect(stat(page, "Longest wait")).to_contain_text("8m")
    await expect(stat(page, "90th percentile wait")).to_contain_text("8m")
    status = await hurried.get("/api/v1/status")
    assert status["longest_wait_s"] >= 480 and status["waits"]["jobs"] == 12


async def runners_are_counted_once_while_github_is_down(hurried, page):
    hurried.sim.faults.fail(503)
    for runner in await hurried.runners():
        await hurried.call("DELETE", f"/api/v1/runners/{runner['key']}?force=true")
    await hurried.call("POST", "/api/v1/hosts/local/drain")
    await hurried.until_runners(2, "gone")
    await page.reload()
    await expect(page.locator("#host-local")).to_contain_text("0 runners")
    await expect(stat(page, "Running")).to_contain_text("0 of our 0 runners")
    assert (await hurried.get("/api/v1/status"))["runners"] == {}


async def test_a_host_with_room_only_for_smaller_jobs_says_so(hurried, monkeypatch):
    PretendBackend.install(hurried.sim, monkeypatch)
    host = {"ceiling": None, "total_cpus": 64, "total_memory": "10GB"}
    pools = {"build": {"memory": "8GB"}, "light": {"labels": ["light"], "cpus": 1, "memory": "1GB"}}
    async with hurried.running(hosts={"local": host}, pools=pools) as sim:
        sim.queue(hurried.repo, ["build"], duration=None)
        await hurried.until_runners(1, "busy")
        assert "There is room for another runner." in await hurried.get("/runners")
        await hurried.until_cause(sim.queue(hurried.repo, ["build"]), "host-limit")
        assert "There is some room, but not for" in await hurried.get("/runners")


async def test_the_doctor_names_a_new_pool_that_takes_another_pools_jobs(hurried, page):
    async with hurried.running(autoscale="dry-run", pools={"build": {"labels": ["a", "b"]}}) as sim:
        await hurried.until_cause(sim.queue(hurried.repo, ["self-hosted"]), "not-live")
        hurried.configure(pools={"gpu": {"labels": ["gpu"]}})
        hurried.services.settings.reload()
        await hurried.services.settled()
        await hurried.services.monitor.doctor.check_now()
        await sign_in(page, hurried, "/doctor")
        words = "Jobs of acme/web ask for self-hosted, and pool gpu is tried first."
        await expect(page.get_by_text(words)).to_be_visible()
        await page.goto("about:blank")


async def test_a_contributor_learns_why_a_forks_run_does_not_start(hurried, page):
    site, spec = hurried.sim.add_repo("acme/site", private=False), JobSpec("theirs", ["build"])

    async def search(address):
        await page.get_by_role("textbox").fill(address)
        async with page.expect_navigation():
            await page.get_by_role("button", name="Find").click()
        return await page.locator("section").inner_text()

    async with hurried.running(public_queue=True, pools={"build": {"allow_public": True}}) as sim:
        await eventually(lambda: hurried.services.demand.repos.complete)
        await page.goto(f"{hurried.url}/public")
        unapproved = sim.runs.create(site, spec, fork=True, unapproved=True)
        for path in (f"pull/{unapproved.number}", f"actions/runs/{unapproved.id}"):
            assert "a maintainer's approval" in await search(f"{sim.web_url}/acme/site/{path}")
        private = sim.runs.create(hurried.repo, spec, fork=True, unapproved=True)
        for repo in ("web", "site"):
            assert "No such job" in await search(f"acme/{repo}/actions/runs/{private.id}")

        refused = sim.runs.create(site, spec, fork=True)
        await hurried.until_cause(refused.jobs[0], "refused")
        await hurried.clock.skip(6)
        said = await search(f"acme/site#{refused.number}")
        assert "It comes from a fork, and this project's runners do not take forks" in said
        assert "build" not in said and "allow_forks" not in said

        await UsageStore(hurried.services.database).put(
            {refused.jobs[0].id: JobUsage("build", "local", refusal="it comes from a fork")}
        )
        sim.runs.finish(refused.jobs[0], "failure")
        await hurried.clock.skip(6)
        said = await search(f"acme/site/actions/runs/{refused.id}")
        assert "A runner refused it, since it comes from a fork." in said


async def test_every_kind_of_decision_has_its_word(hurried):
    async with hurried.running():
        decisions = [Decision(hurried.clock.now(), verb, None, None, None, "why") for verb in Verb]
        await hurried.services.supply.add_decisions(decisions)
        text = Document(await hurried.get("/decisions")).text
        assert "Restarted" in text and text.count("why") >= len(Verb)
