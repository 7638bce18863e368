"""Chooses what jobs and an installed service inherit from the shell that started Stablehand."""

import os
import resource
import sys
from collections.abc import Mapping
from contextlib import suppress

PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
# Each of these variables replaces the system's certificates for one of OpenSSL, Python's requests,
# curl, git, AWS and Cargo.
CA_BUNDLE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"),
    *("GIT_SSL_CAINFO", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO"),
)
_CA_PATHS = (*CA_BUNDLE_VARIABLES, "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS")
# These are listed by name, because people send other things through ssh as LC_ANYTHING.
_LOCALE = (
    *("LANG", "LANGUAGE", "LC_ALL", "LC_COLLATE", "LC_CTYPE"),
    *("LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
)
PASSED_VARIABLES = ("PATH", "TZ", *_LOCALE, *_CA_PATHS, *PROXY_VARIABLES, "no_proxy", "NO_PROXY")

# Jobs get this original soft limit, because a program that uses select() fails above 1024.
OPEN_FILES_AT_START = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
# macOS calls its hard limit unlimited, and refuses a soft one above OPEN_MAX.
_ENOUGH_OPEN_FILES = 10_240 if sys.platform == "darwin" else 2**20


def passed_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to pass on, without empty ones or a proxy that has a password."""
    withheld = withheld_proxies(environ)
    return {
        name: from_anywhere(text) if name in _CA_PATHS else text
        for name in PASSED_VARIABLES
        if (text := environ.get(name, "").strip()) and name not in withheld
    }


def withheld_proxies(environ: Mapping[str, str]) -> list[str]:
    """Return the names of the variables that give a proxy with a password."""
    return [name for name in PROXY_VARIABLES if "@" in environ.get(name, "")]


def raise_open_files_limit() -> None:
    """Raise the soft limit, since launchd allows only 256 and every runner needs some files."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _ENOUGH_OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _ENOUGH_OPEN_FILES)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def from_anywhere(paths: str) -> str:
    """Make each path absolute, since jobs and services run elsewhere and do not expand `~`."""
    whole = (os.path.abspath(os.path.expanduser(path)) for path in paths.split(":") if path)  # noqa: PTH100, PTH111
    return ":".join(whole)
