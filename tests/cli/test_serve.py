"""The daemon as a service manager runs it."""

import asyncio
import logging
import signal
import stat
import subprocess
import sys

import psutil
import pytest
from aiohttp import web

from app import listening
from app.logs import MAX_LOG_SIZE, set_up_logging
from app.settings.fields import Address
from tests.support.waiting import eventually

LOGGER = """
import logging, pathlib, sys
from app import logs
logs.MAX_LOG_SIZE = 1000
logs.set_up_logging("text", handler=logs.LogFile(pathlib.Path(sys.argv[1])))
for number in range(500):
    logging.info("line %d", number)
sys.exit("the end")
"""


async def test_under_launchds_limits_it_serves_reloads_and_rotates(tmp_path):
    config, log = tmp_path / "stablehand.toml", tmp_path / "stablehand.log"
    config.write_text('state_dir = "state"\nlisten = "127.0.0.1:0"\n')
    with log.open("w") as full:
        full.truncate(MAX_LOG_SIZE)
    serve = (sys.executable, "-m", "app.cli", "--config", config, "serve", "--log-file", log)
    daemon = await asyncio.create_subprocess_exec(
        "sh", "-c", 'ulimit -Sn 256; exec "$@"', "-", *serve
    )
    try:
        await eventually(lambda: log.exists() and "/sign-in" in log.read_text(), 90)
        assert log.stat().st_size < 10_000 and stat.S_IMODE(log.stat().st_mode) == 0o600
        if psutil.LINUX:
            soft, hard = psutil.Process(daemon.pid).rlimit(psutil.RLIMIT_NOFILE)
            assert soft == min(hard, 2**20)
        daemon.send_signal(signal.SIGHUP)
        await eventually(lambda: "reloaded" in log.read_text())
        daemon.terminate()
        assert await daemon.wait() == 0
    finally:
        if daemon.returncode is None:
            daemon.kill()


def test_the_log_stays_bounded_and_a_crash_lands_in_the_newest(tmp_path):
    subprocess.run([sys.executable, "-c", LOGGER, tmp_path / "log"])
    assert sorted(file.name for file in tmp_path.iterdir()) == ["log", "log.1", "log.2", "log.3"]
    assert (tmp_path / "log").read_text().endswith("line 499\nthe end\n")


def test_a_password_in_an_address_is_not_logged(capsys, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging.root, "level", logging.root.level)
    set_up_logging("text")
    logging.error("via http://me:hunter@2@proxy.test:3128/ to ci@example.com")
    assert capsys.readouterr().err.endswith("http://[hidden]@proxy.test:3128/ to ci@example.com\n")


@pytest.mark.parametrize("request_text", [b"", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n"])
async def test_an_idle_connection_is_closed(monkeypatch, request_text):
    monkeypatch.setattr(listening, "IDLE_TIMEOUT", 0.2)
    with listening.bind("listen", Address("127.0.0.1", 0)) as listener:
        async with listening.serving(web.Application(), listener), asyncio.timeout(30):
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(request_text)
            await reader.read()
            assert reader.at_eof()
            writer.close()
