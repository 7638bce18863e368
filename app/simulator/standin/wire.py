"""Sends JSON lines over a socket, and waits for lines and signals together."""

from __future__ import annotations

import json
import os
import select
import signal
import socket

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    Message = dict[str, Any]


class Wire:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self._unread = b""

    def fileno(self) -> int:
        return self.connection.fileno()

    def send(self, message: Message) -> None:
        try:
            self.connection.sendall(json.dumps(message).encode() + b"\n")
        except ConnectionError:
            pass  # The next read reports the closed connection.

    def receive(self) -> list[Message]:
        """Return the complete messages of one read, or a `closed` message if the peer is gone."""
        try:
            data = self.connection.recv(65536)
        except ConnectionError:
            data = b""
        if not data:
            return [{"type": "closed"}]
        *lines, self._unread = (self._unread + data).split(b"\n")
        return [json.loads(line) for line in lines]


class Signals:
    """Notes INT and TERM, and ends a wait when either comes or a child exits."""

    def __init__(self) -> None:
        self.stopping = False
        self._alarm, bell = os.pipe()
        os.set_blocking(bell, False)
        signal.set_wakeup_fd(bell)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGCHLD):
            signal.signal(number, self._note)

    def _note(self, number: int, _frame: object) -> None:
        self.stopping |= number != signal.SIGCHLD

    def wait(self, sources: list[Wire | int], timeout: float | None = None) -> list[Wire | int]:
        ready = select.select([self._alarm, *sources], [], [], timeout)[0]
        if self._alarm in ready:
            os.read(self._alarm, 512)
        return ready
