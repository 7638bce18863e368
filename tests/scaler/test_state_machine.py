"""Any order of events: no busy runner is stopped, none is leaked, and every one converges."""

import random
from dataclasses import replace

import pytest

from app.model.runner import State, Step, Wanted
from app.model.spec import Lifecycle, Trust
from tests.scaler.world import World

SEEDS = 150
EVENTS = 250


def change_settings(world, chance):
    changes = [
        {"env_hash": chance.choice("ab")},
        {"labels": chance.choice([("build",), ("build", "gpu")])},
        {"trust": Trust(allow_forks=chance.random() < 0.5)},
        {"kind": chance.choice([Lifecycle.PERSISTENT, Lifecycle.EPHEMERAL])},
    ]
    world.desired = replace(world.desired, **chance.choices(changes, [4, 3, 3, 1])[0])


def ask(world, name, chance):
    """As the planner and a person can."""
    row, wanted = world.rows.get(name), chance.choice(list(Wanted))
    by_planner = wanted in (Wanted.RETIRED, Wanted.RESTARTED)
    persistent_only = wanted in (Wanted.RESTARTED, Wanted.DRAINED, Wanted.RUNNING)
    if row is None or (persistent_only and row.kind is Lifecycle.EPHEMERAL):
        return
    if not by_planner or (row.state is State.IDLE and row.in_service):
        world.want(name, wanted)


def something_happens(world, chance):
    name = chance.choice([*(world.rows or world.truth)])
    stepping = chance.choice([*world.under_way, None])
    truth = world.truth[name]
    events = [
        (30, world.reconcile),
        (15, world.look),
        (25, lambda: stepping and world.finish_step(stepping)),
        (3, lambda: stepping and world.finish_step(stepping, chance.random() < 0.5, False)),
        (10, lambda: world.wait(chance.choice([0.5, 1, 2, 20, 130]))),
        (10, lambda: world.listen(name)),
        (6, lambda: world.give_job(name)),
        (4, lambda: world.end_job(name, hangs=chance.random() < 0.3)),
        (4, world.read_jobs),
        (2, world.read_registrations),
        (1, lambda: len(world.rows) < 4 and world.in_settings and world.launch()),
        (1, lambda: change_settings(world, chance)),
        (1, lambda: ask(world, name, chance)),
        (0.6, lambda: world.exit(name, chance.choice([0, 1, None]))),
        (0.6, lambda: setattr(world, "stored", dict(world.rows))),
        (0.5, world.crash),
        (0.4, lambda: setattr(world, "drained", chance.random() < 0.5)),
        (0.2, lambda: setattr(world, "in_settings", chance.random() < 0.6)),
        (0.3, lambda: setattr(truth, "online", False)),
        (0.2, lambda: truth.job or truth.instance is None or setattr(truth, "registered", False)),
        (0.2, lambda: world.jump(chance.choice([-86400, 86400]))),
    ]
    weights, actions = zip(*events, strict=True)
    chance.choices(actions, weights)[0]()


def assert_converged(world):
    for name, truth in world.truth.items():
        row = world.rows.get(name)
        if row is None:
            assert truth.instance is None and not truth.registered, f"{name} was leaked"
            continue
        assert not row.leaving and not row.failures.keys() - {Step.START}, row
        if row.kind is Lifecycle.PERSISTENT and not truth.registered:
            assert row.state is State.UNREGISTERED, row
        elif world.drained or not world.in_settings or row.draining:
            assert (row.kind, row.state, truth.runs) == (Lifecycle.PERSISTENT, State.OFFLINE, False)
        else:
            assert row.can_take_a_job and row.state is State.IDLE, row
            assert truth.started_with == world.desired, row
            assert truth.registered and truth.labelled and truth.online and not truth.hung, row


@pytest.mark.parametrize("kind", [Lifecycle.EPHEMERAL, Lifecycle.PERSISTENT])
def test_any_order_of_events_kills_no_job_leaks_nothing_and_converges(kind):
    steps = set()
    for seed in range(SEEDS):
        chance, world = random.Random(seed), World(kind)
        world.launch(), world.launch()
        try:
            for _ in range(EVENTS):
                something_happens(world, chance)
            world.settle()
            assert_converged(world)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
        steps |= world.steps_taken
    assert steps == set(Step) - {Step.REPLACE, Step.FORGET} or kind is Lifecycle.EPHEMERAL


def serving(kind, count):
    world = World(kind)
    for _ in range(count):
        world.launch()
    world.settle(200)
    return world


@pytest.mark.parametrize("change", [{"env_hash": "new"}, {"labels": ("new",)}])
def test_outdated_runners_are_renewed_one_at_a_time(change):
    world = serving(Lifecycle.PERSISTENT, 4)
    before, world.desired = set(world.rows), replace(world.desired, **change)
    for _ in range(200):
        world.settle(2, step=2)
        assert sum(t.online and t.labelled and t.registered for t in world.truth.values()) >= 3
    assert_converged(world)
    assert (len(world.rows), len(before & set(world.rows))) == (4, 0 if "labels" in change else 4)


def test_a_runner_stays_until_its_successor_is_registered():
    world = serving(Lifecycle.PERSISTENT, 1)
    [old], world.desired = world.rows, replace(world.desired, labels=("new",))
    for _ in range(100):
        world.wait(3), world.look(), world.reconcile()
        for name, (step, *_) in list(world.under_way.items()):
            world.finish_step(name, takes_effect=step is not Step.REGISTER)
    assert world.truth[old].instance and Step.REPLACE in world.rows[old].failures
    assert len(world.truth) < 15
    world.settle()
    assert_converged(world)
    assert old not in world.rows and len(world.rows) == 1


def test_a_launch_is_called_off_when_its_pool_changes():
    world = World(Lifecycle.EPHEMERAL)
    name = world.launch()
    world.reconcile()
    world.desired = replace(world.desired, trust=Trust(events=("push",)))
    world.settle(200)
    assert world.truth[name].started_with is None
    assert not world.rows and not world.truth[name].registered


@pytest.mark.parametrize(
    ("listened", "code", "watched", "is_failure"),
    [
        (True, 0, True, False),  # its job was cancelled at hand-over
        (True, None, False, False),  # a reboot
        (False, 137, False, False),
        (False, 0, True, True),
        (True, 1, True, True),
        (True, 7, False, True),
    ],
)
def test_only_a_runner_that_could_not_work_counts_as_a_failed_launch(
    listened, code, watched, is_failure
):
    world = World(Lifecycle.EPHEMERAL)
    name = world.launch()
    for _ in ("register", "start"):
        world.reconcile(), world.finish_step(name)
    if listened:
        world.listen(name)
    if not watched:
        world.stored = dict(world.rows)
        world.crash()
    world.exit(name, code)
    world.wait(1), world.look(), world.reconcile()
    assert (world.rows[name].state, bool(world.rows[name].failures)) == (State.GONE, is_failure)


def test_a_failed_registration_is_cleaned_up_without_troubling_its_host():
    world = World(Lifecycle.EPHEMERAL)
    name = world.launch()
    world.reconcile(), world.finish_step(name, reports_success=False)
    world.settle(200)
    assert not world.rows and world.steps_taken == {Step.REGISTER, Step.DEREGISTER}


def test_a_runner_that_starts_after_all_is_not_stopped_while_a_job_is_on_its_way():
    world = World(Lifecycle.EPHEMERAL)
    name = world.launch()
    until_under_way(world, Step.START)
    world.crash()
    until_under_way(world, Step.REMOVE)
    world.listen(name), world.give_job(name), world.finish_step(name)
    assert world.truth[name].job
    world.settle()
    assert_converged(world)


def test_an_ephemeral_runner_that_exits_to_update_itself_is_a_failed_launch():
    world = World(Lifecycle.EPHEMERAL)
    name = world.launch()
    world.settle(6, step=2)
    world.exit(name, 4)
    world.look(), world.reconcile()
    assert Step.START in world.rows[name].failures


@pytest.mark.parametrize("code", [0, 3])
def test_a_persistent_runner_that_keeps_exiting_in_good_order_is_restarted_ever_more_slowly(code):
    world, restarts = serving(Lifecycle.PERSISTENT, 1), []
    [name] = world.rows
    for second in range(600):
        world.listen(name), world.exit(name, code)
        world.wait(1), world.look(), world.reconcile()
        if name in world.under_way:
            restarts.append(second)
            world.finish_step(name)
    assert restarts[:3] == [0, 1, 2] and len(restarts) < 25
    assert Step.START in world.rows[name].failures
    world.settle()
    assert_converged(world)
    assert not world.rows[name].failures


def until_under_way(world, step):
    for _ in range(50):
        world.wait(2), world.look(), world.reconcile()
        for name, (each, *_) in list(world.under_way.items()):
            if each is step:
                return name
            world.finish_step(name)
    raise AssertionError(f"no runner came to {step}")


def test_a_runner_stays_if_its_successor_is_called_off_as_it_starts():
    world = serving(Lifecycle.PERSISTENT, 1)
    [old], before = world.rows, world.desired
    world.desired = replace(before, labels=("typo",))
    until_under_way(world, Step.START)
    world.desired = before
    world.settle()
    assert_converged(world)
    assert list(world.rows) == [old]


def test_one_listing_that_shows_a_runner_as_offline_does_not_end_it():
    world = serving(Lifecycle.EPHEMERAL, 1)
    [name] = world.rows
    world.truth[name].online = False
    world.settle(100)
    assert world.rows[name].can_take_a_job
    world.settle(200)
    assert not world.rows


def test_a_forced_removal_holds_for_a_runner_that_turns_out_to_live_on():
    world = serving(Lifecycle.EPHEMERAL, 1)
    [name] = world.rows
    world.give_job(name), world.wait(2), world.want(name, Wanted.KILLED)
    working = world.truth[name].instance
    world.finish_step(until_under_way(world, Step.REMOVE))
    world.truth[name].instance = working  # as when its host could not be reached
    assert until_under_way(world, Step.REMOVE) == name


def test_a_job_is_seen_on_a_hung_runner_that_was_restarted_just_before_a_crash():
    world = serving(Lifecycle.PERSISTENT, 1)
    [name] = world.rows
    world.give_job(name), world.wait(2), world.look(), world.read_jobs(), world.reconcile()
    world.end_job(name, hangs=True), world.read_jobs(), world.reconcile(), world.wait(120)
    world.finish_step(until_under_way(world, Step.RESTART))
    world.crash()
    world.listen(name), world.give_job(name), world.wait(2)
    world.want(name, Wanted.DRAINED)
    world.look(), world.reconcile()
    assert world.rows[name].state is State.BUSY


def test_a_job_is_one_event_even_if_github_tells_of_it_before_the_host():
    world = serving(Lifecycle.PERSISTENT, 1)
    [name] = world.rows
    world.give_job(name), world.read_jobs(), world.reconcile()
    world.wait(2), world.look(), world.reconcile()
    assert [event.reason.code for event in world.rows[name].events].count("took-job") == 1


@pytest.mark.parametrize("witness", ["host", "github"])
@pytest.mark.parametrize(
    ("kind", "wanted", "step"),
    [
        (Lifecycle.EPHEMERAL, Wanted.REMOVED, Step.REMOVE),
        (Lifecycle.PERSISTENT, Wanted.DRAINED, Step.HALT),
    ],
)
def test_a_job_that_arrives_after_a_stop_was_decided_is_not_killed(kind, wanted, step, witness):
    world = serving(kind, 1)
    [name] = world.rows
    world.want(name, wanted)
    until_under_way(world, step)
    truth = world.truth[name]
    truth.job, truth.arriving_at = 99, world.now + 1  # GitHub assigned it long before.
    world.wait(1) if witness == "host" else world.read_jobs()
    world.finish_step(name)
    assert truth.runs and truth.job == 99
