"""What-if and advice know that a guest's size is fixed, and that a Mac runs two macOS guests."""

import pytest

from app.capacity.recommendations import recommend
from app.capacity.whatif.proposal import running_nothing
from app.capacity.whatif.trials import Trials
from app.model.host import HostReport, HostState, Platform, Reading
from app.settings.layers import Layers
from tests.capacity.test_recommendations import GB, TEST, every_hour

SMALL = TEST._replace(cpus=0.5, memory=GB)


def trials_on(system, at_once, host=None, pool=None):
    guests = {"backend": "vm", "driver": "tart", "image": "a", **(host or {})}
    file = {"hosts": {"mini": guests}, "pools": {"ci": pool or {}}}
    report = HostReport(Platform(system, "ARM64"), Reading(cores=12, memory_bytes=32 * GB))
    layers, hosts = running_nothing(Layers(file=file)), {"mini": HostState(report, 1)}
    return Trials(every_hour(*[SMALL] * at_once), layers, hosts, 10, str)


@pytest.mark.parametrize(("system", "at_once"), [("macOS", 2), ("Linux", 4)])
def test_a_replay_runs_two_macos_guests_at_once(system, at_once):
    assert trials_on(system, 4).baseline.peak_running == at_once


def test_a_second_mac_is_promised_only_its_own_two_guests():
    (only,) = recommend(trials_on("macOS", 6), {}).items
    assert only.sentence == (
        "Add a machine like mini (12 cores, 32GB): p90 wait falls from 10m30s to 5m20s."
    )


@pytest.mark.parametrize("place", ["host", "pool"])
def test_a_guests_size_is_never_left_to_be_learned(place):
    trials = trials_on("Linux", 4, **{place: {"cpus": 6, "memory": "12GB"}})
    advice = recommend(trials, {}).items
    assert [(each.action[:13], each.changes) for each in advice] == [("Add a machine", ())]
