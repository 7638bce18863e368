"""The command line, run in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from pathlib import Path

import pytest

from app.cli import main


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def failure(self):
        """The one line of a command that failed."""
        assert self.code == 1
        (line,) = self.err.splitlines()
        return line


@dataclass
class Cli:
    config: Path

    def __call__(self, *arguments):
        out, err = io.StringIO(), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err), pytest.raises(SystemExit) as exit:
            main(["--config", str(self.config), *map(str, arguments)])
        return Outcome(exit.value.code, out.getvalue(), err.getvalue())
