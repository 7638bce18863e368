"""Decides which URLs the download cache may fetch, and which URLs name the same file."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from yarl import URL

LONGEST_PATH = 1000  # Each path is stored, listed and sent over SSH.
_LOOPBACK = re.compile(r"(localhost|127\.\d+\.\d+\.\d+|\[::1\]):\d+")
# These are the parameters with which Azure, S3, Google Cloud and CloudFront sign a URL.
_SIGNATURE_PARAMETER = re.compile(
    r"sig|s[eprstv]|spr|srt|sip|sk[a-z]+|rsc[a-z]|jwt|x-amz-.+|x-goog-.+|response-.+"
    r"|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|timeout",  # Azure's SDK adds this one to a signed URL.
    re.IGNORECASE,
)


class Origin(NamedTuple):
    pattern: str  # Python and JavaScript both match this against the start of a URL.
    query_is_signature: bool = False


def _https(host: str, path: str = "/") -> str:
    return f"https://{_host_pattern(host)}{path}"


def _host_pattern(host: str) -> str:
    return re.escape(host).replace(r"\*", "[a-z0-9-]+")


_BUILT_IN = (
    # Artifacts are in the same storage, under another path.
    Origin(_https("productionresultssa*.blob.core.windows.net", "/actions-cache/"), True),
    Origin(_https("release-assets.githubusercontent.com"), True),
    Origin(_https("objects.githubusercontent.com"), True),
    Origin(_https("nodejs.org", "/(dist|download)/")),
    Origin(_https("downloads.python.org")),
    Origin(_https("dl.google.com", "/go/")),
    Origin(_https("storage.googleapis.com", "/golang/")),
    Origin(_https("cdn.azul.com")),
    Origin(_https("corretto.aws", "/downloads/resources/")),
    Origin(_https("download.oracle.com")),
    Origin(_https("download.visualstudio.microsoft.com")),
)


def origins_with(hosts: Iterable[str]) -> tuple[Origin, ...]:
    """Return the built-in origins, and those that `downloads.hosts` adds."""
    patterns = (
        f"https?://{_host_pattern(host)}/"
        if _LOOPBACK.fullmatch(host)
        else _https(host.removesuffix(":443"))
        for host in hosts
    )
    return (*_BUILT_IN, *map(Origin, patterns))


class RemoteFile(NamedTuple):
    """A file at its origin, whichever signature a job has for it. It holds no secret."""

    address: str  # This is the host and the path.
    query_digest: str


def file_at(url: URL, origins: Iterable[Origin]) -> RemoteFile | None:
    """Return the file that a URL names, or None if the cache may not fetch that URL."""
    origin = next((each for each in origins if re.match(each.pattern, str(url))), None)
    if origin is None or len(url.raw_path) > LONGEST_PATH or ".." in re.split(r"[/\\]", url.path):
        return None
    query = [] if origin.query_is_signature else url.query.items()
    rest = [(name, value) for name, value in query if not _SIGNATURE_PARAMETER.fullmatch(name)]
    digest = hashlib.sha256(repr(rest).encode()).hexdigest() if rest else ""
    return RemoteFile(f"{url.host_port_subcomponent}{url.raw_path}", digest)
