import asyncio

import pytest

from app.clock import DutyCycle
from tests.support.clock import VirtualClock


async def rests_after(rounds, longest_rest=10.0):
    """For each round, given as (seconds idle before it, seconds of work)."""
    clock, rests = VirtualClock(), []
    duty = DutyCycle(clock, longest_rest)

    async def loop():
        for idle, work in rounds:
            await clock.sleep(idle)
            began = clock.monotonic()
            await clock.sleep(work)
            await duty.rest(began)
            rests.append(clock.monotonic() - began - work)

    await clock.until(asyncio.create_task(loop()).done, 3600, step=60)
    return rests


async def test_a_loop_that_is_always_woken_works_for_its_share_of_the_time():
    rests = await rests_after([(0, 0.01)] * 1000)
    assert 10 / (10 + sum(rests)) == pytest.approx(DutyCycle.SHARE, rel=0.01)


async def test_a_few_short_rounds_after_a_quiet_spell_need_no_rest():
    rests = await rests_after([(0, 0.01)] * 100 + [(1, 0.003)] + [(0, 0.003)] * 3)
    assert rests[99] > 0.1
    assert rests[100:] == pytest.approx([0] * 4, abs=1e-9)


async def test_one_long_round_is_paid_for_by_the_longest_rest_and_no_more():
    rests = await rests_after([(0, 30), (1, 0.003)], longest_rest=2)
    assert rests == pytest.approx([2, 0], abs=1e-9)
