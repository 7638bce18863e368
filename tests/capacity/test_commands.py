import sqlite3
import time
from contextlib import closing

import pytest

from app.model.size import JobKind, Profile
from app.store.sizes import SizeStore
from app.store.usage import JobUsage, UsageStore

TRACE = "repo,labels,queued_at,duration_s\n" + "acme/app,self-hosted,2025-09-01T00:00:00Z,100\n" * 2


@pytest.fixture
def trace(tmp_path):
    (path := tmp_path / "trace.csv").write_text(TRACE)
    return path


def test_a_trace_needs_no_daemon_database_or_credentials(bare, trace):
    result = bare.cli("whatif", trace, "--startup", "20s", "--json").json
    expected = {"jobs": 2, "unserved": 0, "wait_mean_s": 80, "wait_p50_s": 20, "wait_p90_s": 140}
    assert (expected | {"peak_running": 1, "runner_hours": 0.0667}).items() <= result.items()
    assert not (bare.folder / "state").exists()


def test_proposed_settings_are_shown_beside_the_current_ones(bare, trace):
    out = bare.cli("whatif", trace, "--set", "hosts.local.ceiling=2").out
    rows = [line.split() for line in out.splitlines()]
    assert ["acme/app", "current", "2", "0", "1m5s", "10s", "2m"] in rows
    assert ["acme/app", "proposed", "2", "0", "10s", "10s", "10s"] in rows
    assert "durations are held fixed" in out


def test_a_replay_runs_no_job_and_so_needs_no_user_for_them(bare, trace):
    bare.config.write_text(f"state_dir = '{bare.folder}/state'\n[hosts.a]\nceiling = 40\n[pools.b]")
    result = bare.cli("whatif", trace, "--set", "hosts.c.backend=process", "--json").json
    assert result["peak_running"] == 2
    assert "hosts.a.max_runners is 32, below its ceiling of 40" in result["note"]


def test_a_new_host_is_another_machine(bare, trace):
    result = bare.cli("whatif", trace, "--set", "hosts.new.ceiling=4", "--json").json
    assert (result["current"]["peak_running"], result["peak_running"]) == (1, 2)
    assert result["verdict"] == "With this change, p90 wait falls from 2m to 10s."


def test_a_change_that_makes_no_difference_names_what_binds(bare, trace):
    out = bare.cli("whatif", trace, "--set", "pools.ci.max=9").out
    assert "little or no difference. What binds is `hosts.local.ceiling`." in out


def test_a_new_pool_can_be_tried(bare, trace):
    trace.write_text(TRACE.replace("self-hosted", "gpu"))
    result = bare.cli("whatif", trace, "--set", "pools.big.labels=gpu", "--json").json
    assert (result["current"]["unserved"], result["unserved"]) == (2, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--set", "ceiling"], "is not a change"),
        (["--set", "hosts.local.ceilng=2"], "did you mean `ceiling`"),
        (["--set", "hosts.locl.ceiling=2"], "did you mean `local`"),
        (["--set", "hosts.local.ceiling=0"], "hosts.local.ceiling"),
        (["--startup", "10"], "not a duration"),
    ],
)
def test_a_bad_question_gets_one_line(bare, trace, arguments, message):
    assert message in bare.cli("whatif", trace, *arguments).failure


@pytest.mark.parametrize("command", ["whatif", "history export", "history backup copy.db", "usage"])
def test_without_a_database_there_is_no_history(bare, command):
    assert "no history" in bare.cli(*command.split()).failure


async def test_stored_history_is_replayed_with_stored_settings_and_existing_runners(site):
    assert "No self-hosted job" in site.cli("whatif").failure
    await site.ran(*[time.time() - 5000] * 3)
    await site.ran(time.time() - 5000, labels=["ubuntu-latest"])
    await site.has_runner("mini", 0)
    await site.settings.store("hosts.local.ceiling", 3)
    result = site.cli("whatif", "--json").json
    assert (result["jobs"], result["peak_running"], result["wait_mean_s"]) == (3, 3, 6.667)


async def test_an_export_holds_the_jobs_that_ran_and_replays_like_the_history(site):
    ids = await site.ran(time.time() - 5000, time.time() - 4990, name="=1+1")
    await UsageStore(site.database).put(dict.fromkeys(ids, JobUsage("ci", "local")))
    await SizeStore(site.database).put({JobKind(1, None, "=1+1"): Profile(2.0, 3 * 10**9)}, 0)
    await site.ran(time.time() - 4000, wait=-50, name="carried over")
    await site.ran(time.time() - 4000, name="never ran")
    await site.database.write("UPDATE jobs SET started_at = NULL WHERE name = 'never ran'")
    file = site.folder / "export.csv"

    assert "2 jobs" in site.cli("history", "export", file).out
    assert site.cli("history", "export").out == file.read_text()
    assert file.read_text().count(",100,7,'=1+1,,2.0,3GB,ci,local,success\n") == 2
    stored, exported = site.cli("whatif", "--json").json, site.cli("whatif", file, "--json").json
    assert stored["repos"] == exported["repos"]
    assert stored["peak_memory_bytes"] == exported["peak_memory_bytes"] == 3 * 10**9


async def test_a_backup_holds_what_is_committed_while_a_write_is_under_way(site):
    await site.ran(1, 2, 3)
    copy = site.folder / "copy.db"
    async with site.database.transaction() as connection:
        await connection.execute("DELETE FROM jobs")
        assert site.cli("history", "backup", copy).code == 0
    with closing(sqlite3.connect(copy)) as connection:
        assert connection.execute("SELECT count(*) FROM jobs").fetchone() == (3,)
    assert copy.stat().st_mode & 0o777 == 0o600
    assert {path.name for path in site.folder.iterdir()} == {"copy.db", "state", site.config.name}


@pytest.mark.parametrize("command", ["export", "backup"])
async def test_no_file_is_replaced_unasked_and_the_database_never(site, trace, command):
    assert "--force" in site.cli("history", command, trace).failure
    assert trace.read_text() == TRACE
    assert "live database" in site.cli("history", command, site.database.path, "--force").failure
    assert "cannot write" in site.cli("history", command, site.folder / "no" / "file").failure
    assert site.cli("history", command, trace, "--force").code == 0
