"""A step takes time, so its outcome must not undo what was learned of the runner meanwhile."""

from dataclasses import replace

from app.model.directory import Target
from app.model.runner import State, Step
from app.scaler.runners.outcomes import Outcome, after_step
from tests.planner.world import World


def test_a_restart_keeps_the_target_that_a_reinstall_gave_the_runner_meanwhile():
    world = World(pools={"build": {"scope": "org", "lifecycle": "persistent"}})
    before = world.runner(State.OFFLINE)
    restarted_with = replace(before.spec, env_hash="new")
    found_again = replace(before, spec=replace(before.spec, target=Target("org", 77)))
    after = after_step(found_again, Step.RESTART, Outcome(spec=restarted_with), world.now)
    assert (after.target, after.spec.env_hash) == (Target("org", 77), "new")
