"""Things that a test needs and a machine may lack. Missing, they skip a test, but fail it in CI."""

import os
import shutil
from pathlib import Path

import pytest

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
