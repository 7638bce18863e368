"""What keeps the daemon from starting is said in one line, and harms nothing."""

import sqlite3
from contextlib import closing

from app.store.database import Database


async def refusal(stable):
    result = await stable.cli("serve")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    return result.stderr


async def test_a_second_daemon_and_a_port_in_use_are_refused(stable):
    await stable.start()
    assert "another daemon is using" in await refusal(stable)
    assert (await stable.cli("status")).returncode == 0
    stable.configure(state_dir="other", listen=stable.url.removeprefix("http://"))
    assert "listen: cannot listen on 127.0.0.1" in await refusal(stable)


async def test_jobs_need_a_user_of_their_own_or_trust(stable):
    stable.configure(hosts={"local": {"trust_jobs": None}})
    assert "set `run_as`" in await refusal(stable)


async def test_a_newer_or_damaged_database_is_left_as_it_is(stable):
    stable.configure()
    stable.state_dir.mkdir()
    path = stable.state_dir / "stablehand.db"
    async with Database.open(path):
        pass
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        sound = path.read_bytes()
        database.execute("PRAGMA user_version = 999")
    cases = [
        (path.read_bytes(), "newer Stablehand"),
        (sound[:8192] + b"\xff" * 8192 + sound[16384:], "is damaged"),
        (b"not a database at all" * 100, "is damaged"),
    ]
    for content, words in cases:
        path.write_bytes(content)
        assert words in await refusal(stable)
        assert path.read_bytes() == content
