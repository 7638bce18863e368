"""Registers a folder with a token or removes its registration, on behalf of `config.sh`."""

from __future__ import annotations

import http.client
import json
import os
import socket
from urllib.parse import urlsplit

from .folder import FatalError, forget_config, read_settings, write
from .system import ARCHITECTURE, SYSTEM

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .wire import Message


def register(root: str, options: dict[str, str]) -> None:
    if os.path.exists(f"{root}/.runner") or os.path.exists(f"{root}/.runner_migrated"):
        raise FatalError("Cannot configure the runner because it is already configured.")
    asked = {
        "token": _required(options, "token"),
        "name": options.get("name", socket.gethostname()),
        "labels": _labels(options),
        "group": options.get("runnergroup", "Default"),
        "work": options.get("work", "_work"),
        **{flag: options.get(flag) == "true" for flag in ("ephemeral", "replace", "disableupdate")},
    }
    for name, content in _post(_required(options, "url"), "register", asked).items():
        write(f"{root}/{name}", "\ufeff" + json.dumps(content, indent=2))
    print("√ Runner successfully added\n√ Settings Saved.")


def remove(root: str, options: dict[str, str]) -> None:
    if options.get("local") != "true" and os.path.exists(f"{root}/.runner"):
        if os.path.exists(f"{root}/.service"):
            raise FatalError("Uninstall service first")
        settings = read_settings(root)
        asked = {"token": _required(options, "token"), "id": int(settings["agentid"])}
        _post(settings["githuburl"], "remove", asked)
        print("√ Runner removed successfully")
    forget_config(root)


def _required(options: dict[str, str], name: str) -> str:
    if name not in options:
        raise FatalError(f"Invalid configuration provided for {name}.")
    return options[name]


def _labels(options: dict[str, str]) -> list[str]:
    labels = [label for label in options.get("labels", "").split(",") if label]
    if options.get("no-default-labels") != "true":
        labels = ["self-hosted", SYSTEM, ARCHITECTURE, *labels]
    if not labels:
        raise FatalError("--no-default-labels without specifying --labels is not supported")
    distinct: dict[str, str] = {}
    for label in labels:
        distinct.setdefault(label.lower(), label)
    return list(distinct.values())


def _post(url: str, action: str, asked: Message) -> Message:
    parts = urlsplit(url)
    if parts.hostname not in {"127.0.0.1", "localhost"}:
        raise FatalError(f"The stand-in runner works with the simulator alone, not with {url}")
    connection = http.client.HTTPConnection(parts.netloc, timeout=30)
    try:
        connection.request("POST", f"{parts.path.rstrip('/')}/_runners/{action}", json.dumps(asked))
        reply = connection.getresponse()
    except OSError as error:
        raise FatalError(str(error)) from None
    if reply.status != 200:
        raise FatalError(reply.read().decode())
    return dict(json.load(reply))
