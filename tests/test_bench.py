"""The benchmarks' harness keeps to the room that there is, and cleans up after each group."""

import tempfile

import pytest

from tests.bench import harness
from tests.bench.harness import GB, lack_of_room, run_alone


@pytest.fixture(autouse=True)
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(harness, "free_disk", lambda: GB if any(tmp_path.glob("*/big")) else 5 * GB)


def test_a_group_needs_its_room_above_the_floor():
    assert lack_of_room(3, 0) is None
    assert "needs 5.5 GB" in lack_of_room(3.5, 0)
    assert "of memory" in lack_of_room(0, 10**6)


def test_a_group_that_fails_leaves_no_file(tmp_path):
    assert run_alone(["sh", "-c", 'touch "$TMPDIR/left" && exit 3']) == "It exited with 3."
    assert not any(tmp_path.iterdir())


def test_a_group_that_fills_the_disk_is_stopped(tmp_path):
    assert "less than 2 GB" in run_alone(["sh", "-c", 'touch "$TMPDIR/big"; exec sleep 600'])
    assert not any(tmp_path.iterdir())
