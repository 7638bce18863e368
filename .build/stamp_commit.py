"""A build hook that puts the checkout's commit into the package, for `stablehand --version`."""

import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class StampCommit(BuildHookInterface):
    def initialize(self, version, build_data):
        """An editable install asks git itself, and a source archive has the file already."""
        self._scratch = tempfile.TemporaryDirectory()
        git = Path(self.root, ".git")
        if version != "editable" and git.exists():
            with suppress(OSError, subprocess.CalledProcessError):
                commit = subprocess.check_output(["git", f"--git-dir={git}", "rev-parse", "HEAD"])
                (stamp := Path(self._scratch.name, "COMMIT")).write_bytes(commit[:7])
                build_data["force_include"][str(stamp)] = "app/COMMIT"

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
