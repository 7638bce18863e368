"""Installations and repos come, go and change, and each change is learned by either feed."""

import pytest

from app.model.directory import Certainty


@pytest.fixture(params=["webhook", "poll"])
def learn(request, feeds):
    async def learn():
        await feeds.clock.advance(2)
        if request.param == "webhook":
            await feeds.deliver()
        await feeds.clock.advance(2 if request.param == "webhook" else 130)

    return learn


def stored(feeds):
    return feeds.demand.repos.directory.repos[feeds.repo.id]


async def test_the_directory_and_open_jobs_are_there_from_the_first_second(feeds):
    job = feeds.queue()
    await feeds.deliver()
    before = feeds.demand
    await feeds.stop()
    feeds.sim.faults.fail(503)
    await feeds.start()
    assert (feeds.demand.repos.directory, feeds.demand.work.jobs) == (
        before.repos.directory,
        before.work.jobs,
    )
    assert job.run.id in feeds.demand.work.runs and feeds.repo.id in feeds.demand.repos.coverage
    assert (
        not feeds.demand.repos.complete
        and "could not be listed" in feeds.demand.feeds.health.listing_errors[None].summary
    )


async def test_a_new_installation_on_a_personal_account_is_discovered(feeds, learn):
    feeds.sim.add_account("solo", user=True)
    job = feeds.queue(feeds.sim.add_repo("solo/blog"))
    installation = feeds.sim.install("solo")
    await learn()
    assert feeds.queued == {job.id}
    assert not feeds.demand.repos.directory.installations[installation.id].is_org


async def test_a_renamed_repo_keeps_its_jobs(feeds, learn):
    job = feeds.queue()
    feeds.sim.rename(feeds.repo, "site")
    await learn()
    assert (
        stored(feeds).name == "acme/site"
        and feeds.queued == {job.id}
        and feeds.demand.repos.complete
    )


async def test_a_renamed_account_renames_its_repos(feeds, learn):
    feeds.sim.rename_account(feeds.repo.owner, "apex")
    await learn()
    assert stored(feeds).name == "apex/web"


async def test_a_transferred_repo_is_read_through_its_new_installation(feeds, learn):
    feeds.sim.add_account("apex")
    installation = feeds.sim.install("apex")
    job = feeds.queue()
    feeds.sim.transfer(feeds.repo, "apex")
    await learn()
    assert (stored(feeds).name, stored(feeds).installation_id) == ("apex/web", installation.id)
    assert feeds.queued == {job.id}


async def test_visibility_follows_github(feeds, learn):
    for private in (False, True):
        feeds.sim.set_private(feeds.repo, private)
        await learn()
        assert stored(feeds).private is private


LOSSES = {
    "archived": (lambda f: f.sim.archive(f.repo), lambda f: f.sim.archive(f.repo, False)),
    "suspended": (
        lambda f: f.sim.suspend(f.installation),
        lambda f: f.sim.unsuspend(f.installation),
    ),
    "removed": (
        lambda f: f.sim.select(f.installation, []),
        lambda f: f.sim.select(f.installation, None),
    ),
    "uninstalled": (lambda f: f.sim.uninstall(f.installation), lambda f: f.sim.install("acme")),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_a_repo_out_of_reach_is_no_demand_and_is_not_polled_until_it_returns(
    feeds, learn, loss
):
    job = feeds.queue()
    await feeds.deliver()
    lose, regain = LOSSES[loss]
    lose(feeds)
    await learn()
    assert (
        not feeds.demand.work.jobs
        and not feeds.demand.repos.coverage
        and feeds.demand.repos.complete
    )
    feeds.sim.traffic.reset()
    await feeds.clock.advance(300)
    assert not feeds.requests("/repos/")
    regain(feeds)
    await learn()
    assert feeds.queued == {job.id}


async def test_late_webhooks_do_not_undo_a_rename_or_make_a_public_repo_private(feeds):
    feeds.queue()
    feeds.sim.rename(feeds.repo, "second")
    feeds.sim.set_private(feeds.repo, True)
    late = feeds.sim.webhooks.take()
    feeds.sim.rename(feeds.repo, "third")
    feeds.sim.set_private(feeds.repo, False)
    await feeds.deliver()
    for delivery in late:
        await feeds.deliver(delivery)
        assert not stored(feeds).private
    await feeds.clock.advance(2)
    assert stored(feeds).name == "acme/third"


async def test_late_webhooks_do_not_bring_back_a_removed_repo(feeds):
    feeds.sim.select(feeds.installation, [])
    feeds.sim.select(feeds.installation, None)
    feeds.queue()
    _, *late = feeds.sim.webhooks.take()
    feeds.sim.select(feeds.installation, [])
    await feeds.deliver()
    await feeds.deliver(*late)
    await feeds.clock.advance(2)
    assert stored(feeds).installation_id is None and not feeds.demand.work.jobs


async def test_a_job_announced_after_its_repo_was_removed_is_closed(feeds):
    job = feeds.queue()
    late = feeds.held()
    feeds.sim.select(feeds.installation, [])
    await feeds.deliver()
    await feeds.deliver(*late)
    await feeds.clock.until(lambda: not feeds.demand.work.jobs, 91)
    assert await feeds.outcome(job) == "unreachable"


async def test_a_slow_listing_does_not_undo_a_newer_webhook(feeds):
    listed, original = [], feeds.github.listed_repos

    async def slow(*arguments):
        listed.append(await original(*arguments))
        await feeds.clock.sleep(5)
        return listed[-1]

    feeds.github.listed_repos = slow
    await feeds.clock.until(lambda: listed, 61)
    feeds.sim.set_private(feeds.repo, False)
    await feeds.deliver()
    for _ in range(15):
        await feeds.clock.advance(1)
        assert not stored(feeds).private


async def test_jobs_are_not_given_to_a_repo_whose_old_name_another_has_taken(feeds):
    feeds.sim.rename(feeds.repo, "old")
    job = feeds.queue(feeds.sim.add_repo("acme/web"))
    feeds.demand.requests.poll(feeds.repo.id)
    await feeds.clock.advance(5)
    assert feeds.demand.work.jobs[job.id].repo_id == job.repo.id
    assert stored(feeds).name == "acme/old"


async def test_a_repo_without_workflows_costs_one_request_until_it_has_a_run(stopped):
    stopped.repo.workflows.clear()
    feeds = await stopped.start()
    feeds.sim.traffic.reset()
    await feeds.clock.advance(301)
    assert not stored(feeds).has_workflows and len(feeds.requests("/actions/")) == 5
    job = feeds.queue()
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 61)
    assert stored(feeds).has_workflows


async def test_only_served_repos_are_polled_unless_any_repo_could_have_a_runner(stopped):
    api = stopped.sim.add_repo("acme/api")
    feeds = await stopped.start(pools={"a": {"repos": ["acme/web"]}, "b": {"repos": ["ACME/w*"]}})
    assert feeds.demand.repos.coverage.keys() == {feeds.repo.id} and not feeds.requests("/api/")
    assert sum(e.query.get("status") == "queued" for e in feeds.requests()) == 1
    await feeds.reconfigure(
        hosts={"local": {**feeds.config["hosts"]["local"], "runner_dirs": ["mine"]}}
    )
    assert feeds.demand.repos.coverage[api.id].certainty is Certainty.COMPLETE


async def test_a_failing_installation_leaves_the_others_alone(stopped):
    job = stopped.queue(stopped.sim.add_repo("apex/app"))
    stopped.sim.install("apex")
    stopped.sim.faults.fail(500, installation=stopped.installation)
    feeds = await stopped.start()
    assert feeds.queued == {job.id} and not feeds.demand.repos.complete
    assert feeds.demand.feeds.health.listing_errors[feeds.installation.id].summary.startswith(
        "The repos of acme could not be listed."
    )


async def test_without_permission_nothing_is_asked_until_it_is_granted(stopped):
    stopped.sim.accept(stopped.installation, {})
    job = stopped.queue()
    feeds = await stopped.start()
    await feeds.clock.advance(300)
    assert not feeds.requests("/repos/")
    assert "actions: read" in feeds.demand.repos.coverage[feeds.repo.id].problem
    feeds.sim.accept(feeds.installation)
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 140)


async def test_the_poller_idles_until_an_app_is_configured(stopped):
    job, github = stopped.queue(), stopped.config["github"]
    feeds = await stopped.start(github={"url": github["url"]})
    await feeds.clock.advance(100)
    assert not feeds.requests() and not feeds.demand.repos.complete
    await feeds.reconfigure(github=github)
    assert feeds.queued == {job.id}
