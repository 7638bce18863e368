import asyncio

from app.tasks import background


async def test_a_cancellation_that_comes_while_background_tasks_end_is_not_lost():
    async def cancel_the_owner_on_ending():
        try:
            await asyncio.Event().wait()
        finally:
            owner.cancel()
            await asyncio.sleep(0)

    async def own():
        async with background() as tasks:
            tasks.create_task(cancel_the_owner_on_ending())
            await asyncio.sleep(0)

    owner = asyncio.create_task(own())
    await asyncio.wait([owner])
    assert owner.cancelled()
