"""A kind of host that nothing outside its own two classes has heard of."""

from pathlib import Path
from typing import Literal

import pytest

from app.backends.registry import BACKENDS
from app.model.host import HostReport
from app.scaler.hosts.backend import BackendError
from app.settings import Settings
from app.settings.hosts import BaseHost
from app.status.doctor import hosts as doctor


class SilentHost(BaseHost):
    """It answers none of the questions that a kind of host is asked."""

    backend: Literal["jail"]
    folder: Path
    key_file: Path | None = None


class JailHost(SilentHost):
    def missing_isolation(self):
        return None

    @property
    def paths_open_to_jobs(self):
        return [("folder", self.folder)]


class JailBackend:
    failure = None

    def __init__(self, context):
        pass

    async def report(self):
        if self.failure:
            raise BackendError(self.failure)
        return HostReport()

    async def aclose(self):
        pass


@pytest.fixture
def settings_with(tmp_path, monkeypatch):
    monkeypatch.setitem(BACKENDS, "jail", f"{__name__}:JailBackend")

    def load(kind, pools=("build",), **host):
        class WithJails(Settings):
            hosts: dict[str, kind]

        host = {"backend": "jail", "ceiling": 2, "folder": tmp_path / "jails", **host}
        tree = {"hosts": {"cell": host}, "pools": {name: {"labels": [name]} for name in pools}}
        return WithJails.model_validate(
            {"state_dir": tmp_path / "state", **tree}, context={"base": tmp_path}
        )

    return load


async def examine(settings):
    results = await doctor.examine(settings, await doctor.ask(settings))
    return [each for each in results if each.level != "ok"]


def test_a_kind_that_says_nothing_of_its_isolation_is_refused(settings_with):
    with pytest.raises(ValueError, match="does not say how it keeps jobs from the App's key"):
        settings_with(SilentHost)
    with pytest.raises(ValueError, match="jobs reach /, so keep it apart"):
        settings_with(SilentHost, pools=())


def test_its_jobs_must_stay_clear_of_the_daemons_secrets_and_its_own(settings_with, tmp_path):
    with pytest.raises(ValueError, match=r"hosts\.cell\.folder: jobs reach"):
        settings_with(JailHost, folder=tmp_path / "state" / "jails")
    with pytest.raises(ValueError, match=r"keep it apart from .*jails/key"):
        settings_with(JailHost, key_file=tmp_path / "jails" / "key")


async def test_the_doctor_says_that_it_has_not_checked_the_isolation(settings_with):
    [problem] = await examine(settings_with(JailHost))
    assert (problem.level, problem.key) == ("warning", "host:cell:isolation-unchecked")


async def test_the_doctor_has_advice_when_it_is_down(settings_with, monkeypatch):
    monkeypatch.setattr(JailBackend, "failure", "The jailer is asleep.")
    down, _ = await examine(settings_with(JailHost))
    assert (down.level, down.headline) == ("error", "The jailer is asleep.")
    assert "[hosts.cell]" in down.next_step
