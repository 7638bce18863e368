"""One agent acts at a time, and nothing that an agent says is believed beyond its bounds."""

import asyncio
import json
import os
import shlex
import signal
import sys
import time

import pytest

from app.backends.registry import open_backend
from app.backends.ssh import protocol
from app.backends.ssh.connection import Connection, connect
from app.backends.ssh.failures import SshError
from app.backends.ssh.protocol import GREETING, MAX_LINE, Edition
from app.backends.ssh.replies import MAX_LOG, MAX_TEXT
from app.model.instance import Phase
from app.scaler.hosts.backend import Backend, BackendError, HostConfig
from app.settings import Settings
from tests.backends.processes import reaches
from tests.ssh.machines import Machine
from tests.support.waiting import eventually

IMPOSTOR = """
import json, sys
print({greeting!r}, flush=True)
for line in sys.stdin:
    request = json.loads(line)
    is_ping = request["call"] == "Session.ping"
    answer = '{{"id": ID, "result": 1}}' if is_ping else open({file!r}).read()
    print(answer.replace("ID", str(request["id"]), 1), flush=True)
"""


@pytest.fixture(scope="module")
def shared_machine(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("far") / "mini") as machine:
        yield machine


@pytest.fixture
def impostor(shared_machine, tmp_path):
    """A host whose agent gives one answer to every call."""

    def host(answer):
        (tmp_path / "answer").write_text(answer)
        greeting = GREETING.decode() + Edition.ours().model_dump_json()
        code = IMPOSTOR.format(greeting=greeting, file=str(tmp_path / "answer"))
        command = shlex.join([sys.executable, "-S", "-c", code])
        tree = {"hosts": {"mini": shared_machine.host(agent_command=command)}}
        return Settings.model_validate(tree).hosts["mini"]

    return host


def result(value):
    return f'{{"id": ID, "result": {json.dumps(value)}}}'


def instance(**fields):
    return {"name": "a", "phase": "exited", **fields}


def adopted(**fields):
    usual = {"folder": "/a", "name": "a", "github_id": 1, "github_url": "x", "created_at": 1}
    return {"runners": [usual | fields]}


LIES = {
    "not JSON": ("instances", "Segmentation fault"),
    "endless": ("instances", "x" * (MAX_LINE + 1)),
    "deep": ("instances", "[" * 100_000),
    "unasked": ("instances", '{"id": 999, "result": []}'),
    "wrong type": ("instances", result({"a": 1})),
    "a path": ("instances", result([instance(name="../../token")])),
    "too many": ("instances", result([instance()] * 5000)),
    "too large": ("instances", result([instance(jobs=2**64)])),
    "negative": ("instances", result([instance(activity={"memory_bytes": -1})])),
    "not a number": ("report", result({"reading": {"load": "nan"}})),
    "no cores": ("report", result({"reading": {"cores": 0}})),
    "endless disks": ("report", result({"reading": {"disks": [{"folder": "/"}] * 65}})),
    "a label": ("report", result({"platform": {"os": "deploy"}})),
    "half a character": ("adopted", result(adopted(name="\ud800"))),
}


@pytest.mark.parametrize("lie", LIES)
async def test_a_reply_that_cannot_be_right_ends_the_connection(impostor, lie):
    call, answer = LIES[lie]
    async with connect(impostor(answer)) as connection:
        with pytest.raises(SshError, match="cannot be right"):
            await getattr(connection.stub(Backend), call)()
        assert connection.failure


async def test_long_texts_are_cut_short(impostor):
    async with connect(impostor(result([instance(output="x" * 10**6)]))) as connection:
        assert len((await connection.stub(Backend).instances())[0].output) == MAX_TEXT
    async with connect(impostor(result({"output": "x" * 10**6}))) as connection:
        assert len((await connection.stub(Backend).logs("a")).output) == MAX_LOG


async def test_a_second_connection_acts_only_once_the_first_has_ended(far):
    first = far.prepared()
    await (await first.__aenter__()).start(far.spec("one"))
    async with far.backend() as second:
        listing = asyncio.ensure_future(second.instances())
        await eventually(lambda: len(far.machine.agents()) == 2)
        assert not (await asyncio.wait([listing], timeout=2))[0]
        await first.__aexit__(None, None, None)
        assert [each.name for each in await listing] == ["one"]


@pytest.mark.parametrize("wakes", [True, False])
async def test_a_frozen_agent_is_given_up_and_replaced(far, monkeypatch, wakes):
    async def answers():
        try:
            return await backend.instances()
        except BackendError:
            return None

    async def freeze_and_wait(connection, next_line=Connection._next_line):
        """The limit is short only once the agent is frozen, so that a slow one never meets it."""
        frozen.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patched:
            patched.setattr(protocol, "SILENCE", 1)
            return await next_line(connection)

    async with far.prepared() as backend:
        await backend.start(far.spec("one"))
        await far.listen("one")
        [frozen] = far.machine.agents()
        with monkeypatch.context() as patched:
            patched.setattr(Connection, "_next_line", freeze_and_wait)
            with pytest.raises(BackendError, match="silent"):
                await backend.report()  # whose reply may come before the freeze
                await backend.report()
        if wakes:
            frozen.send_signal(signal.SIGCONT)
        else:
            [lock] = far.machine.state.glob("stablehand-agent/*/*.lock")
            os.utime(lock, (time.time() - protocol.SILENCE,) * 2)
        await eventually(answers)
        await reaches(backend, "one", Phase.LISTENING)
        assert frozen not in far.machine.agents()


async def test_paths_are_resolved_and_checked_on_their_own_machine(far):
    far.configure(root="work/runners")
    async with far.prepared() as backend:
        assert list((far.machine.home / "work/runners").iterdir())
        (far.machine.home / "link").symlink_to(far.machine.home / "has space")
        far.configure(root="~/link")
        with pytest.raises(BackendError, match=r"on that machine, `root`: .*has a space"):
            await backend.report()


@pytest.mark.parametrize("key", ["ssh", "ssh_config_file", "agent_command"])
async def test_what_ssh_runs_cannot_be_stored(hurried, key):
    async with hurried.running():
        reply = await hurried.request(
            "PUT", f"/api/v1/settings/hosts.local.{key}", json={"value": "x"}
        )
    assert (reply.status // 100, "file" in await reply.text()) == (4, True)


@pytest.mark.parametrize("turns", range(4))
async def test_a_backend_closes_though_its_settings_have_just_changed(machine, turns):
    """The change and the end race, so the test tries each order in which the loop can see them."""

    def config(**changes):
        hosts = {"mini": machine.host(**changes)}
        return HostConfig.of("mini", Settings.model_validate({"hosts": hosts}), "one")

    async def open_and_close():
        async with open_backend(config()) as backend:
            with pytest.raises(BackendError):
                await backend.report()
            await backend.configure(config(ceiling=3))
            for _ in range(turns):
                await asyncio.sleep(0)

    machine.stop()
    closing = asyncio.create_task(open_and_close())
    assert (await asyncio.wait([closing], timeout=20))[0]
    closing.result()
