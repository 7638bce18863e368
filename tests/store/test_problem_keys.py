"""The upgrade of stored alerts, whose problems once had keys that ended in a checksum."""

import json
import sqlite3
from contextlib import closing
from importlib.resources import files

from app.store.database import Database
from app.store.settings import Facts


async def test_only_announcements_under_a_checksum_are_forgotten(tmp_path):
    kept = {"host:mini:down": ["Host mini is down.", 5.0], "alerts:0a1b2c3d": ["No alerts.", 6.0]}
    gone = {"paths:9f86d081": ["Too open.", 7.0], "host:mini:notice:00c0ffee": ["Mounted.", 8.0]}
    outboxes = {"0a1b2c3d": [{"title": "Down", "body": "", "kind": "failure"}]}
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as released:
        for script in sorted(files("app.store").joinpath("migrations").iterdir())[:8]:
            released.executescript(script.read_text())
        state = json.dumps({"announced": kept | gone, "outboxes": outboxes})
        released.execute("INSERT INTO facts VALUES ('alerts', ?)", (state,))
        released.execute("PRAGMA user_version = 8")
    async with Database.open(tmp_path / "db") as database:
        assert await Facts(database).get("alerts") == {"announced": kept, "outboxes": outboxes}
