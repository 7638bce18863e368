"""Starts `config.sh` and the listener in a runner's folder, with all that its jobs will need."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

from app.backends.base import BackendContext
from app.backends.process.download import LISTENER
from app.backends.process.environment import (
    CA_FILE,
    account_environment,
    own_home,
    runner_environment,
)
from app.backends.process.layout import GUARD_FILES, REFUSAL, install
from app.backends.process.runner import UPDATE_WAIT, ManagedRunner
from app.backends.process.temporary import TMPDIR
from app.backends.process.user import JobUser, exports, script
from app.model.instance import LaunchSpec, Registration
from app.network import ca_bundle
from app.scaler.hosts.backend import BackendError
from app.settings import ProcessHost
from app.settings.inherited import OPEN_FILES_AT_START

REGISTRATION_TIMEOUT = 120


class Launcher:
    def __init__(self, context: BackendContext, ended: Callable[[], None]) -> None:
        self._context = context
        self._ended = ended

    async def register(
        self, runner: ManagedRunner, spec: LaunchSpec, registration: Registration
    ) -> None:
        command = [str(runner.record.folder / "config.sh"), "--unattended", "--replace"]
        command += ["--url", registration.url, "--name", spec.name]
        command += ["--no-default-labels", "--labels", ",".join(registration.labels)]
        command += ["--runnergroup", registration.group] if registration.group else []
        self._launch(runner, spec, command, {"ACTIONS_RUNNER_INPUT_TOKEN": registration.token})
        if not await runner.ends_within(REGISTRATION_TIMEOUT):
            await runner.kill_all()
            raise BackendError(f"config.sh did not finish in {REGISTRATION_TIMEOUT} seconds")
        if runner.exit_code != 0:
            said = runner.transcript.crash or "; ".join(runner.transcript.tail.splitlines()[-3:])
            raise BackendError(f"config.sh failed: {said.replace(registration.token, '***')}")

    def listen(self, runner: ManagedRunner, spec: LaunchSpec) -> None:
        jit = {"ACTIONS_RUNNER_INPUT_JITCONFIG": spec.jit_config} if spec.jit_config else {}
        self._launch(runner, spec, [str(runner.record.folder / LISTENER), "run"], jit)

    def _launch(
        self, runner: ManagedRunner, spec: LaunchSpec, command: list[str], inputs: Mapping[str, str]
    ) -> None:
        record, config = runner.record, self._context.config
        host = cast("ProcessHost", config.host)
        folder = record.folder
        self._place_files(folder.parent, runner.user, spec)
        assert record.temporary
        steps: list[tuple[object, ...]] = [("make_tmpdir", record.temporary / TMPDIR)]
        if home := own_home(record, host, spec.env):
            account_home = account_environment(runner.user)["HOME"]
            steps.append(("make_home", home, account_home, *host.home_links))
        env = exports(runner_environment(record, host, config.network, spec.env) | dict(inputs))
        limits = runner.mark, OPEN_FILES_AT_START, UPDATE_WAIT if record.persistent else 0
        runner.launch(script(*steps, ("supervise", folder, *limits, env, *command)), self._ended)

    def _place_files(self, slot: Path, user: JobUser, spec: LaunchSpec) -> None:
        bundle, refusal = ca_bundle(self._context.config.network), slot / REFUSAL
        texts = {**spec.files, **({CA_FILE: bundle} if bundle else {})}
        install({name: os.fsencode(text) for name, text in texts.items()}, slot / GUARD_FILES)
        refusal.unlink(missing_ok=True)
        refusal.touch(exist_ok=False)
        refusal.chmod(0o600 if user.is_daemon else 0o622)
