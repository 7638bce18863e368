"""`stablehand webhooks record` and `replay`, and the fixtures that were recorded with them."""

import asyncio
import fcntl
import json
import os

import pytest

from tests.support.cli import Cli
from tests.webhooks import scenarios
from webhooks.recording import Recorder

OUTCOMES = {
    "matrix": [
        ("test (1)", 1, "success"),
        ("test (2)", 1, "in_progress"),
        ("test (3)", 1, "queued"),
    ],
    "needs": [("build", 1, "success"), ("deploy", 1, "queued")],
    "approval": [("deploy", 1, "in_progress")],
    "cancellation": [("build", 1, "cancelled")],
    "rerun": [
        ("lint", 1, "success"),
        ("test", 1, "failure"),
        ("lint", 2, "success"),
        ("test", 2, "queued"),
    ],
}


@pytest.fixture
async def hook(stopped):
    await stopped.start(poller=False)
    stopped.state = stopped.settings.current.state_dir
    (stopped.state / "url").write_text(stopped.url.removesuffix("/webhook"))
    (stopped.state / "token").write_text("unused")
    with (stopped.state / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # as a daemon does
        yield stopped


async def replay(hook, *arguments):
    return await asyncio.to_thread(Cli(hook.settings.path), "webhooks", "replay", *arguments)


async def outcomes(hook):
    query = "SELECT name, run_attempt, coalesce(conclusion, status) FROM jobs ORDER BY id"
    return [tuple(row) for row in await hook.database.read(query)]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("name", OUTCOMES)
async def test_a_fixture_replays_to_the_same_state_in_either_direction(hook, name, backwards):
    folder = scenarios.FIXTURES / name
    paths = sorted(folder.iterdir(), reverse=True) if backwards else [folder]
    for _ in range(2):
        assert (await replay(hook, *paths)).code == 0
        assert await outcomes(hook) == OUTCOMES[name]


async def test_the_command_records_a_running_daemons_deliveries_without_secrets(stable, tmp_path):
    await stable.start(autoscale="off")
    folder = tmp_path / "new" / "recording"
    assert await scenarios.record(stable, scenarios.cancellation, folder) == 0
    names = sorted(path.name for path in folder.iterdir())
    assert names[:2] == ["000001-workflow_run.json", "000002-workflow_job.json"]
    for path, attempt in zip(sorted(folder.iterdir()), stable.sim.webhooks.log, strict=True):
        saved = json.loads(path.read_text())
        assert saved["body"].encode() == attempt.delivery.body
        assert saved["headers"]["X-GitHub-Delivery"] == attempt.delivery.guid
        assert "signature" not in str(saved["headers"]).lower()
    assert not list((stable.state_dir / "recording").iterdir())


async def test_a_form_delivery_is_recorded_after_earlier_files_and_replays(hook, tmp_path):
    hook.sim.app.content_type = "form"
    (folder := tmp_path / "saved").mkdir()
    (earlier := folder / "000007-ping.json").write_text('{"zen": ""}')
    hook.queue()
    with Recorder(hook.state, folder).recording():
        with pytest.raises(BlockingIOError), Recorder(hook.state, folder).recording():
            pass
        await hook.deliver(*hook.held())
    assert sorted(folder.iterdir()) == [earlier, folder / "000008-workflow_job.json"]
    assert (await replay(hook, folder)).out.count("200 Stored.") == 2


async def test_the_daemon_stops_recording_when_the_recorder_has_died(hook, tmp_path):
    recorder = Recorder(hook.state, tmp_path / "saved")
    with recorder.recording():
        os.utime(hook.state / "recording" / "lease", (0, 0))
        await hook.post("ping", {})
        assert recorder.collect() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_bare_payload_replays_however_it_was_saved(hook, tmp_path, encoding):
    hook.queue(name="büild")
    text = json.dumps(hook.held()[0].payload, indent=2, ensure_ascii=False)
    (path := tmp_path / "payload.txt").write_text(text, encoding, newline="\r\n")
    assert (await replay(hook, path)).code == 0
    assert await outcomes(hook) == [("büild", 1, "queued")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "Cannot read"), ("{", "is not JSON"), ('{"repository": {}, "ref": ""}', "--event")],
)
async def test_a_bad_file_is_named_before_anything_is_sent(hook, tmp_path, content, cause):
    path = tmp_path / "bad.json"
    if content:
        path.write_text(content)
    line = (await replay(hook, scenarios.FIXTURES / "matrix", path)).failure
    assert str(path) in line and cause in line and not hook.demand.feeds.health.deliveries


async def test_a_replay_that_the_daemon_refuses_fails(hook):
    (hook.folder / "secret").write_text("another")
    outcome = await replay(hook, scenarios.FIXTURES / "cancellation")
    assert "401" in outcome.out and "refused 4 files" in outcome.failure
