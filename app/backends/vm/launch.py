"""Writes the supervisor's plan for a guest, with the calls of guest.sh that start its runner."""

import math
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, cast

from yarl import URL

from app.backends.base import GUARD, BackendContext, guarded
from app.backends.container.launch import CA_FILE, launch_files
from app.backends.downloads import TICKET, TICKET_VARIABLE, DownloadCache
from app.backends.vm.driver import SCRIPTS, BootPlan, Hardware
from app.model.instance import LaunchSpec
from app.model.spec import Build
from app.network import Network, job_environment
from app.settings.hosts import VmHost


class PackedRunner(NamedTuple):
    path: Path
    is_untried: bool  # The guest checks that this version starts before it runs the listener.


def _variable(name: str) -> str:
    """Return a mark that `_word` turns into a variable of guest.sh. No setting can hold a NUL."""
    return f"\0{name}\0"


_BASE, _GATEWAY = _variable("base"), _variable("gateway")


def _word(text: str) -> str:
    parts = enumerate(text.split("\0"))
    return "".join(f'"${{{part}}}"' if nth % 2 else shlex.quote(part) for nth, part in parts)


def hardware_for(build: Build, host: VmHost) -> Hardware:
    own = host.build
    cpus = min(math.ceil(build.cpus or own.cpus or 1), os.cpu_count() or 1)
    return Hardware(cpus, build.memory or own.memory or 0, build.disk or own.disk or 0)


def empty_plan(boot: BootPlan, hardware: Hardware) -> dict[str, Any]:
    """Return the plan of a guest that boots, answers, and ends."""
    return {
        **asdict(boot),
        **hardware._asdict(),
        "greeting": f"{SCRIPTS['guest.sh']}\nhello\n",
        "relays": {},
        "launch": "say exit 0\n",
    }


def runner_plan(
    context: BackendContext,
    spec: LaunchSpec,
    boot: BootPlan,
    package: PackedRunner,
    cache: DownloadCache | None,
    guest: Path,
) -> dict[str, Any]:
    network = context.config.network
    relays: dict[str, object] = {}
    files = {f"guard/{name}": text for name, text in launch_files(context, spec).items()}
    of_network = job_environment(network, f"{_BASE}/guard/{CA_FILE}", in_container=True)
    if proxy := _relayed_proxy(network):
        relays["proxy"] = proxy.host, proxy.port
        through = _through_relay(network.proxy or "")
        of_network = {k: through if v == network.proxy else v for k, v in of_network.items()}
    env = dict(of_network)
    if cache:
        # A socket's address holds only about 100 bytes, so the path is a relative one.
        relays["cache"] = os.path.relpath(cache.socket, guest)
        ticket = cache.ticket(spec.name, Path("ADDRESS"))
        address = f'"{_GATEWAY}:{_variable("cache_port")}"'
        files[f"runner/_work/{TICKET}"] = ticket.replace('"ADDRESS"', address)
        env[TICKET_VARIABLE] = f"{_BASE}/runner/_work/{TICKET}"
    env |= {**spec.env, "ACTIONS_RUNNER_INPUT_JITCONFIG": spec.jit_config or ""}
    env = guarded(env, f"{_BASE}/guard", f"{_BASE}/refusal", started=f"{_BASE}/guard/{GUARD}")
    calls = _calls(boot, package, files, of_network, env)
    return empty_plan(boot, hardware_for(spec.build, cast("VmHost", context.config.host))) | {
        "relays": relays,
        "package": None if boot.package_device else str(package.path),
        # The shell reads a whole block before it runs it, so the package can follow the block.
        "launch": f"{{ {' && '.join(calls)}; finish $?; }}\n",
    }


def _calls(
    boot: BootPlan,
    package: PackedRunner,
    files: Mapping[str, str],
    of_network: Mapping[str, str],
    env: Mapping[str, str],
) -> Iterator[str]:
    yield "choose_user"
    if boot.package_device:
        yield f"mount_package {boot.package_device}"
    else:
        yield f"receive_package {package.path.stat().st_size}"
    for name, text in files.items():
        yield f"write_file {_word(f'{_BASE}/{name}')} {_word(text)}"
    if of_network:
        lines = "".join(f"{name}={value}\n" for name, value in of_network.items())
        yield f"share_network {_word(' '.join(of_network))} {_word(lines)}"
    # The user's shell reads these words again, once guest.sh has filled in its variables.
    exports = " ".join(_single_quoted(f"{name}={value}") for name, value in env.items())
    yield f"run_listener {_word(exports)} {'check' if package.is_untried else _word('')}"


def _single_quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def _relayed_proxy(network: Network) -> URL | None:
    """Return the proxy, which may be where a guest cannot go. A proxy behind TLS needs its name."""
    proxy = URL(network.proxy or "")
    return proxy if proxy.scheme == "http" else None


def _through_relay(proxy: str) -> str:
    login = re.match(r"http://(.*@)?", proxy)
    return f"{login[0] if login else 'http://'}{_GATEWAY}:{_variable('proxy_port')}"
