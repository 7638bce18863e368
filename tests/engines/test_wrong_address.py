"""An address at which something other than an engine answers is a host that is down."""

import pytest
import yaml
from aiohttp import web

from app.backends.base import BackendError
from tests.backends.engines import Rig
from tests.engines.network import make_certificate, server_tls

REPLIES = [
    (200, "text/plain", "OK"),
    (200, "application/json", "{}"),
    (200, "application/json", "[1]"),
    (200, "application/json", "{"),
    (502, "application/json", "[]"),
    (404, "text/html", "<h1>Not here</h1>"),
]


def host_at(url, kind, folder):
    if kind == "docker":
        return {"url": url, "tls_dir": folder}
    cluster = {"server": url, "certificate-authority": str(folder / "ca.pem")}
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": cluster}],
    }
    (folder / "kubeconfig").write_text(yaml.safe_dump(config))
    return {"kubeconfig": folder / "kubeconfig"}


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
@pytest.mark.parametrize(("status", "content_type", "text"), REPLIES)
async def test_any_reply_becomes_a_backend_error(tmp_path, kind, status, content_type, text):
    async def reply(_):
        return web.Response(status=status, body=text, headers={"Content-Type": content_type})

    folder = make_certificate(tmp_path / "tls")
    server = web.ServerRunner(web.Server(reply))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0, ssl_context=server_tls(folder)).start()
    host = host_at(f"https://127.0.0.1:{server.addresses[0][1]}", kind, folder)
    rig = Rig(tmp_path, backend=kind, ceiling=1, **host)
    async with rig.backend() as backend:
        for call in (backend.report, backend.instances, lambda: backend.start(rig.spec("a"))):
            with pytest.raises(BackendError):
                await call()
    await server.cleanup()
