"""`[downloads]` says what each host's download cache may serve."""

from typing import Annotated

from pydantic import AfterValidator

from app.settings.fields import Live, Section, Words, matching

_HostName = Annotated[
    str,
    matching(
        r"((\*\.)?[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(:\d{1,5})?",
        "write a host's name with no scheme and no path, such as files.example.com",
    ),
    AfterValidator(str.lower),
]


class DownloadSettings(Section):
    enabled: Live[bool] = True
    """Serve actions' downloads from the disk of each process, Docker and VM host."""
    hosts: Words[_HostName] = ()
    """More hosts whose files are cached. Each must use HTTPS, or be on loopback as `HOST:PORT`."""
