"""Starts `config.sh` and the listener in a runner's folder, with all that its jobs will need."""

import os
import secrets
from collections.abc import Callable, Mapping
from itertools import chain
from typing import cast

from app.backends.base import BackendContext
from app.backends.machine.cgroups import process_limit
from app.backends.process.download import LISTENER
from app.backends.process.downloads import RunnerDownloads
from app.backends.process.environment import CA_FILE, home_mode, link_targets, runner_environment
from app.backends.process.jobs import step_score
from app.backends.process.layout import GUARD_FILES, HOME, REFUSAL, install
from app.backends.process.record import LaunchRecord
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
    def __init__(
        self, context: BackendContext, downloads: RunnerDownloads, ended: Callable[[], None]
    ) -> None:
        self._context = context
        self._downloads = downloads
        self._ended = ended

    async def register(
        self, runner: ManagedRunner, spec: LaunchSpec, registration: Registration
    ) -> None:
        command = [str(runner.record.folder / "config.sh"), "--unattended", "--replace"]
        command += ["--url", registration.url, "--name", spec.name]
        command += ["--no-default-labels", "--labels", ",".join(registration.labels)]
        command += ["--runnergroup", registration.group] if registration.group else []
        command += ["--disableupdate"] if runner.record.pinned_package else []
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
        self._place_files(record, spec)
        assert record.temporary
        steps, of_downloads = self._downloads.prepare(runner)
        steps.append(("make_tmpdir", record.temporary / TMPDIR))
        if home_mode(host) == "account":
            steps.append(("link_home", folder / HOME, runner.user.home))
        else:
            links = link_targets(host, runner.user).items()
            steps.append(("make_home", folder / HOME, *chain.from_iterable(links)))
        variables = runner_environment(record, host, config.network, spec.env)
        env = exports(of_downloads | variables | step_score(spec.size) | dict(inputs))
        # The kernel limits processes by user, so the sampler limits the jobs of a shared user
        # instead.
        processes = process_limit(host.max_processes) if record.owns_user else 0
        update_wait = UPDATE_WAIT if record.persistent else 0
        limits = runner.mark, OPEN_FILES_AT_START, processes, update_wait
        runner.launch(script(*steps, ("supervise", folder, *limits, env, *command)), self._ended)
        if runner.cgroup:
            runner.cgroup.limit(host.max_processes, spec.size)

    def _place_files(self, record: LaunchRecord, spec: LaunchSpec) -> None:
        record.guard_name = record.guard_name or secrets.token_hex(12)
        folder, bundle = record.guard_folder, ca_bundle(self._context.config.network)
        texts = {**spec.files, **({CA_FILE: bundle} if bundle else {})}
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        folder.parent.chmod(0o700 if JobUser(record.uid).is_daemon else 0o711)
        install({name: os.fsencode(text) for name, text in texts.items()}, folder / GUARD_FILES)
        (folder / REFUSAL).unlink(missing_ok=True)
        (folder / REFUSAL).touch(exist_ok=False)
        (folder / REFUSAL).chmod(0o622)
