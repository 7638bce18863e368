"""The daemon as people should run it: not as root, with a group of job users and real sudo."""

import asyncio
import shutil
import subprocess
from contextlib import asynccontextmanager

from app.backends.process import sudo_rule
from app.settings import ProcessHost
from tests.backends.processes import sudoers
from tests.support.job_users import (
    account,
    job_group,
    open_folder,
)
from tests.support.needs import program
from tests.support.stable import COMMAND, Stable

# The checkout and its Python may lie where only root can read. sudo drops this capability.
_MAY_READ = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")


class Unprivileged(Stable):
    def __init__(self, folder, sim, user, group):
        super().__init__(folder, sim, forked=False)
        self.user, self.group = user, group

    async def __aenter__(self):
        await super().__aenter__()
        for path in (self.folder, self.folder / "app.pem", self.folder / "secret"):
            shutil.chown(path, self.user)
            path.chmod(0o755 if path.is_dir() else 0o600)
        self.env["HOME"] = str(self.folder)
        self.configure(hosts={"local": {"trust_jobs": None, "run_as": self.group.run_as}})
        return self

    async def _spawn(self, arguments, stdout, stderr):
        switch = program("setpriv"), f"--reuid={self.user}", f"--regid={self.user}", "--init-groups"
        command = (*switch, *_MAY_READ, *COMMAND, "--config", self.config_path, *arguments)
        with stdout.open("a") as out, stderr.open("a") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            return await asyncio.create_subprocess_exec(*command, env=self.env, **streams)

    def leftovers(self):
        """A lease lasts until its user has been cleaned."""
        return [*super().leftovers(), *self.root.glob("users/[0-9]*")]


@asynccontextmanager
async def unprivileged(users, sim=None):
    with (
        open_folder() as folder,
        account("daemon", "-M") as daemon,
        job_group(users) as group,
        sudoers(sudo_rule(ProcessHost(run_as=group.run_as), daemon)),
    ):
        async with Unprivileged(folder, sim, daemon, group) as stable:
            yield stable
