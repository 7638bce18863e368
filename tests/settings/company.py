"""A company's network on loopback: a proxy that wants a password, and a CA of its own."""

import asyncio
import socket
import ssl
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from tests.support.needs import program
from tests.support.ports import reserved_port
from tests.support.waiting import eventually

PASSWORD = "hunter2"


class Tinyproxy:
    def __init__(self, folder):
        self.port = reserved_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"http://me:{PASSWORD}@{self.address}"
        self.log = folder / "tinyproxy.log"

    @property
    def requests(self):
        """The first line of each."""
        lines = self.log.read_text().splitlines()
        return [line.partition("): ")[2] for line in lines if "Request (file" in line]

    def listens(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True


@asynccontextmanager
async def tinyproxy(folder):
    proxy, config = Tinyproxy(folder), folder / "tinyproxy.conf"
    config.write_text(
        f"Listen 127.0.0.1\nPort {proxy.port}\nBasicAuth me {PASSWORD}\nMaxClients 100\n"
        f'Timeout 60\nLogLevel Connect\nLogFile "{proxy.log}"\n'
    )
    process = await asyncio.create_subprocess_exec(program("tinyproxy"), "-d", "-c", config)
    try:
        await eventually(proxy.listens)
        yield proxy
    finally:
        process.kill()
        await process.wait()


def private_ca(ca_file):
    """Writes the CA, and returns a context for a server on loopback that it vouches for.

    Like many a company's, it has no key usage or key identifiers, so strict checking refuses it.
    """
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    names = x509.SubjectAlternativeName(
        [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("localhost")]
    )
    ca_file.write_bytes(_certificate("CN=corp", ca_key, ca_key, x509.BasicConstraints(True, None)))
    chain = ca_file.with_name("server.pem")
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    chain.write_bytes(_certificate("CN=server", key, ca_key, names) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(chain)
    return context


def _certificate(subject, key, signer, extension):
    now, day = datetime.now(UTC), timedelta(days=1)
    issuer, name = map(x509.Name.from_rfc4514_string, ("CN=corp", subject))
    builder = x509.CertificateBuilder(issuer, name, key.public_key(), 1, now - day, now + day)
    return (
        builder.add_extension(extension, False)
        .sign(signer, hashes.SHA256())
        .public_bytes(Encoding.PEM)
    )
