"""Plumbing for the engine tests: ports, a certificate, a relay that can be cut, and a proxy."""

import asyncio
import base64
import contextlib
import secrets
import ssl
import subprocess

from tests.support.needs import program


def make_certificate(folder, name="IP:127.0.0.1"):
    """Self-signed, so that it serves as the authority, the server's and the client's."""
    folder.mkdir(exist_ok=True)
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        f" -subj /CN=test -addext subjectAltName={name} -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "ca.pem").write_bytes((folder / "cert.pem").read_bytes())
    return folder


def server_tls(folder, verify=ssl.CERT_NONE):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    context.verify_mode = verify
    return context


class Relay:
    """Ends TLS, if given any, and passes the bytes on to what `connect` opens."""

    def __init__(self, tls, connect, address="127.0.0.1"):
        self._address = address
        self.up = True
        self.edit = lambda request: request
        self._tls = tls
        self._connect = connect
        self._open = set()

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, self._address, 0, ssl=self._tls)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"https://{self._address}:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()

    def cut(self):
        for writer in self._open:
            if not writer.is_closing():  # Python 3.11.2 cannot abort closed TLS
                writer.transport.abort()
        self._open.clear()

    async def _serve(self, reader, writer):
        if not self.up:
            writer.transport.abort()
            return
        far_reader, far_writer = await self._connect()
        self._open |= {writer, far_writer}
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.gather(
                _copy(reader, far_writer, lambda data: self.edit(data)),
                _copy(far_reader, writer, lambda data: data),
            )


@contextlib.contextmanager
def namespace_on_a_link():
    """Yields a new network namespace's path, and the one address that can be reached from it."""
    name, subnet = f"sh{secrets.token_hex(4)}", f"198.19.{secrets.randbelow(256)}"

    def ip(words):
        subprocess.run([program("ip"), *words.split()], check=True)

    ip(f"netns add {name}")
    try:
        ip(f"link add {name} up type veth peer name eth0 netns {name}")
        ip(f"address add {subnet}.1/30 dev {name}")
        for words in (f"address add {subnet}.2/30 dev eth0", "link set eth0 up", "link set lo up"):
            ip(f"-n {name} {words}")
        yield f"/run/netns/{name}", f"{subnet}.1"
    finally:
        ip(f"netns delete {name}")


@contextlib.asynccontextmanager
async def tunnelling_proxy(address, login, ports):
    """Yields its URL. It reaches only the names in `ports`, each on that loopback port."""

    async def serve(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        port = ports.get(head.split()[1].partition(":")[0])
        if not port or base64.b64encode(login.encode()).decode() not in head:
            writer.close()
            return
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(_copy(reader, far_writer, bytes), _copy(far_reader, writer, bytes))

    with contextlib.closing(await asyncio.start_server(serve, address, 0)) as server:
        yield f"http://{login}@{address}:{server.sockets[0].getsockname()[1]}"


@contextlib.asynccontextmanager
async def reachable_from(gateway, sim):
    """Lets stand-in runners on a bridge network reach the simulator, which is on loopback."""
    port = int(sim.broker.address.rpartition(":")[2])
    async with Relay(None, lambda: asyncio.open_connection("127.0.0.1", port), gateway) as relay:
        sim.broker.address = f"tcp://{gateway}:{relay.port}"
        yield


async def _copy(reader, writer, edit):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(edit(data))
            await writer.drain()
