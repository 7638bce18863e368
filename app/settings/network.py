"""Defines `[network]`, and reads the proxy and the private CA from the files that it names."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated
from urllib.parse import unquote

from yarl import URL

from app.settings.fields import Section, SettingsError, WatchedPath, Words, matching, read_file

_CURL_PROXY_PORT = 1080
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")
_Exception = Annotated[
    str, matching(r"\*|(\*\.)?[\w.:\[\]-]+(/\d+)?", "write a domain, an address or a CIDR range")
]


class NetworkSettings(Section):
    proxy_file: WatchedPath | None = None
    """A file that holds the proxy's URL, with any password. By default the environment's proxy."""
    no_proxy: Words[_Exception] | None = None
    """Domains, addresses and CIDR ranges that are reached directly. By default `no_proxy`."""
    ca_file: WatchedPath | None = None
    """A file of certificates in PEM, which are trusted as well as the system's."""


@dataclass(frozen=True)
class Network:
    """Where a value is None, the environment decides."""

    proxy: str | None = field(default=None, repr=False)
    no_proxy: tuple[str, ...] | None = None
    ca: str | None = field(default=None, repr=False)  # This holds only certificates, in PEM.


def load_network(section: NetworkSettings) -> Network:
    return Network(
        proxy=_proxy_in(section.proxy_file) if section.proxy_file else None,
        no_proxy=section.no_proxy,
        ca=_certificates_in(section.ca_file) if section.ca_file else None,
    )


def parse_proxy(text: str) -> URL:
    """Parse a proxy's address as curl does, but allow an unescaped password.

    No error repeats the text, because of that password.
    """
    scheme, rest = re.fullmatch(r"(?s)(?:([A-Za-z0-9]+)://)?(.*)", text.strip()).groups()  # type: ignore[union-attr]
    login, _, address = rest.rpartition("@")
    user, _, password = map(unquote, login.partition(":"))
    try:
        url = URL(f"{scheme or 'http'}://{address}").origin()
        if url.scheme not in ("http", "https") or re.search(r"\s", address):
            raise ValueError
        if not scheme and not url.explicit_port:
            url = url.with_port(_CURL_PROXY_PORT)
        return url.with_user(user).with_password(password) if user else url
    except ValueError:
        raise ValueError(
            "the proxy's address is not valid; write it like http://USER:PASSWORD@HOST:PORT"
        ) from None


def _proxy_in(path: Path) -> str:
    try:
        return str(parse_proxy(read_file("network.proxy_file", path)))
    except ValueError as error:
        raise SettingsError(f"network.proxy_file: in {path}, {error}") from None


def _certificates_in(path: Path) -> str:
    """Return only the file's certificates. Jobs get them, so a private key must be left out."""
    pem = "".join(
        f"{found}\n" for found in _CERTIFICATE.findall(read_file("network.ca_file", path))
    )
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError):
        raise SettingsError(
            f"network.ca_file: {path} does not hold certificates in PEM, "
            "which begin with -----BEGIN CERTIFICATE-----"
        ) from None
    return pem
