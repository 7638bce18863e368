import asyncio
import os
import shlex
import signal
import time
from itertools import accumulate

import psutil
import pytest

import hooks
from app.job_hooks.outside import OutsideUse
from tests.hooks.rig import SHELLS, Machine
from tests.support.waiting import eventually

CANCELLED = "[2026-01-02 03:04:05Z INFO Worker] Cancellation/Shutdown message received.\n"


@pytest.mark.parametrize("machine", SHELLS, indirect=True)
async def test_a_job_is_held_until_a_slot_is_freed_and_is_told_why(machine):
    machine.publish()
    first = await machine.running("first")
    second = await machine.holding("second")
    assert "runs 1 at once, with 1 running" in second.log[0]
    await first.complete()
    assert await second.status() == 0
    await second.complete()
    assert first.log == ["exit 0", "exit 0"]
    assert machine.story() == [
        "admitted first",
        "held second",
        "released first",
        "admitted second",
        "released second",
    ]
    assert {line["owner_kind"] for line in machine.lines()} == {"worker"}
    assert not list(machine.folder.slots.iterdir())


async def test_forty_at_once_never_exceed_three_and_all_get_in_in_order(machine):
    machine.publish(limit=3)
    jobs = [await machine.job(str(number)) for number in range(40)]
    changes, all_arrived = [], asyncio.Event()

    async def work(job):
        assert await job.run() == 0
        changes.append(+1)
        await all_arrived.wait()
        changes.append(-1)
        await job.complete()

    working = asyncio.gather(*map(work, jobs))
    await eventually(lambda: len(changes) >= 3 and len(machine.folder.entries()) == 40, 120)
    await eventually(lambda: len({line["job"] for line in machine.lines()}) == 40, 120)
    job_of = {line["entry"]: line["job"] for line in machine.lines()}
    in_line = [job_of[entry.name] for entry in machine.folder.entries() if entry.is_waiting]
    all_arrived.set()
    await working
    assert max(accumulate(changes)) == 3
    admitted = [line["job"] for line in machine.lines() if line["decision"] == "admitted"]
    assert len(admitted) == 40
    assert admitted[3:] == in_line


async def test_held_jobs_start_in_the_order_of_their_arrival(machine):
    machine.publish()
    holder = await machine.running()
    jobs = [await machine.job(name) for name in "cba"]  # so that pids run the other way
    for job in reversed(jobs):
        await job.held()
    machine.publish(limit=4)
    assert [await job.status() for job in jobs] == [0, 0, 0]
    await holder.complete()
    assert machine.story()[4:7] == ["admitted a", "admitted b", "admitted c"]


@pytest.mark.parametrize("machine", ["bash", "no-proc"], indirect=True)
async def test_a_killed_holders_slot_is_reaped(machine):
    machine.publish()
    holder = await machine.running()
    waiter = await machine.holding()
    holder.process.kill()
    assert await waiter.status() == 0
    assert machine.story()[2:] == ["reaped", "admitted waiter"]


async def test_a_slot_is_not_kept_by_another_process_with_its_owners_pid(machine):
    machine.publish()
    (machine.folder.slots / f"slot.{int(time.time())}.{os.getpid()}.oldboot-1.worker.9").touch()
    await machine.running()
    assert machine.story() == ["reaped", "admitted holder"]


async def test_a_slot_expires_after_slot_ttl_and_its_job_is_still_released(machine):
    machine.publish(slot_ttl="1m")
    holder = await machine.running()
    machine.age_slots(100)
    await machine.running("next")
    await holder.complete()
    assert machine.story() == ["admitted holder", "expired", "admitted next", "released holder"]
    assert machine.lines()[1]["ran_s"] >= 100
    assert len(machine.folder.entries()) == 1


async def test_a_held_job_starts_after_max_wait_and_then_counts(machine):
    machine.publish(max_wait="1s")
    holder = await machine.running()
    late = await machine.holding("late")
    assert await late.status() == 0
    assert "starts anyway" in late.log[-2]
    assert machine.lines()[-1]["decision"] == "timed_out"
    assert machine.lines()[-1]["waited_s"] > 1
    await holder.complete()
    await machine.holding()


async def test_a_held_job_leaves_when_its_worker_is_gone(machine):
    machine.publish()
    await machine.running()
    waiter = await machine.holding()
    waiter.process.kill()
    assert await waiter.status() is None
    assert machine.story()[-1] == "abandoned waiter"
    assert len(machine.folder.entries()) == 1


async def test_a_held_job_leaves_when_it_is_cancelled_and_not_before(machine):
    machine.publish()
    await machine.running()
    kept, cancelled = await machine.job("kept"), await machine.job("cancelled")
    for job in (kept, cancelled):
        (job.root / "_diag").mkdir()
        (job.root / "_diag/Worker_20260101-000000-utc.log").write_text(CANCELLED)  # an earlier job
        (job.root / "_diag/Worker_20260102-030400-utc.log").write_text(f'  "title": "{CANCELLED}')
        await job.held()
    (cancelled.root / "_diag/Worker_20260102-030400-utc.log").write_text(CANCELLED)
    assert await cancelled.status() == 0
    await cancelled.complete()
    await machine.jobs[0].complete()
    assert await kept.status() == 0
    assert {"cancelled cancelled", "admitted kept"} <= set(machine.story())


async def test_a_hook_that_is_killed_in_the_line_blocks_nobody(machine):
    machine.publish()
    holder = await machine.running()
    killed = await machine.holding("killed")
    waiter = await machine.holding()
    await killed.end()
    await holder.complete()
    assert await waiter.status() == 0
    assert len(list(machine.folder.slots.iterdir())) == 1


async def test_a_hook_that_the_runner_stops_leaves_nothing_behind(machine):
    machine.publish()
    await machine.running()
    waiter = await machine.holding()
    psutil.Process(waiter.process.pid).children()[0].send_signal(signal.SIGTERM)
    await machine.logs("abandoned waiter")
    await eventually(lambda: len(machine.folder.entries()) == 1)


async def test_observe_logs_what_would_be_held_and_holds_nothing(machine):
    machine.publish("observe")
    await machine.running("first")
    await machine.running("second")
    assert machine.story() == ["admitted first", "would_hold second"]
    assert machine.lines()[1]["waited_s"] == 0


@pytest.mark.parametrize("change", [{"mode": "off"}, {"mode": "observe"}, {"limit": 2}])
async def test_changed_limits_reach_a_job_that_is_already_held(machine, change):
    machine.publish()
    await machine.running()
    waiter = await machine.holding()
    machine.publish(**change)
    assert await waiter.status() == 0


async def test_jobs_in_containers_take_room_until_the_daemons_word_lapses(machine):
    machine.publish(limit=2, files={"outside": OutsideUse(2).text(time.time() + 600)})
    waiter = await machine.holding()
    machine.publish(limit=2, files={"outside": OutsideUse(2).text(time.time() - 5)})
    assert await waiter.status() == 0


@pytest.mark.parametrize("state", ["off", "no folder", "no variable"])
async def test_when_off_the_hooks_do_and_say_nothing(machine, state):
    if state == "off":
        machine.publish("off")
    before = set(machine.folder.path.rglob("*"))
    job = await machine.running(**{"STABLEHAND_ADMISSION_DIR": None} if "var" in state else {})
    assert set(machine.folder.path.rglob("*")) == before
    await job.complete()
    assert job.log == ["exit 0", "exit 0"]


@pytest.mark.parametrize("victim", ["limits", "sizes", "priorities", "slots", "admission.ndjson"])
@pytest.mark.parametrize("damage", [lambda path: None, os.mkfifo, lambda p: p.write_text("x=\0")])
async def test_no_fault_fails_a_job(machine, victim, damage):
    machine.publish(files={"sizes": ""})
    path = machine.folder.path / victim
    path.rename(machine.path / "moved")
    damage(path)
    await (await machine.running()).complete()


async def test_what_jobs_leave_among_the_slots_is_neither_run_nor_counted(machine):
    machine.publish()
    for name in ("slot.a[$(touch ran)].1.x", "line.08.1.x", "line.1.0.x", "slot.1.-1.x", "-rf"):
        (machine.folder.slots / name).touch()
    (machine.folder.slots / "slot.1.99999999.x.worker.1").mkdir()
    os.mkfifo(machine.folder.slots / "line.1.99999999.x")
    job = await machine.running(RUNNER_NAME='a"b\\\n{é', PATH="/nowhere")
    assert job.log == ["exit 0"]
    assert machine.lines()[0]["runner"] == "a_b_ {é"
    assert not list(machine.path.rglob("ran"))


async def test_without_a_worker_the_slot_belongs_to_the_parent(machine):
    machine.publish()
    bash = shlex.join(machine.shell)
    both = f'{bash} "$0/job-started.sh"; {bash} "$0/job-completed.sh"; true'
    # Orphaned first, so that no real worker is above it even when this test runs in Actions.
    orphan = 'while kill -0 "$1" 2>/dev/null; do sleep 0.05; done;' + both
    shell = await asyncio.create_subprocess_exec(
        *("sh", "-c", 'sh -c "$0" "$1" $$ &', orphan, hooks.FOLDER),
        env={"PATH": os.environ["PATH"], "STABLEHAND_ADMISSION_DIR": str(machine.folder.path)},
        stdout=asyncio.subprocess.PIPE,
    )
    await shell.communicate()
    assert machine.story() == ["admitted", "released"]
    assert {line["owner_kind"] for line in machine.lines()} == {"fallback"}


@pytest.mark.parametrize("mode", ["off", "enforce"])
async def test_the_users_own_hook_runs_as_before_and_its_failure_counts(machine, mode):
    machine.publish(mode)
    (own := machine.path / "own.sh").write_text('echo "$PPID $PWD $PATH"; false; echo unreached')
    hooks = {f"STABLEHAND_NEXT_JOB_{moment}": str(own) for moment in ("STARTED", "COMPLETED")}
    job = await machine.job(**hooks)
    assert [await job.run(), await job.run("job-completed.sh")] == [1, 1]
    assert job.log == [f"{job.process.pid} {job.root} {os.environ['PATH']}", "exit 1"] * 2
    assert not machine.folder.entries()


async def test_a_javascript_hook_runs_on_the_runners_newest_node(machine):
    job = await machine.job(STABLEHAND_NEXT_JOB_STARTED="/own.js")
    for version in ("node20", "node24", "node24_alpine"):
        (node := job.root / "externals" / version / "bin/node").parent.mkdir(parents=True)
        node.write_text(f'#!/bin/sh\necho {version} "$1"\n')
        node.chmod(0o755)
    await job.run()
    assert job.log == ["node24 /own.js", "exit 0"]


async def test_different_users_share_the_slots_and_can_change_nothing_else(open_path):
    machine = Machine(open_path)
    machine.scripts = machine.folder.scripts
    machine.publish()
    (vandal := open_path / "vandal.sh").write_text(
        'cd "$STABLEHAND_ADMISSION_DIR"; for f in . limits hooks hooks/*; do [ ! -w "$f" ]; done'
    )
    try:
        holder = await machine.running(user=54321)
        waiter = await machine.holding(user=54322)
        assert await holder.run(vandal) == 0
        holder.process.kill()
        assert await waiter.status() == 0
        assert machine.story() == ["admitted holder", "held waiter", "reaped", "admitted waiter"]
    finally:
        await machine.close()
