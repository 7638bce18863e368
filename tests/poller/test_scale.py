"""A large organization, for hours, on a virtual clock."""

import random
from collections import defaultdict
from types import SimpleNamespace

from app.github.transport import Transport


def skip_the_socket_for_repeats(feeds, monkeypatch, used):
    """Answer a repeated read of an unchanged repo as the simulator would, but from memory.

    Nine requests in ten are such repeats. The simulator still checks the token and its limits,
    raising if one is exceeded, and bills the full reply that a new token costs. The caller drops
    a repo from the result when it changes it.
    """
    fresh, by_etag = defaultdict(dict), {}
    exchange, limits = Transport._exchange, feeds.sim.limits

    async def shortcut(transport, api_url, call, headers):
        known = fresh[call.names["repo"]] if "repo" in call.names else {}
        request = (call.path, *call.names.values(), *call.query.items())
        token = headers["authorization"]
        if request not in known:
            response, body = await exchange(transport, api_url, call, headers)
            if etag := response.headers.get("etag"):
                known[request] = by_etag.setdefault(etag, body), {token: etag}
            return response, body
        body, etags = known[request]
        installation = feeds.sim.auth.check_token(token).installation
        limits.admit(installation, "GET", call.path.replace("{id}", "{run_id}"))
        etag = etags.setdefault(token, token)
        status = 304 if headers.get("if-none-match") == etag else 200
        if status == 200:
            limits.spend(installation, 1)
            used.append(limits.used(installation))
        reply_headers = limits.headers(installation) | {"etag": etag}
        return SimpleNamespace(status=status, headers=reply_headers), body

    monkeypatch.setattr(Transport, "_exchange", shortcut)
    return fresh


async def test_a_thousand_repos_keep_to_half_the_quota_and_miss_no_job(stopped, monkeypatch):
    sim, chance = stopped.sim, random.Random(1)
    repos = [stopped.repo, *(sim.add_repo(f"acme/r{n}") for n in range(999))]
    sim.webhooks.take()  # the repos are there before the daemon is
    jobs = {repo: stopped.queue(repo) for repo in repos[::20]}
    used, delays = [], []
    fresh = skip_the_socket_for_repeats(stopped, monkeypatch, used)
    sim.traffic.observers.append(lambda _: used.append(sim.limits.used(stopped.installation)))
    feeds = await stopped.start(history={"backfill": "30d"})
    await feeds.deliver()
    began = feeds.clock.now()

    for minute in range(1, 122):  # through two new tokens and two new hours
        await feeds.clock.advance(began + 60 * minute - feeds.clock.now())
        for repo in chance.sample(list(jobs), 2):
            sim.runs.finish(jobs[repo])
            job = jobs[repo] = feeds.queue(repo)
            fresh.pop(repo.name)
            if minute % 55 in (0, 1, 5, 6, 10, 30):  # around each new token and hour, and between
                sim.webhooks.take()
                delays.append(await feeds.clock.until(lambda job=job: job.id in feeds.queued, 30))
            else:
                await feeds.deliver()
    await feeds.clock.advance(60)

    print(f"most used in an hour: {max(used)}; slowest find: {max(delays)} s")
    assert max(used) <= 12_500 / 2 and sim.traffic.rate_limited == 0
    assert len(delays) > 30 and max(delays) <= 30
    assert feeds.demand.repos.complete and feeds.queued == {job.id for job in jobs.values()}
    assert feeds.demand.feeds.health.projections[feeds.installation.id].stretched
