"""An address at which something other than an engine answers is a host that is down."""

import contextlib
import ssl
import subprocess

import pytest
import yaml
from aiohttp import web

from app.scaler.hosts.backend import BackendError
from tests.backends.engines import Rig
from tests.engines.network import make_certificate, server_tls

REPLIES = [
    (200, "text/plain", "OK"),
    (200, "application/json", "{}"),
    (200, "application/json", "[1]"),
    (200, "application/json", '{"kind": "Status", "ApiVersion": "1", "Components": [{"Name": 1}]}'),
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


@contextlib.asynccontextmanager
async def answered_with(status, content_type, text, kind, folder):
    async def reply(_):
        return web.Response(status=status, body=text, headers={"Content-Type": content_type})

    server = web.ServerRunner(web.Server(reply))
    await server.setup()
    await web.TCPSite(server, "127.0.0.1", 0, ssl_context=server_tls(folder)).start()
    host = host_at(f"https://127.0.0.1:{server.addresses[0][1]}", kind, folder)
    rig = Rig(folder.parent, backend=kind, ceiling=1, **host)
    async with rig.backend() as backend:
        yield rig, backend
    await server.cleanup()


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
async def test_any_reply_becomes_a_backend_error(tmp_path, kind):
    folder = make_certificate(tmp_path / "tls")
    for reply in REPLIES:
        async with answered_with(*reply, kind, folder) as (rig, backend):
            for call in (backend.report(), backend.instances(), backend.start(rig.spec("a"))):
                with pytest.raises(BackendError) as refusal:
                    await call
                assert "in time" not in str(refusal.value)


@pytest.mark.parametrize("kind", ["docker", "kubernetes"])
async def test_certificates_that_the_engines_own_client_takes_are_taken_on_any_python(
    tmp_path, kind, monkeypatch
):
    def as_on_python_3_13(*arguments, make=ssl.create_default_context, **options):
        context = make(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_on_python_3_13)
    folder = make_certificate(tmp_path / "tls")
    sign = (  # by an authority that states no key usage
        "openssl req -x509 -CA ca.pem -CAkey key.pem -key key.pem -subj /CN=engine"
        " -addext subjectAltName=IP:127.0.0.1 -out cert.pem"
    )
    subprocess.run(sign.split(), cwd=folder, check=True)
    async with answered_with(403, "text/plain", "Heard you", kind, folder) as (_, backend):
        with pytest.raises(BackendError, match="Heard you"):
            await backend.report()
