"""Things that a test needs and a machine may lack. Missing, they skip a test, but fail it in CI."""

import os
import shutil
from collections import Counter
from pathlib import Path

import pytest

from app.model.units import counted

CORPUS = Path(__file__).parents[3] / "shared" / "corpus"


def need(present, what):
    if present:
        return
    if os.environ.get("CI"):
        pytest.fail(f"CI must provide {what}")
    pytest.skip(f"needs {what}")


def corpus(relative=""):
    need(CORPUS.is_dir(), "the public test data in ../shared/corpus")
    return CORPUS / relative


def program(name):
    need(path := shutil.which(name), f"{name} on PATH")
    return path


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    """End the output with one line for each thing that is missing, whatever it is needed for."""
    yield
    reasons = (report.longrepr[2] for report in terminalreporter.stats.get("skipped", ()))
    missing = Counter(reason.removeprefix("Skipped: ").partition(", to ")[0] for reason in reasons)
    for reason, count in missing.most_common():
        terminalreporter.write_line(f"Skipped {counted(count, 'test')}: {reason}", yellow=True)
