"""Real, small file systems that a test may fill or break."""

import subprocess

import pytest

from tests.support.needs import need


@pytest.fixture
def mount():
    """Mounts a tmpfs of 2MiB and 400 inodes at a new folder, unless told what else to mount."""
    mounted = []

    def at(folder, *what):
        folder.mkdir(exist_ok=True)
        what = what or ("-t", "tmpfs", "-o", "size=2m,nr_inodes=400", "tmpfs")
        done = subprocess.run(["mount", *what, folder], capture_output=True)
        need(not done.returncode, "the right to mount a tmpfs")
        mounted.append(folder)
        return folder

    yield at
    for folder in reversed(mounted):
        subprocess.run(["umount", "--lazy", folder], check=True)
