"""A daemon on another machine runs `stablehand agent` here through SSH."""

import os
import stat

from app.cli.common import Failure


def agent() -> None:
    """Let a daemon on another machine use this one. The daemon runs this command through SSH."""
    mode = os.fstat(0).st_mode
    if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
        raise Failure(
            "only a daemon runs this command, through SSH. "
            "On the daemon's machine, try `stablehand hosts check USER@MACHINE`."
        )

    import asyncio
    import logging

    from app.backends.process.cgroups import join_agent_scope
    from app.backends.ssh.agent import serve
    from app.job_hooks.machine import MachineHooks
    from app.settings.inherited import raise_open_files_limit
    from app.status.doctor.machine import MachineChecks

    # The daemon copies these lines to its own log.
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    raise_open_files_limit()
    join_agent_scope()
    asyncio.run(serve({MachineChecks: MachineChecks(), MachineHooks: MachineHooks()}))
