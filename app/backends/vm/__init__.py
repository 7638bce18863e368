"""Runs each job in a virtual machine of its own, on Tart or QEMU.

A guest has a folder, and a supervisor process that outlives the daemon. The supervisor runs the
hypervisor, and talks to a shell inside the guest. The daemon only reads the files that it writes.
"""

from app.backends.vm.backend import VmBackend

__all__ = ["VmBackend"]
