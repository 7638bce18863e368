"""What runs inside a job: the guard and admission control. Python only hands out their text."""

from pathlib import Path

FOLDER = Path(__file__).parent
# They are read once, so that a daemon keeps to its own scripts when an upgrade replaces the files.
SCRIPTS = {path.name: path.read_text("utf-8") for path in sorted(FOLDER.glob("*.sh"))}
