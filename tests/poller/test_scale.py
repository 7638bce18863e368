"""A large organization, for hours, on a virtual clock."""

import random
from collections import defaultdict
from types import SimpleNamespace

from app.github.transport import Transport


def skip_the_socket_for_repeats(feeds, monkeypatch):
    """Answer a repeated read of an unchanged repo with the 304 that the simulator would give.

    Nine requests in ten are such repeats. They still count towards the simulator's limits, which
    raise if one is exceeded. The caller drops a repo from the result when it changes it.
    """
    fresh, exchange, limits = defaultdict(set), Transport._exchange, feeds.sim.limits

    async def shortcut(transport, api_url, call, headers):
        known = fresh[call.names["repo"]] if "repo" in call.names else set()
        request = (call.url(api_url), headers.get("authorization"))
        if (*request, headers.get("if-none-match")) in known:
            limits.admit(feeds.installation, "GET", call.path.replace("{id}", "{run_id}"))
            return SimpleNamespace(status=304, headers=limits.headers(feeds.installation)), b""
        response, body = await exchange(transport, api_url, call, headers)
        known.add((*request, response.headers.get("etag", "")))
        return response, body

    monkeypatch.setattr(Transport, "_exchange", shortcut)
    return fresh


async def test_a_thousand_repos_keep_to_half_the_quota_and_miss_no_job(stopped, monkeypatch):
    sim, chance = stopped.sim, random.Random(1)
    repos = [stopped.repo, *(sim.add_repo(f"acme/r{n}") for n in range(999))]
    jobs = {repo: stopped.queue(repo) for repo in repos[::20]}
    fresh = skip_the_socket_for_repeats(stopped, monkeypatch)
    used, delays = [], []
    sim.traffic.observers.append(lambda _: used.append(sim.limits.used(stopped.installation)))
    feeds = await stopped.start(history={"backfill": "30d"})
    await feeds.deliver()
    began = feeds.clock.now()

    for minute in range(1, 180):
        await feeds.clock.advance(began + 60 * minute - feeds.clock.now())
        for repo in chance.sample(list(jobs), 2):
            sim.runs.finish(jobs[repo])
            job = jobs[repo] = feeds.queue(repo)
            fresh.pop(repo.name)
            if minute % 55 in (0, 1, 5, 6, 30):  # around each new token and hour, and between
                sim.webhooks.take()
                delays.append(await feeds.clock.until(lambda job=job: job.id in feeds.queued, 30))
            else:
                await feeds.deliver()
    await feeds.clock.advance(60)

    print(f"most used in an hour: {max(used)}; slowest find: {max(delays)} s")
    assert max(used) <= 12_500 / 2 and sim.traffic.rate_limited == 0
    assert len(delays) > 30 and max(delays) <= 30
    assert feeds.demand.complete and feeds.queued == {job.id for job in jobs.values()}
    assert feeds.demand.health.projections[feeds.installation.id].stretched
