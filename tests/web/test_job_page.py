# ruff: noqa: F811
"""A job's page, its part of the API and `why`, for jobs of last night and for real ones."""

import re
import sys
from dataclasses import replace

import pytest
from playwright.async_api import expect

from app.model.samples import UsageSample
from app.simulator import JobSpec
from app.store.samples import saving_samples
from app.store.usage import JobUsage, UsageStore
from tests.support.browser import browser, page, sign_in  # noqa: F401
from tests.support.waiting import eventually
from tests.web.test_jobs import text_of, why

GB = 2**30
SLOW = (
    "It took 9 min, usually 4. `Build` was slow while the host was at 3 times its CPUs, "
    "beside `nightly` of acme/web."
)


@pytest.fixture
async def night(hurried):
    """A daemon that has fetched last night's jobs. Yields them by what is notable about them."""

    def ran(at, name="build", build=160, wait=5, **more):
        steps = {"Check out": 20, "Build": build, "<b>Test</b>": 60}
        spec = JobSpec(name, ["build"], more.pop("duration", build + 80), steps=steps, **more)
        return hurried.sim.runs.backdate(hurried.repo, spec, at=at, wait=wait).jobs[0]

    midnight = int(hurried.clock.now()) - 8 * 3600
    for hours in range(1, 6):
        ran(midnight - 3600 * hours, build=157 + hours)
    jobs = {
        "nightly": ran(midnight - 60, "nightly", 1500),
        "slow": ran(midnight, build=460, wait=30),
        "failed": ran(midnight + 7200, duration=50, conclusion="failure"),
        "late": ran(midnight - 86400, "deploy", wait=7200),
    }
    async with hurried.running(history={"backfill": "2d"}):
        database, slow = hurried.services.database, jobs["slow"]
        await eventually(lambda: hurried.services.demand.work.job(jobs["late"].id))
        usage = JobUsage("build", "local", 500, 3 * GB, size_cpus=2, size_memory_bytes=4 * GB)
        await UsageStore(database).put(
            {jobs["nightly"].id: usage, slow.id: replace(usage, runner_launched_at=midnight + 22)}
        )
        start = int(slow.started_at)
        samples = [UsageSample(start + at, 0.5, GB + at * 2**22) for at in range(2, 541, 2)]
        await database.write_all(saving_samples({slow.id: samples}))
        for at in range(start, start + 540, 60):
            await database.write(
                "INSERT INTO host_samples (host, at, jobs, load, cores) VALUES (?, ?, 2, 12, 4)",
                ["local", at],
            )
        yield jobs


async def test_the_api_and_why_explain_last_nights_slow_job(hurried, night):
    slow = await hurried.get(f"/api/v1/jobs/{night['slow'].id}")
    start = night["slow"].started_at
    assert (slow["summary"], slow["ended_by"]) == (SLOW, None)
    assert slow["steps"][2] == {
        "name": "Build",
        "started_at": start + 20,
        "completed_at": start + 480,
        "conclusion": "success",
    }
    assert slow["usual"] == {"runs": 5, "duration_s": 240, "steps_s": [0, 20, 160, 60]}
    assert 50 <= len(slow["samples"]) <= 100
    assert slow["samples"][-1] == {"at": start + 540, "cpus": 0.5, "memory_bytes": GB + 540 * 2**22}
    said = (await why(hurried, night["slow"].id)).out
    assert said.splitlines()[1].strip() == SLOW
    assert re.search(r"Size +2 CPUs and 4.3GB\n", said)
    assert re.search(r"\nBuild +7m40s +2m40s +Succeeded\n", said)

    waiting = hurried.sim.queue(hurried.repo, ["nowhere"])
    await eventually(lambda: waiting.id in hurried.services.demand.work.jobs)
    unknown = await hurried.get(f"/api/v1/jobs/{waiting.id}")
    assert [unknown[key] for key in ("ended_by", "steps", "samples", "summary")] == [None] * 4
    assert "after the first 1h48m of its wait" in await text_of(
        hurried, f"/jobs/{night['late'].id}"
    )


async def test_an_operator_follows_last_nights_jobs_in_a_browser(hurried, night, page):
    await sign_in(page, hurried, "/history")
    await page.get_by_role("link", name="Failures in the last 24 hours").click()
    await expect(page.locator("tbody tr")).to_have_count(1)
    await expect(page.locator("tbody .state.bad")).to_have_text("Failed")
    await expect(page.locator("tbody td").first).to_contain_text("in Build")
    await page.get_by_label("From").fill("last night")
    await page.get_by_role("button", name="Filter").click()
    await expect(page.locator(".callout.bad")).to_contain_text("From: 'last night' is not a time")
    await page.go_back()
    await page.get_by_role("link", name="build", exact=True).click()
    await expect(page.locator(".summary")).to_have_text("It failed in Build after 50 s.")
    await expect(page.locator(".heading .badge.bad")).to_have_text("Failed")
    await expect(page.locator(".waterfall .bad")).to_contain_text("failed after 30s")

    await page.goto(f"{hurried.url}/jobs/{night['slow'].id}")
    await expect(page.locator(".summary")).to_have_text(SLOW.replace("`", ""))
    await expect(page.locator(".waterfall li")).to_have_text(
        [
            "Waiting for a runner 22s",
            "Its runner starts 8s",
            "Set up job 0s, usually 0s",
            "Check out 20s, usually 20s",
            "Build 7m40s, usually 2m40s",
            "<b>Test</b> 1m, usually 1m",
        ]
    )
    await expect(page.locator(".waterfall .warn")).to_contain_text("Build")
    await expect(page.get_by_text("Size: 4.3GB")).to_be_visible()
    steps = await page.locator(".waterfall li svg").first.bounding_box()
    cpus = await page.get_by_role("group", name="CPUs").bounding_box()
    await page.mouse.move(steps["x"] + steps["width"] / 2, cpus["y"] + 30)
    await expect(page.locator(".tip")).to_contain_text(re.compile(r"4m4\ds in\s+Used: 0.5"))
    await page.set_viewport_size({"width": 360, "height": 800})
    assert await page.evaluate("document.documentElement.scrollWidth") == 360

    for link, heading in [("local", "local"), ("build", "build"), ("nightly", "nightly")]:
        await page.locator("#about").get_by_role("link", name=link, exact=True).click()
        await expect(page.get_by_role("heading", level=1)).to_contain_text(heading)
        await page.go_back()
    await page.goto("about:blank")


async def test_a_real_jobs_samples_and_steps_outlive_the_daemon(hurried):
    work = "from time import time; held, end = b'x' * 150_000_000, time() + 7\n"
    work += "while time() < end: pass"
    script = f'{sys.executable} -c "{work}"'
    async with hurried.running(pools={"build": {"cpus": 1, "memory": "1GB"}}) as sim:
        job = sim.queue(hurried.repo, ["build"], script=script, steps={"Spin": 0})
        await eventually(lambda: job.conclusion)
        await hurried.until_runners(0)
    async with hurried.running():
        seen = await hurried.get(f"/api/v1/jobs/{job.id}")
        names = ["Set up job", "Set up runner", "Spin", "Complete job"]
        assert [step["name"] for step in seen["steps"]] == names
        assert len(seen["samples"]) >= 2
        assert 0.1 < max(sample["cpus"] for sample in seen["samples"]) < 1.5
        assert max(sample["memory_bytes"] for sample in seen["samples"]) > 150e6
        assert "Size: 1GB" in await text_of(hurried, f"/jobs/{job.id}")


async def test_a_running_jobs_page_has_its_steps_read_but_not_at_every_refresh(hurried):
    async with hurried.running() as sim:
        job = sim.queue(hurried.repo, ["build"], duration=None, steps={"Compile": 0})
        await eventually(lambda: job.steps)

        async def shows_the_step():
            return "Compile running" in await text_of(hurried, f"/jobs/{job.id}")

        def reads():
            return sum(each.path.endswith(f"/jobs/{job.id}") for each in sim.traffic.log)

        await eventually(shows_the_step)
        await eventually(reads)
        for _ in range(5):
            assert await shows_the_step()
            await hurried.clock.skip(1)
        assert reads() == 1
