"""What the status pages and the planner ask of the feeds, beyond jobs."""

import pytest

from app.github.budget import Priority
from app.github.errors import NotFound
from app.model.health import ErrorCategory
from app.simulator import JobSpec
from app.simulator.runs import BILLING
from app.simulator.world import PERMISSIONS
from tests.support.openapi import conforming

FORKS = {"build": {"labels": ["build"], "allow_forks": True, "allow_public": True}}


def reader(feeds):
    return feeds.github.reader(feeds.demand.repos.directory.repos[feeds.repo.id], Priority.UNBLOCK)


@pytest.mark.parametrize(
    ("failure", "kind"),
    [
        (503, ErrorCategory.DOWN),
        ("secondary", ErrorCategory.LIMITING),
        (401, ErrorCategory.CREDENTIALS),
    ],
)
async def test_an_error_is_reported_by_its_kind_until_it_ends(feeds, failure, kind):
    began, id = feeds.clock.now(), feeds.installation.id
    fault = feeds.sim.faults.fail(failure)
    await feeds.clock.advance(150)
    reports = [
        feeds.github.errors[None],
        feeds.github.errors[id],
        feeds.demand.repos.coverage[feeds.repo.id].error,
        feeds.demand.feeds.health.listing_errors[None],
    ]
    assert {report.topic for report in reports} == {kind}
    assert all(report.since <= began + 61 for report in reports)
    assert kind is not ErrorCategory.LIMITING or reports[1].retry_at > feeds.clock.now()
    fault.clear()
    await feeds.clock.until(lambda: feeds.demand.repos.complete and not feeds.github.errors, 120)
    await feeds.clock.until(lambda: not feeds.demand.feeds.health.listing_errors, 60)


async def test_wrong_signatures_are_counted_until_a_good_one_or_a_new_secret(feeds):
    health, wrong = feeds.demand.feeds.health, {"x_hub_signature_256": "sha256=" + "0" * 64}
    await feeds.post("ping", {}, x_github_delivery=None, **wrong)  # a scanner, not GitHub
    await feeds.post("ping", {}, **wrong)
    assert (health.wrong_signatures_in_a_row, health.wrong_signature_at) == (1, feeds.clock.now())
    await feeds.post("ping", {})
    assert health.wrong_signatures_in_a_row == 0
    await feeds.post("ping", {}, **wrong)
    (feeds.folder / "secret").write_text("another")
    await feeds.reconfigure(autoscale="off")
    assert (health.wrong_signatures, health.wrong_signatures_in_a_row) == (2, 0)


@pytest.mark.parametrize(("extra", "annotation"), [({}, None), ({"checks": "read"}, BILLING)])
async def test_jobs_that_fail_unstarted_are_counted_until_one_starts(stopped, extra, annotation):
    stopped.sim.accept(stopped.installation, PERMISSIONS | extra)
    feeds = await stopped.start()
    feeds.repo.owner.billing_blocked = True
    with conforming(feeds.sim):
        jobs = [feeds.queue() for _ in range(3)]
        feeds.sim.runs.check_run(jobs[0].run, "failure")
        await feeds.deliver()
    row = feeds.demand.feeds.health.unstarted[feeds.installation.id]
    assert (row.count, row.latest.id, row.annotation) == (3, jobs[-1].id, annotation)

    feeds.repo.owner.billing_blocked = False
    await feeds.clock.advance(1)
    feeds.sim.runs.start(feeds.queue())
    await feeds.deliver()
    assert not feeds.demand.feeds.health.unstarted


async def test_a_run_without_jobs_and_a_pull_requests_runs_can_be_read(feeds):
    forked = feeds.sim.runs.create(feeds.repo, JobSpec(), fork=True, unapproved=True)
    own = feeds.sim.runs.create(feeds.repo, JobSpec(), event="pull_request")
    with conforming(feeds.sim, replies=True):
        assert (await reader(feeds).run(forked.id)).awaits_approval
        for run in (forked, own):
            assert [e.run.id for e in await reader(feeds).pull_request_runs(run.number)] == [run.id]
    feeds.sim.faults.fail(404, path="/pulls/")
    assert [each.run.id for each in await reader(feeds).pull_request_runs(own.number)] == [own.id]
    with pytest.raises(NotFound):
        await reader(feeds).pull_request_runs(99)


async def test_a_run_that_hides_its_trigger_is_not_called_a_forks(feeds):
    feeds.sim.set_private(feeds.repo, False)
    hidden = feeds.sim.runs.create(feeds.repo, JobSpec(), event="workflow_run")
    forked = feeds.sim.runs.create(feeds.repo, JobSpec(), fork=True)
    await feeds.deliver()
    runs = [feeds.demand.work.runs[run.id] for run in (hidden, forked)]
    assert [(run.from_fork, run.origin_unknown) for run in runs] == [(True, True), (True, False)]


async def test_the_fork_policy_is_kept_fresh_only_where_forks_are_served(feeds):
    policies, repo = feeds.demand.repos.fork_policies, feeds.repo
    assert not policies and not feeds.requests("fork-pr")
    repo.approves_private_forks = True
    with conforming(feeds.sim):
        await feeds.reconfigure(pools=FORKS)
        assert policies[repo.id].approves_all

        feeds.sim.set_private(repo, False)
        await feeds.deliver()
    assert policies[repo.id].setting == "first_time_contributors"
    assert not policies[repo.id].approves_all

    repo.approval_policy = "all_external_contributors"
    await feeds.clock.until(lambda: policies[repo.id].approves_all, 301, step=30)

    repo.approval_policy = "first_time_contributors"
    feeds.sim.runs.create(repo, JobSpec(), fork=True)
    await feeds.deliver()
    await feeds.clock.until(lambda: not policies[repo.id].approves_all, 11)


@pytest.mark.parametrize(("status", "lasts"), [(404, 0), (503, 600)])
async def test_an_unreadable_fork_policy_approves_nothing(stopped, status, lasts):
    stopped.repo.approves_private_forks = True
    feeds = await stopped.start(pools=FORKS)
    policies = feeds.demand.repos.fork_policies
    feeds.sim.faults.fail(status, path="fork-pr")
    took = await feeds.clock.until(lambda: policies[feeds.repo.id].error, 1400, step=100)
    assert took > lasts and not policies[feeds.repo.id].approves_all
