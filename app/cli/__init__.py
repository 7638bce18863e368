"""The `stablehand` command. An error that a user can correct prints one line and exits with 1.

Command modules import heavy things inside their functions, so that `--help` answers at once.
"""

import sys
from collections.abc import Sequence


def main(arguments: Sequence[str] | None = None) -> None:
    from app.cli.commands import cli

    try:
        cli(arguments, prog_name="stablehand")
    except Exception as error:
        from app.cli.common import Failure
        from app.logs import inert
        from app.settings import SettingsError
        from app.store.errors import StoreError

        if not isinstance(error, Failure | SettingsError | StoreError | OSError):
            raise
        print(f"stablehand: {inert(error)}", file=sys.stderr)
        sys.exit(1)
