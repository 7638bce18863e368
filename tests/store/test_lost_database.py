"""A database that is deleted or replaced under the daemon."""

import shutil

import pytest

from app.store.backup import back_up
from app.store.database import RECHECK_INTERVAL, Database
from app.store.errors import StoreError
from app.store.settings import Facts
from tests.support.clock import VirtualClock


def replace_with_a_copy(path):
    back_up(path, path.with_name("copy"))
    path.with_name("copy").replace(path)


LOSSES = {
    "deleted": lambda path: path.unlink(),
    "log deleted": lambda path: path.with_name(f"{path.name}-wal").unlink(),
    "replaced": replace_with_a_copy,
    "folder removed": lambda path: shutil.rmtree(path.parent),
}


@pytest.mark.parametrize("loss", LOSSES)
async def test_deliveries_are_refused_and_it_is_a_problem(hurried, loss):
    async with hurried.running() as sim:
        token = hurried.token
        await hurried.clock.until(lambda: hurried.services.demand.repos.complete, 30)
        LOSSES[loss](hurried.state_dir / "stablehand.db")
        assert (await hurried.request("GET", "/healthz", token=token)).status == 503
        sim.queue(hurried.repo, ["build"])
        await hurried.clock.skip(20, step=4)
        of_jobs = [each for each in sim.webhooks.log if each.delivery.event == "workflow_job"]
        assert {each.status_code for each in of_jobs} == {503} and not sim.runners.present
        reply = await hurried.request("GET", "/api/v1/problems", token=token)
        assert "deleted or replaced" in (await reply.json())["problems"][0]["summary"]


async def test_it_works_again_once_the_file_is_moved_back(tmp_path):
    path, clock = tmp_path / "db", VirtualClock()
    async with Database.open(path, clock) as database:
        path.rename(tmp_path / "away")
        with pytest.raises(StoreError, match="deleted or replaced"):
            await Facts(database).put("key", "refused")
        (tmp_path / "away").rename(path)
        await clock.advance(RECHECK_INTERVAL)
        await Facts(database).put("other", "kept")
        assert (database.error, await Facts(database).load()) == (None, {"other": "kept"})


async def test_the_old_log_is_not_applied_to_the_file_that_took_its_place(tmp_path):
    path = tmp_path / "db"
    async with Database.open(path) as database:
        await Facts(database).put("key", "backed up")
        back_up(path, tmp_path / "copy")
        await Facts(database).put("key", "later")
        (tmp_path / "copy").replace(path)
    async with Database.open(path) as database:
        assert await Facts(database).get("key") == "backed up"
