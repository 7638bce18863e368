"""`POST /webhook`, with good, bad and oversized input."""

import asyncio
import hmac
import json
import sqlite3
from contextlib import closing

import pytest

from app.simulator import JobSpec
from tests.support.waiting import eventually
from webhooks import body

MB = 2**20
USED = (
    "id",
    "run_id",
    "run_attempt",
    "status",
    "name",
    "labels",
    "created_at",
    "runner_name",
    "full_name",
)


@pytest.fixture
async def hook(stopped):
    await stopped.start(poller=False)
    stopped.job = stopped.queue()
    stopped.payload = stopped.held()[0].payload
    return stopped


def rows(hook):
    with closing(sqlite3.connect(hook.database.path)) as connection:
        return connection.execute("SELECT count(*) FROM jobs").fetchone()[0]


async def begin(hook, length, sent=b"", **headers):
    """Send the head of a request and part of its body."""
    reader, writer = await asyncio.open_connection("127.0.0.1", hook.port)
    fields = hook.headers("ping", b"") | {"host": "x", "content-length": length} | headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    writer.write(f"POST /webhook HTTP/1.1\r\n{lines}\r\n".encode() + sent)
    return reader, writer


async def status_of(reader, writer):
    line = await reader.readline()
    writer.transport.abort()
    return int(line.split()[1])


def test_the_signature_is_the_one_that_github_documents():
    assert body.signature(b"It's a Secret to Everybody", b"Hello, World!") == (
        "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"
    )


@pytest.mark.parametrize("content_type", ["json", "form"])
async def test_a_delivery_is_on_disk_when_it_is_acknowledged(hook, content_type):
    hook.sim.app.content_type = content_type
    job = hook.queue(name="bäu + 构建 & 100%")
    await hook.deliver()
    assert rows(hook) == 1 and hook.demand.work.jobs[job.id].name == job.name
    assert not hook.requests()


async def test_deliveries_that_arrive_together_share_a_transaction(hook):
    await hook.post("workflow_job", hook.payload)
    commits = []
    hook.demand.changed.connect(lambda: commits.append(1))
    hook.sim.runs.create(hook.repo, JobSpec(matrix=64))
    async with hook.database.transaction():  # a slow disk
        sent = asyncio.gather(*map(hook.sim.webhooks.deliver, hook.held()))
        await hook.clock.settle()
        assert not sent.done() and len(hook.demand.work.jobs) == 1
    assert set(await sent) == {200} and rows(hook) == 65 and len(commits) < 10


@pytest.mark.parametrize(
    "signature", [None, "", "sha256=", "sha256=" + "0" * 64, "sha256=é", "x" * 4000]
)
async def test_a_bad_signature_gets_401_and_stores_nothing(hook, signature):
    content = json.dumps(hook.payload).encode()
    sha1 = "sha1=" + hmac.new(hook.sim.app.webhook_secret.encode(), content, "sha1").hexdigest()
    for legacy in (None, sha1):
        assert (
            await hook.post(
                "workflow_job", content, x_hub_signature_256=signature, x_hub_signature=legacy
            )
            == 401
        )
    assert not rows(hook) and not hook.demand.repos.directory.repos
    assert (
        hook.demand.feeds.health.refused_deliveries,
        hook.demand.feeds.health.last_delivery_at,
    ) == (2, None)


async def test_without_a_secret_everything_is_refused(hook):
    del hook.config["github"]["webhook_secret_file"]
    await hook.reconfigure()
    for signature in (None, body.signature(b"", b"{}")):
        assert await hook.post("ping", b"{}", x_hub_signature_256=signature) == 401


@pytest.mark.parametrize(
    ("content", "headers", "status"),
    [
        (b"", {}, 400),
        (b'{"workflow_job": ', {}, 400),
        (b"[" * 100_000, {}, 400),
        (b"{", {"x_github_event": "star"}, 400),
        (b"{}", {"x_github_event": None}, 400),
        (b"{}", {"x_github_event": "../é"}, 400),
        (b"{}", {"x_github_delivery": None}, 400),
        (b"{}", {"content_type": "text/plain"}, 415),
        (b"{}", {"content_type": "application/json; charset=klingon"}, 415),
        (b"{}", {"content_type": ";;;="}, 415),
        (b"{}", {"content_encoding": "gzip"}, 400),
        (b"other=1", {"content_type": body.FORM}, 400),
        (b"payload=%ff", {"content_type": body.FORM}, 400),
        (b"{}", {"content_type": "Application/JSON; charset=UTF-8"}, 200),
    ],
    ids=lambda value: repr(value)[:40],
)
async def test_malformed_input_gets_a_4xx(hook, content, headers, status):
    assert await hook.post("workflow_job", content, **headers) == status


async def test_no_signed_payload_of_any_shape_causes_an_error(hook):
    oddities = [
        None,
        [],
        {},
        "",
        "x",
        -1,
        0,
        2**70,
        1e308,
        True,
        [None, 1],
        "0001-01-01T00:00:00+23:59",
        "a\0b",
    ]
    for event in ("workflow_job", "workflow_run", "installation", "repository", "ping", "star"):
        for odd in oddities:
            assert await hook.post(event, odd) == 200
    for part in ("workflow_job", "repository", "installation"):
        for field in hook.payload[part].keys() & set(USED):
            for odd in oddities:
                hook.payload["workflow_job"]["id"] += 1
                payload = hook.payload | {part: hook.payload[part] | {field: odd}}
                assert await hook.post("workflow_job", payload) == 200, (part, field, odd)
    jobs = dict(hook.demand.work.jobs)
    await hook.stop()
    await hook.start()
    await hook.clock.advance(1)
    assert all([await hook.demand.work.job(job_id) for job_id in jobs])


async def test_an_unknown_event_is_counted_and_its_repo_is_read(feeds):
    job = feeds.queue()
    assert await feeds.post("check_suite", {"repository": {"id": feeds.repo.id}}) == 200
    await feeds.clock.until(lambda: feeds.queued == {job.id}, 2)
    assert feeds.demand.feeds.health.unusable_deliveries == 1


async def test_a_body_of_25_mb_is_accepted_and_a_larger_one_refused_unread(hook):
    content = json.dumps(hook.payload).encode().ljust(25 * MB)
    assert (
        await status_of(
            *await begin(hook, len(content), content, **hook.headers("workflow_job", content))
        )
        == 200
    )
    assert rows(hook) == 1
    assert await status_of(*await begin(hook, 25 * MB + 1)) == 413


async def test_a_delivery_of_too_many_values_is_refused_before_it_is_parsed(hook):
    hook.payload["workflow_job"]["labels"] = [0] * 200_000
    content = json.dumps(hook.payload).encode()
    reply = await begin(hook, len(content), content, **hook.headers("workflow_job", content))
    assert await status_of(*reply) == 413 and not rows(hook)


async def test_a_form_over_2_mb_is_refused_before_it_is_decoded(hook):
    content = b"payload=" + b"%20" * 700_000
    headers = hook.headers("ping", content) | {"content-type": body.FORM}
    assert await status_of(*await begin(hook, len(content), content, **headers)) == 413


@pytest.mark.parametrize(
    "odd", [{"labels": ["x"] * 101}, {"labels": [0] * 100_000}, {"head_branch": "x" * 1025}]
)
async def test_a_job_with_a_huge_list_or_text_is_left_to_polling(hook, odd):
    hook.payload["workflow_job"] |= odd
    assert await hook.post("workflow_job", hook.payload) == 200
    assert not rows(hook) and hook.demand.feeds.health.unusable_deliveries == 1


async def test_a_huge_label_is_cut_rather_than_dropped_so_that_it_still_fits_no_pool(hook):
    hook.payload["workflow_job"]["labels"] = ["build", "x" * 500_000]
    assert await hook.post("workflow_job", hook.payload) == 200
    assert hook.demand.work.jobs[hook.job.id].labels == ("build", "x" * 1024)


async def test_an_endless_chunked_body_is_cut_off(hook):
    async def endless():
        while True:
            yield b" " * MB

    async with hook.http.post(hook.url, data=endless(), headers=hook.headers("ping", b"")) as reply:
        assert reply.status == 413


async def test_an_unsigned_body_is_refused_unread(hook):
    assert await status_of(*await begin(hook, MB, **{"x-hub-signature-256": ""})) == 401


async def test_a_slow_sender_is_dropped(hook, monkeypatch):
    monkeypatch.setattr(body, "READ_TIMEOUT", 0.05)
    assert await status_of(*await begin(hook, 100, b"{")) == 408


async def test_unfinished_large_bodies_share_a_fixed_room_and_lock_nobody_out(hook):
    senders = [await begin(hook, 25 * MB, b" " * 20 * MB) for _ in range(4)]
    await eventually(lambda: hook.demand.feeds.health.refused_deliveries == 2)
    assert await hook.post("workflow_job", hook.payload) == 200
    for _, writer in senders:
        writer.transport.abort()
    await eventually(lambda: hook.demand.feeds.health.refused_deliveries == 4)


async def test_an_unwritable_database_gives_5xx_until_it_recovers(hook):
    await hook.post("repository", hook.payload)
    await hook.database.write("PRAGMA query_only = ON")
    assert await hook.post("workflow_job", hook.payload) == 503
    assert not hook.demand.work.jobs
    await hook.database.write("PRAGMA query_only = OFF")
    assert await hook.post("workflow_job", hook.payload) == 200
    assert rows(hook) == 1


@pytest.mark.parametrize(
    "headers",
    [
        {"content_type": 'Application/JSON; Charset="UTF-8"'},
        {"content_encoding": "identity", "x_forwarded_for": "a, b", "x_hub_signature": "sha1=0"},
        {"x_github_enterprise_version": "3.19.0", "expect": "100-continue"},
    ],
)
async def test_harmless_headers_and_a_repo_not_yet_listed_do_not_hold_a_job_up(feeds, headers):
    job = feeds.queue(feeds.sim.add_repo("acme/new"))
    feeds.sim.faults.fail(503, path="/installation/repositories")
    (delivery,) = feeds.held()
    assert await feeds.post("workflow_job", delivery.payload, **headers) == 200
    await feeds.clock.settle()
    assert feeds.queued == {job.id} and job.run.id in feeds.demand.work.runs
