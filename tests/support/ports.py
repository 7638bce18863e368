"""Ports for servers that cannot be told to pick their own."""

import socket
from contextlib import suppress

# The kernel gives ports from 32768 up to any connection, at any moment, so those are never safe.
_CANDIDATES = iter(range(20_000, 32_768))
_claims = []


def reserved_port():
    """Return a loopback port that no other test gets for as long as this process lives.

    Test processes claim a TCP port from each other by holding the UDP port of the same number.
    """
    for port in _CANDIDATES:
        claim = socket.socket(type=socket.SOCK_DGRAM)
        with suppress(OSError):
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            _claims.append(claim)
            return port
        claim.close()
    raise AssertionError("no port is free")
