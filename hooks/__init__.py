"""Holds the shell scripts that run inside a job: the guard and admission control."""

from pathlib import Path

FOLDER = Path(__file__).parent
# The scripts are read once, so a running daemon is unaffected when an upgrade replaces the files.
SCRIPTS = {path.name: path.read_text("utf-8") for path in sorted(FOLDER.glob("*.sh"))}
