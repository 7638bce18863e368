"""Engines that are newer than any here, and sockets that the daemon may not use."""

import errno
import grp
import os

import pytest
from aiohttp import web

from app.backends.container.docker.engine import Engine, engine_at
from app.scaler.hosts.backend import BackendError

VERSION = {"ApiVersion": "1.55", "Version": "30", "Arch": "amd64", "Components": [{"Name": ""}]}
INFO = {"Name": "box", "ID": "1", "NCPU": 1, "MemTotal": 1, "DockerRootDir": "/"}


async def test_a_new_engine_is_asked_in_a_version_that_still_lists_volumes(tmp_path):
    async def reply(request):
        _, version, *path = request.path.split("/")
        if path == ["system", "df"]:
            return web.json_response({"Volumes": []} if version < "v1.53" else {"VolumeUsage": {}})
        versions.update([version] if path == ["info"] else [])
        return web.json_response(INFO if path == ["info"] else VERSION)

    versions, server = set(), web.ServerRunner(web.Server(reply))
    await server.setup()
    await web.UnixSite(server, tmp_path / "d.sock").start()
    engine = Engine(f"unix://{tmp_path}/d.sock", None)
    try:
        async with engine.request("GET", "system/df") as response:
            assert "Volumes" in await response.json()
        await engine.facts()
    finally:
        await engine.close()
        await server.cleanup()
    assert versions == {"v1.51"}


@pytest.mark.parametrize(
    ("has_joined", "advice"), [(True, "sudo systemctl restart user@"), (False, "sudo usermod -aG")]
)
async def test_a_socket_of_a_group_that_the_daemon_lacks_is_explained(
    tmp_path, monkeypatch, has_joined, advice
):
    async def denied(*_, **__):
        raise PermissionError(errno.EACCES, "Permission denied")

    (socket := tmp_path / "d.sock").touch()
    gid = socket.stat().st_gid
    monkeypatch.setattr("asyncio.SelectorEventLoop.create_unix_connection", denied)
    monkeypatch.setattr(grp, "getgrgid", lambda _: grp.struct_group(("docker", "", gid, [])))
    monkeypatch.setattr(os, "getgroups", list)
    monkeypatch.setattr(os, "getegid", lambda: gid + 1)
    monkeypatch.setattr(os, "getgrouplist", lambda *_: [gid] * has_joined)
    with pytest.raises(BackendError, match=f"Permission denied.*group docker.*{advice}"):
        await engine_at(f"unix://{socket}")
