"""Prepares the new network and mount namespaces that QEMU will run in, and then becomes QEMU.

QEMU's own network lets a guest reach the loopback of QEMU's namespace. In this one, nothing listens
there but the relays, whose sockets go to the supervisor.

The arguments are a descriptor, the unreachable networks with commas between them, and the command.
"""

import os
import socket
import subprocess
import sys

RELAYS = 2
DNS = "10.0.3.3"  # slirp4netns answers here.

if __name__ == "__main__":
    descriptor, networks, *command = sys.argv[1:]
    # The machine's own resolver may be on its loopback, which cannot be reached from here.
    with open("resolv.conf", "w") as file:  # noqa: PTH123
        file.write(f"nameserver {DNS}\n")
    subprocess.run(["mount", "--bind", "resolv.conf", "/etc/resolv.conf"], check=True)
    routes = "".join(f"route add unreachable {network}\n" for network in networks.split(","))
    subprocess.run(["ip", "-batch", "-"], input=f"link set lo up\n{routes}", text=True, check=True)
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(RELAYS)]
    with socket.socket(fileno=int(descriptor)) as supervisor:
        socket.send_fds(supervisor, [b"."], [listener.fileno() for listener in listeners])
    os.execvp(command[0], command)
