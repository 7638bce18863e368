"""One record that cannot be read never stops the rest."""

import pytest

from app.model.directory import Certainty
from app.simulator import JobSpec


def spoil(monkeypatch, feeds, shape, victim, **fields):
    original = getattr(feeds.sim.shapes, shape)

    def spoiled(thing, *rest):
        return original(thing, *rest) | (fields if thing is victim else {})

    monkeypatch.setattr(feeds.sim.shapes, shape, spoiled)


@pytest.mark.parametrize("by_webhook", [False, True])
async def test_a_lone_surrogate_in_a_name_is_replaced(stopped, by_webhook):
    odd, plain = stopped.queue(name="a\ud83db"), stopped.queue()
    feeds = await stopped.start(poller=not by_webhook)
    if by_webhook:
        await feeds.deliver()
    assert feeds.queued == {odd.id, plain.id}
    assert feeds.demand.work.jobs[odd.id].name == "a?b"


@pytest.mark.parametrize(
    ("shape", "fields", "readable"),
    [
        ("job", {"name": {"a": 1}, "created_at": "soon", "run_attempt": -1}, True),
        ("job", {"id": None, "status": 7}, False),
        ("run", {"repository": {"id": "x"}, "created_at": "0001-01-01T00:00:00"}, True),
        ("run", {"id": 2**70}, False),
    ],
)
async def test_an_odd_job_or_run_costs_at_most_itself(
    stopped, monkeypatch, shape, fields, readable
):
    run = stopped.sim.runs.create(stopped.repo, JobSpec(labels=["build"], matrix=2))
    other = stopped.queue()
    lost = run.jobs if shape == "run" else run.jobs[:1]
    spoil(monkeypatch, stopped, shape, run if shape == "run" else lost[0], **fields)
    feeds = await stopped.start()
    everything = {job.id for job in (*run.jobs, other)}
    assert everything - feeds.queued == (set() if readable else {job.id for job in lost})
    certainty = feeds.demand.repos.coverage[feeds.repo.id].certainty
    assert certainty is (Certainty.COMPLETE if readable else Certainty.AT_LEAST)


async def test_an_odd_repo_or_installation_hides_no_other(stopped, monkeypatch):
    spoil(monkeypatch, stopped, "repo", stopped.sim.add_repo("acme/odd"), full_name=None)
    spoil(monkeypatch, stopped, "installation", stopped.sim.install("other"), permissions=[])
    job = stopped.queue()
    assert (await stopped.start()).queued == {job.id}


async def test_a_list_with_nothing_readable_is_not_an_empty_list(feeds, monkeypatch):
    job = feeds.queue()
    await feeds.deliver()
    spoil(monkeypatch, feeds, "repo", feeds.repo, full_name=None)
    await feeds.clock.until(lambda: feeds.demand.feeds.health.listing_errors, 300, step=10)
    assert feeds.queued == {job.id}
