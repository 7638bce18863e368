"""Which processes a test may signal. A person's shell in its folder is not one of them."""

import os
import signal
from contextlib import suppress

import psutil


def started_for(folder, processes):
    """Return the `processes` that this program started, or that belong to a runner in `folder`.

    A runner outlives its daemon, and so may descend from nothing of ours. Its listener is known by
    the guard that its environment names, and the rest by the listener's session.
    """
    sessions = {_session(process) for process in processes if _is_guarded_from(folder, process)}
    sessions -= {None, os.getsid(0)}
    descendants = set(psutil.Process().children(recursive=True)) if processes else set()
    return [each for each in processes if each in descendants or _session(each) in sessions]


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def kill_group(leader):
    """Kill a child's process group, unless the child is gone and its pid is another's by now."""
    if leader.returncode is None or not psutil.pid_exists(leader.pid):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, signal.SIGKILL)


def _is_guarded_from(folder, process):
    with suppress(psutil.Error):
        return process.environ().get("ACTIONS_RUNNER_HOOK_JOB_STARTED", "").startswith(f"{folder}/")
    return False


def _session(process):
    with suppress(OSError):
        return os.getsid(process.pid)
    return None
