"""Runs the system's OpenSSH client so that it never prompts and forwards nothing."""

import asyncio
import os
import re
import shlex
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from app.backends.ssh import failures
from app.backends.ssh.protocol import MAX_LINE, SILENCE
from app.settings.hosts import BaseHost

# Options on the command line win over any config file.
_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=5",  # On a dead link this ends a client whose daemon was killed.
    "ServerAliveCountMax=5",
    "LogLevel=INFO",  # Failures are told apart by what the client prints.
    "ControlPath=none",  # A shared connection that has gone silent would outlive our client.
    "RemoteCommand=none",
    "RequestTTY=no",
    "PermitLocalCommand=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "Tunnel=no",
)
_USUAL_PLACES = "$HOME/.local/bin /opt/homebrew/bin /usr/local/bin /home/linuxbrew/.linuxbrew/bin"
_FIND = (
    f'for d in {_USUAL_PLACES}; do [ -x "$d/stablehand" ] && echo "$d/stablehand" && exit; done; '
    '"$SHELL" -lc "command -v stablehand" </dev/null'
)


@asynccontextmanager
async def ssh(host: BaseHost, command: str) -> AsyncIterator[asyncio.subprocess.Process]:
    options = [f"-o{option}" for option in _OPTIONS]
    options += ["-F", str(host.ssh_config_file)] if host.ssh_config_file else []
    try:
        process = await asyncio.create_subprocess_exec(
            *("ssh", *options, "--", str(host.ssh), command),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            limit=MAX_LINE,
            # A jump host's client gets none of the options, so it is left no way to prompt.
            start_new_session=True,
            env=os.environ | {"SSH_ASKPASS_REQUIRE": "never"},
        )
    except (OSError, ValueError) as error:
        raise failures.no_client(error) from None
    try:
        yield process
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        with suppress(TimeoutError):  # A ProxyCommand may have left a process that holds the pipes.
            async with asyncio.timeout(2):
                await process.communicate(b"")


async def find_stablehand(host: BaseHost) -> str | None:
    """Find Stablehand on a machine whose PATH lacks it. The result is only shown, and never run."""
    with suppress(TimeoutError, ValueError):
        async with ssh(host, f"sh -c {shlex.quote(_FIND)}") as process, asyncio.timeout(SILENCE):
            assert process.stdout
            async for line in process.stdout:
                if found := re.search(rb"(?<!\S)/[\w./+-]{0,200}/stablehand$", line):
                    return found[0].decode()
    return None
