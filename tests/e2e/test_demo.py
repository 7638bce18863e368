"""However the demo ends, it leaves no folder and no process."""

import asyncio
import os
import signal
import socket
import subprocess
import tempfile

import pytest

from app import demo
from app.settings import SettingsError
from tests.support.folders import matches
from tests.support.stable import COMMAND
from tests.support.waiting import eventually


async def test_ctrl_c_in_the_middle_of_jobs_leaves_nothing(stable):
    temporary = stable.folder / "tmp"
    temporary.mkdir()
    stable.process = await asyncio.create_subprocess_exec(
        *(*COMMAND, "demo"),
        env=stable.env | {"TMPDIR": str(temporary)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # even under `&`
    )
    await eventually(lambda: matches(temporary, "*/runners/*/*/*/runner/_diag/Worker*"), 90)
    os.killpg(stable.process.pid, signal.SIGINT)
    output, _ = await stable.process.communicate()
    assert (stable.process.returncode, b"Traceback" in output) == (0, False), output
    assert (list(temporary.iterdir()), stable.processes()) == ([], [])


async def test_a_port_in_use_is_named_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(demo, "set_up_logging", lambda *_: None)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(SettingsError, match="cannot listen on"),
    ):
        await demo.run_demo(0, taken.getsockname()[1], asyncio.Event())
    assert list(tmp_path.iterdir()) == []
