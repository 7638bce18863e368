"""Decides which proxy and which CAs the daemon and its jobs use to reach the outside.

No client made here reads ~/.netrc, and none of their errors holds the proxy's password.
"""

import errno
import ipaddress
import os
import platform
import ssl
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from multidict import CIMultiDict
from yarl import URL

from app.settings.inherited import CA_BUNDLE_VARIABLES
from app.settings.network import Network, load_network, parse_proxy

__all__ = [
    "Network",
    "applied_to_this_process",
    "ca_bundle",
    "client",
    "failure_reason",
    "job_environment",
    "load_network",
    "proxy_for",
]

_OWN_MACHINE = ("localhost", "127.0.0.1")


class InvalidProxy(aiohttp.ClientError):
    pass


def client(network: Callable[[], Network], **options: Any) -> aiohttp.ClientSession:
    """Return a session that follows `network()` as it changes, and routes each redirect anew."""
    route = lru_cache(maxsize=64)(proxy_for)

    class ProxiedRequest(aiohttp.ClientRequest):
        def __init__(self, method: str, url: URL, **given: Any) -> None:
            proxy, login = route(network(), url.origin())
            carrier = "proxy_headers" if url.scheme == "https" else "headers"
            given[carrier] = CIMultiDict({**(given.get(carrier) or {}), **login})
            given.update(proxy=proxy, ssl=_trust(network().ca))
            super().__init__(method, url, **given)

    return aiohttp.ClientSession(
        request_class=ProxiedRequest, cookie_jar=aiohttp.DummyCookieJar(), **options
    )


def proxy_for(network: Network, origin: URL) -> tuple[URL | None, dict[str, str]]:
    """Return the proxy and its login separately, because aiohttp's errors quote the proxy's URL."""
    text = network.proxy or getproxies().get(origin.scheme)
    if not text or any(_covers(entry, origin) for entry in _exceptions(network)):
        return None, {}
    if not network.proxy and network.no_proxy is None and proxy_bypass(origin.host or ""):
        return None, {}  # macOS keeps its own list of exceptions.
    try:
        proxy = parse_proxy(text)
    except ValueError as error:
        raise InvalidProxy(str(error)) from None
    if not proxy.user:
        return proxy, {}
    login = aiohttp.encode_basic_auth(proxy.user, proxy.password or "")
    return proxy.origin(), {"Proxy-Authorization": login}


def failure_reason(error: Exception) -> str:
    """Say why a request failed, without its URL, which may be signed or secret."""
    match error:
        case aiohttp.ClientResponseError(status=407) | aiohttp.ClientHttpProxyError(status=401):
            return "the proxy wants a user and password, or did not accept ours"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered {error.status} {error.message}"
        case aiohttp.ClientResponseError():
            return f"the answer was {error.status} {error.message}"
        case aiohttp.ClientConnectorCertificateError():
            why = getattr(error.certificate_error, "verify_message", error.certificate_error)
            return f"certificate verify failed ({why}); name a private CA in `network.ca_file`"
        case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
            who = "the proxy " if isinstance(error, aiohttp.ClientProxyConnectionError) else ""
            return f"{who}{error.host}:{error.port} refused the connection"
        case aiohttp.InvalidURL() | aiohttp.NonHttpUrlClientError():
            return "the address is not valid"
        case TimeoutError():
            return "it timed out"
    return with_likely_cause(str(error), error)


def with_likely_cause(reason: str, error: BaseException | None) -> str:
    has_no_route = isinstance(error, OSError) and error.errno == errno.EHOSTUNREACH
    advice = local_network_advice() if has_no_route else ""
    return f"{reason}. {advice}" if advice else reason


def local_network_advice() -> str:
    """Return advice on "No route to host" for macOS 15 and later, or else an empty string."""
    if int(platform.mac_ver()[0].partition(".")[0] or 0) < 15:
        return ""
    return (
        "If that works in a terminal, macOS is denying the service its Local Network permission: "
        "allow Python in System Settings, Privacy & Security, Local Network, or run Stablehand as "
        "a LaunchDaemon, with `stablehand service install --system`"
    )


def job_environment(
    network: Network, ca_path: str | Path, *, in_container: bool = False
) -> dict[str, str]:
    """Return the variables for a job or its Docker daemon, which finds `ca_bundle` at `ca_path`.

    A proxy from the daemon's environment is left out if it has a password, which nobody chose to
    give to jobs. It is also left out if it is on our loopback and the job is in a container.
    """
    if network.proxy:
        proxies = dict.fromkeys(("http", "https"), network.proxy)
    else:
        proxies = _shareable(_from_environment(), in_container)
    # Service containers are on localhost, which no proxy can reach.
    direct = [*_exceptions(network), *(_OWN_MACHINE if network.proxy or in_container else ())]
    return _proxy_variables(proxies, direct) | _ca_variables(network, ca_path)


@lru_cache(maxsize=2)
def ca_bundle(network: Network) -> str | None:
    """Join the system's and the private certificates, for programs that take only one file."""
    if not network.ca:
        return None
    system = Path(ssl.get_default_verify_paths().cafile or certifi.where())
    return f"{system.read_text('utf-8', errors='replace')}\n{network.ca}"


@contextmanager
def applied_to_this_process(network: Network) -> Iterator[None]:
    """Apply the proxy and the CA to a child process whose library makes its own connections.

    The library must be imported inside the block.
    """
    # urllib3 copies this flag as it is imported. `_trust` says why strict checks are off.
    ssl.VERIFY_X509_STRICT = ssl.VERIFY_DEFAULT  # type: ignore[misc]
    if sys.platform == "darwin":
        import truststore

        truststore.inject_into_ssl()
    proxies = dict.fromkeys(("http", "https"), network.proxy) if network.proxy else {}
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".pem") as bundle:
        print(ca_bundle(network) or "", file=bundle, flush=True)
        # Otherwise requests would use its own list of CAs.
        if system := ssl.get_default_verify_paths().cafile:
            os.environ.setdefault("REQUESTS_CA_BUNDLE", system)
        os.environ.update(
            _proxy_variables(proxies or _from_environment(), _exceptions(network)),
            **_ca_variables(network, bundle.name),
            NETRC=os.devnull,
        )
        yield


@lru_cache(maxsize=2)
def _trust(ca: str | None) -> ssl.SSLContext:
    """Return a TLS context that trusts the system's CAs and `ca`.

    `create_default_context` is avoided. Since Python 3.13 it refuses many companies' CAs for
    lacking a field that browsers, curl and the runner do not ask for.
    """
    if sys.platform == "darwin":
        from truststore import SSLContext  # This context asks the keychain.
    else:
        from ssl import SSLContext
    context = SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_default_certs()
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # An intermediate CA is enough.
    if ca:
        context.load_verify_locations(cadata=ca)
    return context


def _exceptions(network: Network) -> Iterable[str]:
    if network.no_proxy is not None:
        return network.no_proxy
    return getproxies().get("no", "").replace(",", " ").split()


def _covers(entry: str, url: URL) -> bool:
    """Tell whether one entry of `no_proxy` names this URL's host."""
    with suppress(ValueError):
        addresses = ipaddress.ip_network(entry.strip("[]"), strict=False)
        return ipaddress.ip_address(url.host or "") in addresses
    domain = f".{entry.lower().lstrip('*.')}"
    return entry == "*" or any(
        f".{name}".endswith(domain) for name in (url.host, f"{url.host}:{url.port}")
    )


def _from_environment() -> dict[str, str]:
    """Return the environment's proxies with schemes, which the runner and Node require."""
    proxies = {}
    for scheme, text in getproxies().items():
        if scheme in ("http", "https"):
            try:
                proxies[scheme] = str(parse_proxy(text))
            except ValueError:  # Other programs may understand this proxy, which could be SOCKS.
                proxies[scheme] = text
    return proxies


def _shareable(proxies: Mapping[str, str], in_container: bool) -> dict[str, str]:
    unreachable = ("://localhost", "://127.", "://[::1]") if in_container else ()
    return {
        scheme: url
        for scheme, url in proxies.items()
        if not any(mark in url for mark in ("@", *unreachable))
    }


def _proxy_variables(proxies: Mapping[str, str], direct: Iterable[str]) -> dict[str, str]:
    """Return the variables in both letter cases, since programs differ in which they read."""
    if not proxies:
        return {}
    values = {
        **proxies,
        "no": ",".join(dict.fromkeys(entry.replace("*.", ".") for entry in direct)),
    }
    lower = {f"{name}_proxy": value for name, value in values.items()}
    return lower | {name.upper(): value for name, value in lower.items()}


def _ca_variables(network: Network, path: str | Path) -> dict[str, str]:
    names = (*CA_BUNDLE_VARIABLES, "NODE_EXTRA_CA_CERTS") if network.ca else ()
    return dict.fromkeys(names, str(path))
