"""The tests' own helpers, where a mistake would harm the machine or hide a result."""

import os
import subprocess
import sys
from pathlib import Path

import psutil

from tests.support.owned import kill
from tests.support.stable import Stable
from tests.support.waiting import eventually

NEEDY = """
import pytest
from tests.support.needs import need, program

@pytest.mark.parametrize("number", range(3))
def test_tool(number): program("no-such-tool")
def test_same_tool(): program("no-such-tool")
def test_users(): need(False, "root, to make users")
def test_mounts(): need(False, "root, to mount")
"""


async def test_the_end_of_a_test_kills_its_runners_and_spares_a_shell_in_its_folder(tmp_path):
    orphan = ["sh", "-c", "sleep 600 >/dev/null & echo $!"]
    pid = subprocess.check_output(orphan, cwd=tmp_path, start_new_session=True)
    bystander = psutil.Process(int(pid))
    try:
        async with Stable(tmp_path) as stable:
            job = stable.sim.queue(stable.repo, ["build"], script="env -i sleep 600")
            await stable.start()
            await eventually(lambda: "main" in job.steps)
            await eventually(lambda: sum(p.info["name"] == "sleep" for p in stable.processes()) > 1)
        await eventually(lambda: len(stable.processes()) <= 1)
        assert stable.processes() == [bystander]
    finally:
        kill([bystander])


def test_a_run_ends_with_one_line_for_each_thing_that_is_missing(tmp_path):
    (tmp_path / "test_needy.py").write_text(NEEDY)
    project = Path(__file__).parents[1]
    command = [sys.executable, "-m", "pytest", "-c", project / "pyproject.toml", tmp_path]
    command += ["-p", "tests.support.needs", "-p", "no:cacheprovider"]
    output = subprocess.check_output(command, cwd=project, env=os.environ | {"CI": ""}, text=True)
    assert "SKIPPED" not in output
    assert output.splitlines()[-3:-1] == [
        "Skipped 4 tests: needs no-such-tool on PATH",
        "Skipped 2 tests: needs root",
    ]
