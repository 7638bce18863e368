"""Prepares the new network and mount namespaces that QEMU will run in, and then becomes QEMU.

QEMU's own network lets a guest reach the loopback of QEMU's namespace. In this one, nothing listens
there but the relays, whose sockets go to the supervisor.

The arguments are a descriptor, the unreachable networks with commas between them, and the command.
"""

import os
import socket
import subprocess
import sys
from pathlib import Path

RELAYS = 2
DNS = "10.0.3.3"  # slirp4netns answers here.


def replace_resolver() -> None:
    """The machine's own resolver may be on its loopback, which cannot be reached from here.

    All of /etc is covered, because a mount on resolv.conf alone is lost when that file is renewed.
    """
    original, ours = Path("original").absolute(), Path("etc")
    original.mkdir()
    ours.mkdir()
    for name in set(os.listdir("/etc")) - {"resolv.conf"}:  # noqa: PTH208
        (ours / name).symlink_to(original / name)
    (ours / "resolv.conf").write_text(f"nameserver {DNS}\n")
    for source, target in (("/etc", original), (ours, "/etc")):
        subprocess.run(["mount", "--no-mtab", "--rbind", source, target], check=True)


if __name__ == "__main__":
    descriptor, networks, *command = sys.argv[1:]
    routes = "".join(f"route add unreachable {network}\n" for network in networks.split(","))
    subprocess.run(["ip", "-batch", "-"], input=f"link set lo up\n{routes}", text=True, check=True)
    replace_resolver()
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(RELAYS)]
    # QEMU inherits this socket, whose closing ends slirp4netns.
    supervisor = socket.socket(fileno=int(descriptor))
    socket.send_fds(supervisor, [b"."], [listener.fileno() for listener in listeners])
    os.execvp(command[0], command)
