"""Which processes count as a runner's leftovers, from a process table as macOS's ps prints it."""

import os
import subprocess

import pytest

import hooks

ME = 600
RUNNER = f"""
  1    0   1 0    Ss /sbin/launchd
 10    1  10 0    Ss sudo -n -u ci /usr/bin/env -i /bin/sh -s
 11   10  10 {ME} S  /bin/sh -s
 12   11  10 {ME} S  /r/bin/Runner.Listener run STABLEHAND_MARK=77
 20    1  20 {ME} Ss node server.js STABLEHAND_MARK=77
 21    1  10 {ME} S  /bin/sleep 600
 22    1  22 {ME} Ss /bin/sleep 600
 23    1  23 {ME} Z  (node) STABLEHAND_MARK=77
 30    1  30 {ME} Ss node another-runners.js STABLEHAND_MARK=78
 40    1  40 {ME + 1} Ss node another-users.js STABLEHAND_MARK=77
"""
WORKER = f" 13 12 10 {ME} S /r/bin/Runner.Worker spawnclient 1 2 STABLEHAND_MARK=77\n"


@pytest.mark.parametrize(
    ("table", "arguments", "chosen"),
    [
        (RUNNER, "0 12 12", {20, 21}),
        (RUNNER, "1 12 12", {20, 21, 22, 30}),
        (RUNNER, "0 10 0", {11, 12, 20, 21}),
        (RUNNER, "0 0 0", {12, 20}),
        (RUNNER + WORKER, "1 12 12", None),
        (RUNNER, "1 14 14", None),
    ],
    ids=[
        "between-jobs",
        "own-user",
        "whole-runner",
        "shell-has-ended",
        "next-job-has-begun",
        "listener-has-ended",
    ],
)
def test_only_the_runners_own_processes_are_chosen(table, arguments, chosen):
    functions = (hooks.FOLDER / "leftovers.sh").read_text().replace("/proc/self", "/no-proc")
    script = f"""{functions}
        ps() {{ echo "$TABLE" | grep .; }}
        id() {{ echo {ME}; }}
        process_table 77 | choose_leftovers {arguments}"""
    env = os.environ | {"TABLE": table}
    done = subprocess.run(["sh", "-c", script], env=env, capture_output=True, text=True)
    assert (None if done.returncode else set(map(int, done.stdout.split()))) == chosen
