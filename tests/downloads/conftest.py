"""A real download cache before a simulated blob store, with two kinds of client."""

import asyncio
import hashlib
import json
import os
import random
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from multidict import CIMultiDict

from app.backends import downloads
from app.backends.base import BackendContext
from app.backends.downloads import DownloadCache
from app.model.instance import Instance, Phase
from app.scaler.hosts.backend import HostConfig
from app.settings import Settings
from app.simulator.blobs import BlobStore
from tests.support.needs import program
from tests.support.waiting import eventually

MB = 2**20
SCRIPTS = Path(downloads.__file__).with_name("scripts")
# `get(url, options)` resolves to the status, the headers and the body's size and checksum.
PRELUDE = """
const get = (url, options = {}, prepare = () => {}) => new Promise((resolve) => {
  const request = require('http').request(url, options, (reply) => {
    const hash = require('crypto').createHash('sha256');
    let size = 0;
    reply.on('data', (chunk) => { size += chunk.length; hash.update(chunk); });
    reply.on('error', (error) => resolve({ error: error.code }));
    reply.on('end', () => resolve({
      status: reply.statusCode, headers: reply.headers, size, sha256: hash.digest('hex'),
    }));
  });
  request.on('error', (error) => resolve({ error: error.code }));
  prepare(request);
  request.end();
});
const url = process.argv[1];
"""


def content(size, seed=0):
    return random.Random(seed).randbytes(size)


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Reply:
    def __init__(self, data):
        head, _, self.body = data.partition(b"\r\n\r\n")
        first, *lines = head.decode().split("\r\n")
        self.status = int(first.split()[1]) if first else None
        self.headers = CIMultiDict(line.split(": ", 1) for line in lines)


class Rig:
    def __init__(self, folder, origin):
        self.folder, self.origin, self.runners = folder, origin, {}
        self.context = BackendContext(self._config(), None)
        self.cache = DownloadCache(self.context, folder / "cache")

    def _config(self, host=None, downloads=None, **rest):
        given = {"hosts": [self.origin.host], **(downloads or {})}
        hosts = {"local": {"trust_jobs": True, "min_free_disk": "1MB", **(host or {})}}
        settings = Settings.model_validate({"hosts": hosts, "downloads": given, **rest})
        return HostConfig.of("local", settings, "one")

    def configure(self, network=None, **settings):
        config = self._config(**settings)
        self.context.config = replace(config, network=network or config.network)
        self.cache.keep_within(config.host.cache_budget)

    async def restart(self):
        await self.cache.aclose()
        self.cache = DownloadCache(self.context, self.folder / "cache")
        assert await self.cache.open()
        self.instances()

    def put(self, size, path="/actions-cache/1", seed=0):
        self.origin.put(path, data := content(size, seed))
        return self.origin.sign(path), data

    def ticket(self, runner):
        if runner not in self.runners:
            self.runners[runner] = self.cache.ticket(runner)
        return self.runners[runner]

    def instances(self, jobs=1):
        listed = [Instance(name, Phase.WORKING, took_job=True, jobs=jobs) for name in self.runners]
        return {each.name: each for each in self.cache.with_downloads(listed)}

    def downloaded(self, runner):
        found = self.instances()[runner].activity.downloads
        return found.cached_bytes, found.fetched_bytes

    async def kept(self, count):
        await eventually(lambda: len(self.cache.caches()) == count)
        return self.cache.caches()

    async def connect(self):
        folder = os.open(self.cache.public, os.O_RDONLY)
        try:
            short = Path(f"/proc/self/fd/{folder}")
            return await asyncio.open_unix_connection(
                short / "socket" if short.exists() else self.cache.socket
            )
        finally:
            os.close(folder)

    async def send(self, url, runner="a", method="GET", token=None, **headers):
        reader, writer = await self.connect()
        headers["Stablehand-Token"] = token or json.loads(self.ticket(runner))["token"]
        lines = "".join(f"{name.replace('_', '-')}: {text}\r\n" for name, text in headers.items())
        writer.write(f"{method} {url} HTTP/1.1\r\nHost: x\r\n{lines}\r\n".encode())
        return reader, writer

    async def get(self, *request, **options):
        reader, writer = await self.send(*request, **options)
        try:
            return Reply(await reader.read())
        finally:
            writer.close()

    def wrapped_node(self):
        node = self.folder / "externals/node20/bin/node"
        if not node.exists():
            node.parent.mkdir(parents=True)
            node.symlink_to(program("node"))
            subprocess.run(["sh", SCRIPTS / "wrap.sh", self.folder / "externals"], check=True)
        return node

    async def node(self, expression, url="", runner="a", shell=None, flags=(), **env):
        """Run JavaScript as a Node action of `runner`, and return what it comes to."""
        (ticket := self.folder / f"ticket-{runner}").write_text(self.ticket(runner))
        script = (
            f"{PRELUDE} Promise.resolve({expression}).then((x) => console.log(JSON.stringify(x)))"
        )
        process = await asyncio.create_subprocess_exec(
            *(shell or ()),
            *(self.wrapped_node(), *flags, "-e", script, url),
            env={"PATH": os.environ["PATH"], downloads.TICKET_VARIABLE: str(ticket), **env},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
        output, errors = await process.communicate()
        assert (process.returncode, errors) == (0, b"")
        return json.loads(output.splitlines()[-1])


@pytest.fixture
async def rig(tmp_path):
    async with BlobStore() as origin:
        rig = Rig(tmp_path / ("long" * 20), origin)
        rig.folder.mkdir()
        assert await rig.cache.open()
        try:
            yield rig
        finally:
            origin.resume()
            await rig.cache.aclose()
