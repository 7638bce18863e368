"""Builds the environment and the files of a runner's container, for Docker and Kubernetes."""

import hashlib
import re
from collections.abc import Collection

import hooks
from app.backends.base import GUARD, BackendContext, guarded
from app.model.instance import LaunchSpec
from app.network import ca_bundle, job_environment
from app.scaler.hosts.backend import BackendError

OFFICIAL_IMAGE = "ghcr.io/actions/actions-runner"
RUNNER_ROOT = "/home/runner"
GUARD_DIR = "/opt/stablehand"
# The listener is run directly, because run.sh exits with 0 however the listener ended.
LISTENER = (f"{RUNNER_ROOT}/bin/Runner.Listener", "run")
STOP_GRACE = 15  # The runner takes 10 seconds to end a step.
# The runner itself uses about this many CPU seconds until it listens, and between taking a job and
# the job's first step.
LISTENER_CPU, WORKER_CPU = 0.5, 1.0
CUT_SHORT = "The runner's launch was cut short."

INSTALL_LABEL = "stablehand.install"
HOST_LABEL = "stablehand.host"
RUNNER_LABEL = "stablehand.runner"

HOOK = "ACTIONS_RUNNER_HOOK_JOB_STARTED"
CA_FILE = "ca.pem"


def environment(
    context: BackendContext, spec: LaunchSpec, hook: str, refusal: str, unless: Collection[str] = ()
) -> dict[str, str]:
    """Return the variables of a runner's container.

    `hook` is the job-started hook that the image or the template sets. The proxy and CA variables
    that `unless` names are left out.
    """
    if spec.jit_config is None:
        raise BackendError("persistent runners need a process host")
    env = {
        **{name: text for name, text in _network_variables(context).items() if name not in unless},
        HOOK: hook,
        **spec.env,
        "ACTIONS_RUNNER_INPUT_JITCONFIG": spec.jit_config,
        "ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT": "",  # The official image turns this trace on.
    }
    return guarded(env, GUARD_DIR, refusal, started=f"{GUARD_DIR}/{GUARD}")


def dind_environment(context: BackendContext, spec: LaunchSpec) -> dict[str, str]:
    """Return the variables that give a runner's Docker daemon the same proxy and CA as its job."""
    proxies = {name: value for name, value in spec.env.items() if name.lower().endswith("_proxy")}
    return _network_variables(context) | proxies


def launch_files(context: BackendContext, spec: LaunchSpec) -> dict[str, str]:
    """Return the text of each file for `GUARD_DIR`, by the file's name."""
    return {**spec.files, **hooks.SCRIPTS, **ca_files(context)}


def ca_files(context: BackendContext) -> dict[str, str]:
    bundle = ca_bundle(context.config.network)
    return {CA_FILE: bundle} if bundle else {}


def _network_variables(context: BackendContext) -> dict[str, str]:
    return job_environment(context.config.network, f"{GUARD_DIR}/{CA_FILE}", in_container=True)


def object_name(context: BackendContext, name: str, host: str | None = None) -> str:
    """Return a DNS label for `name` that no other host or installation would choose."""
    owner = f"{context.install_id}/{host or context.host}"
    digest = hashlib.sha256(f"{owner}/{name}".encode()).hexdigest()
    readable = re.sub("[^a-z0-9]+", "-", name.lower())[:52].strip("-")
    return f"{readable}-{digest[:10]}"
