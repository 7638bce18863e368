"""What runs inside a job: the guard and admission control. Python only says where they are."""

from pathlib import Path

FOLDER = Path(__file__).parent
