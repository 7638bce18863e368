"""What a runner's container is given, whether Docker or Kubernetes starts it."""

import hashlib
import re

from app.backends.base import GUARD, BackendContext, contained
from app.model.instance import LaunchSpec
from app.scaler.hosts.backend import BackendError

OFFICIAL_IMAGE = "ghcr.io/actions/actions-runner"
RUNNER_ROOT = "/home/runner"
GUARD_DIR = "/opt/stablehand"
# Not run.sh, which exits 0 whatever became of the listener.
LISTENER = (f"{RUNNER_ROOT}/bin/Runner.Listener", "run")
STOP_GRACE = 15  # seconds; the runner takes 10 to end a step
CUT_SHORT = "Its launch was cut short."

INSTALL_LABEL = "stablehand.install"
HOST_LABEL = "stablehand.host"
RUNNER_LABEL = "stablehand.runner"


def environment(spec: LaunchSpec) -> dict[str, str]:
    if spec.jit_config is None:
        raise BackendError("persistent runners need a process host")
    return {
        **spec.env,
        "ACTIONS_RUNNER_INPUT_JITCONFIG": spec.jit_config,
        "ACTIONS_RUNNER_HOOK_JOB_STARTED": f"{GUARD_DIR}/{GUARD}",
        "ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE": "1",
        "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT": "",  # the official image turns its trace on
    }


def guard_scripts(context: BackendContext) -> dict[str, str]:
    """The guard and what it sources. A container takes no admission slot."""
    with contained("the guard cannot be read; install Stablehand again"):
        names = (GUARD, "common.sh", "event.sh")
        return {name: (context.hooks_dir / name).read_text("utf-8") for name in names}


def object_name(context: BackendContext, name: str) -> str:
    """A DNS label for `name` that no other host or installation would choose."""
    digest = hashlib.sha256(f"{context.install_id}/{context.host}/{name}".encode()).hexdigest()
    readable = re.sub("[^a-z0-9]+", "-", name.lower())[:52].strip("-")
    return f"{readable}-{digest[:10]}"
