import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.job_users import with_own_pid_namespace

HERE = Path(__file__)
FILES = sorted(path.name for path in HERE.parent.glob("test_*.py") if path != HERE)


@pytest.mark.parametrize("name", FILES)
def test_in_a_pid_namespace_of_its_own(name):
    pytests = sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", HERE.with_name(name)
    command = with_own_pid_namespace(*pytests)
    done = subprocess.run(command, cwd=HERE.parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for line in done.stdout.splitlines():
        if line.startswith("Skipped "):
            pytest.skip(line.partition(": ")[2])
