"""Lists the machines whose runners have job hooks, and connects the daemon to each machine."""

from app.backends.ssh.backend import connection_to
from app.job_hooks.machine import MachineHooks
from app.scaler.hosts.backend import BackendError
from app.scaler.hosts.hosts import Hosts
from app.settings import Settings
from app.settings.hosts import THIS_MACHINE


def hooked_machines(settings: Settings) -> list[str]:
    """List the machines with job hooks, starting with the daemon's own machine.

    The daemon's machine is left out only if it has no admission folder and another machine has
    hooks.
    """
    hosts = settings.hosts.values()
    others = list(dict.fromkeys(host.ssh for host in hosts if host.ssh and host.runs_job_hooks))
    return others if others and not settings.admission_dir() else [THIS_MACHINE, *others]


class Machines:
    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts

    async def reach(self, machine: str) -> tuple[MachineHooks, float] | None:
        """Return a machine's hooks, and how many seconds its clock is ahead of ours.

        Return None while the machine is down. Its host reports that problem.
        """
        if machine == THIS_MACHINE:
            return MachineHooks(), 0
        for name, monitor in self._hosts.monitors.items():
            if monitor.host.ssh == machine and monitor.is_listing:
                try:
                    connection = await connection_to(self._hosts, name)
                    connection.require_our_edition()
                except BackendError:
                    return None
                return connection.stub(MachineHooks), connection.clock_ahead
        return None

    def runner_folders(self, machine: str) -> list[str]:
        """Return the folders of a machine's persistent and adopted runners."""
        monitors = [m for m in self._hosts.monitors.values() if m.host.machine == machine]
        ours = [one.folder for monitor in monitors for one in monitor.instances.values()]
        adopted = [one.folder for monitor in monitors for one in monitor.adoptions.runners]
        return [folder for folder in (*ours, *adopted) if folder]
