"""Baselines for the webhook: `python handlers.py PORT`, or `PORT SECRET DATABASE` to store too."""

import asyncio
import hmac
import sqlite3
import sys

from aiohttp import web


async def bare(request):
    await request.read()
    return web.Response(status=202)


def storing(secret, path):
    """The least that a receiver can do: verify, parse, and commit a job's status with no index."""
    from pydantic import BaseModel

    class Job(BaseModel):
        id: int
        status: str

    class Event(BaseModel):
        workflow_job: Job

    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
        "CREATE TABLE jobs (id INTEGER PRIMARY KEY, status TEXT)"
    )
    waiting, committing = [], set()

    async def commit():
        while batch := waiting[:]:
            waiting.clear()
            sql = "REPLACE INTO jobs VALUES " + ", ".join(["(?, ?)"] * len(batch))
            values = [value for job, _ in batch for value in (job.id, job.status)]
            await asyncio.to_thread(database.execute, sql, values)
            for _, stored in batch:
                stored.set_result(None)
        committing.clear()

    async def handle(request):
        body = await request.read()
        expected = f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"
        if not hmac.compare_digest(request.headers["X-Hub-Signature-256"], expected):
            raise web.HTTPUnauthorized
        stored = asyncio.get_running_loop().create_future()
        waiting.append((Event.model_validate_json(body).workflow_job, stored))
        if not committing:
            committing.add(asyncio.create_task(commit()))
        await stored
        return web.Response(status=202)

    return handle


if __name__ == "__main__":
    port, *store = sys.argv[1:]
    app = web.Application()
    app.router.add_post("/webhook", storing(*store) if store else bare)
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None)
