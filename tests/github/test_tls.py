"""A server with a private CA, behind a proxy. Python reads the CA variables as a process starts."""

import asyncio
import base64
import ssl
import sys
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from app.clock import Clock
from app.github.budget import Budget
from app.github.errors import Unavailable
from app.github.transport import Call, Transport

CLIENT = """
import asyncio, sys
from app.clock import Clock
from app.github.budget import Budget
from app.github.transport import Call, Transport

async def main():
    transport = Transport(Clock())
    print((await transport.send(sys.argv[1], Call("GET", "/app"), {}, Budget(Clock()))).status)
    await transport.close()

asyncio.run(main())
"""


def write_certificate(path):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name, day = x509.Name.from_rfc4514_string("CN=private"), timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(
            x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False
        )
        .sign(key, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    path.write_bytes(certificate.public_bytes(pem) + private)


@pytest.fixture
async def server(tmp_path):
    async def answer(request):
        return web.json_response({})

    write_certificate(tmp_path / "ca.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "ca.pem")
    server = RawTestServer(answer, host="127.0.0.1")
    await server.start_server(ssl=context)
    yield server
    await server.close()


async def pipe(reader, writer):
    while data := await reader.read(2**16):
        writer.write(data)
    writer.close()


async def test_an_unknown_ca_is_refused(server, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    transport = Transport(Clock())
    with pytest.raises(Unavailable, match="certificate verify failed"):
        await transport.send(str(server.make_url("")), Call("GET", "/app"), {}, Budget(Clock()))
    await transport.close()


async def test_the_ca_and_proxy_variables_are_honoured(server, tmp_path, pytestconfig):
    asked = []

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        address = f"http://me:secret@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        client = await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", CLIENT, str(server.make_url(""))),
            env={"HTTPS_PROXY": address, "SSL_CERT_FILE": str(tmp_path / "ca.pem")},
            cwd=pytestconfig.rootpath,
            stdout=asyncio.subprocess.PIPE,
        )
        assert (await client.communicate())[0] == b"200\n"
    assert asked[0].startswith(b"CONNECT 127.0.0.1:") and base64.b64encode(b"me:secret") in asked[0]
