"""What a job has to itself, and what is kept for the next one."""

import json
import os
import re
import socket
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from app.backends import eviction
from app.backends.eviction import disk_shortfall, evictions
from app.model.cache import KeptCache
from app.model.disk import Disk
from app.model.instance import Phase
from app.network import Network
from tests.backends.processes import PERSISTENT, STAMP, finish, instance, reaches
from tests.support.folders import matches
from tests.support.needs import need
from tests.support.waiting import eventually

FILL = 'mkdir -p $RUNNER_TOOL_CACHE; head -c {} /dev/urandom >"$RUNNER_TOOL_CACHE/tool"'
KEPT = "find ~ $RUNNER_TOOL_CACHE -type f 2>/dev/null"
KEEPING = {"home": "repo", "tool_cache_size": "1GB", "min_free_disk": 0}
# A puppet runs no guard. This is what the guard does for a job of any ref but the default branch.
OTHER_REF = 'true >"$STABLEHAND_GUARD_RECEIPT"'


@pytest.fixture(autouse=True)
def _homes_as_on_linux(monkeypatch):
    monkeypatch.setattr("psutil.MACOS", False)


async def run_job(rig, backend, key, command):
    await backend.start(rig.spec("job", cache_key=key, workspace_key=key))
    await rig.take_job("job")
    answer = await rig.ask("job", command)
    await finish(rig, backend, "job")
    return answer


async def test_nothing_is_kept_by_default(process):
    async with process.prepared() as backend:
        for _ in range(2):
            script = "ls -A ~ _work/_tool 2>/dev/null | grep -v :; mkdir -p ~/.ssh _work/_tool/go"
            assert await run_job(process, backend, "web", script) == ""
        assert await backend.caches() == []


async def test_tools_and_home_are_kept_for_one_key_and_no_other_ref_changes_them(any_rig):
    rig = any_rig
    rig.configure(**KEEPING)
    async with rig.prepared() as backend:
        made = await run_job(rig, backend, "ci/1", f"{FILL.format(1)}; touch ~/.npmrc; {KEPT}")
        assert len(made.split()) == 2
    async with rig.prepared() as backend:
        assert (await backend.report()).caches == {"ci/1"}
        poison = "touch ~/usercustomize.py; rm $RUNNER_TOOL_CACHE/tool"
        assert await run_job(rig, backend, "ci/1", f"{OTHER_REF}; {KEPT}; {poison}") == made
        assert await run_job(rig, backend, "ci/1", KEPT) == made
        assert await run_job(rig, backend, "release/1", KEPT) == ""


@pytest.mark.parametrize(
    "ending", ["kill -9 $$", f"echo {STAMP} Job build completed with result: Canceled; exit 0"]
)
async def test_a_job_that_was_cut_short_leaves_no_cache(process, ending):
    process.configure(**KEEPING)
    async with process.prepared() as backend:
        await backend.start(process.spec("a", cache_key="web"))
        await process.take_job("a")
        process.tell("a", f"touch ~/half-written; {ending}")
        await reaches(backend, "a", Phase.EXITED)
        await backend.stop("a")
        assert await backend.caches() == []


async def test_the_receipt_is_in_the_memory_of_no_process_that_a_job_could_read(process):
    need(sys.platform == "linux" and os.geteuid() == 0, "root on Linux, to read another's memory")
    process.configure(**KEEPING)
    async with process.prepared() as backend:
        await backend.start(process.spec("a", cache_key="web"))
        shell, receipt = (await process.ask("a", "echo $PPID $(cat .receipt)")).split()
    heap = re.search(r"(\w+)-(\w+) .*\[heap\]", Path(f"/proc/{shell}/maps").read_text())
    start, end = (int(address, 16) for address in heap.groups())
    with Path(f"/proc/{shell}/mem").open("rb", 0) as memory:
        content = os.pread(memory.fileno(), end - start, start)
    assert b"jit-secret-of-a" in content
    assert receipt.encode() not in content


async def test_a_damaged_archive_costs_a_job_only_its_cache(process):
    process.configure(**KEEPING)
    async with process.prepared() as backend:
        await run_job(process, backend, "web", FILL.format(200_000))
        (archive,) = matches(process.home, "kept/tools-*/files.tar")
        archive.write_bytes(archive.read_bytes()[:100_000])
        assert await run_job(process, backend, "web", f"{OTHER_REF}; {KEPT}") == ""
        assert [cache.contents for cache in await backend.caches()] == ["home"]


async def test_a_cleared_cache_is_not_brought_back_by_a_job_that_had_a_copy(process):
    process.configure(**KEEPING)
    async with process.prepared() as backend:
        await run_job(process, backend, "web", "touch ~/unwanted")
        await backend.start(process.spec("a", cache_key="web", workspace_key="web"))
        await process.take_job("a")
        await backend.clear_caches([cache.name for cache in await backend.caches()])
        assert await process.ask("a", "ls ~") == "unwanted"
    async with process.prepared() as backend:
        await finish(process, backend, "a")
        assert not matches(process.home, "kept/*/")
        assert await run_job(process, backend, "web", "ls ~; touch ~/wanted") == ""
        assert await run_job(process, backend, "web", "ls ~") == "wanted"


@pytest.mark.parametrize("home", ["fresh", "repo", "account"])
async def test_home_is_at_one_path_from_the_workspace(process, home):
    process.configure(home=home)
    async with process.prepared() as backend:
        await backend.start(process.spec("persistent", **PERSISTENT))
        for name in "abc":
            await backend.start(process.spec(name, cache_key="web", workspace_key="web"))
        for name in ("persistent", *"abc"):
            assert await process.ask(name, 'cd ~ && echo "${HOME#$OLDPWD}"') == "/_home"


@pytest.mark.parametrize(("home", "key"), [("fresh", "web"), ("repo", None)])
async def test_a_fresh_home_and_tmpdir_go_with_their_job(process, home, key):
    process.configure(home=home)
    async with process.prepared() as backend:
        await backend.start(process.spec("a", cache_key=key))
        await backend.start(process.spec("b", cache_key=key))
        places = [(await process.ask(name, "echo $HOME $TMPDIR")).split() for name in "ab"]
        with socket.socket(socket.AF_UNIX) as server:
            server.bind(f"{places[0][1]}/.org.chromium.Chromium.XXXXXX.SingletonSocket")
        await finish(process, backend, "a")
    assert [[Path(path).is_dir() for path in each] for each in places] == [[False] * 2, [True] * 2]


async def test_the_accounts_home_is_linked_to_or_given_whole(process, monkeypatch):
    account = process.folder / "account"
    (account / ".cargo/bin").mkdir(parents=True)
    (account / ".cargo/bin/cargo").touch()
    (account / ".npmrc").touch()
    monkeypatch.setenv("HOME", str(account))
    process.configure(**KEEPING, home_links=["~/.cargo/", ".cargo/bin", ".missing"])
    async with process.prepared() as backend:
        for _ in range(2):
            seen = await run_job(process, backend, "web", "ls -A ~; ls ~/.cargo/bin")
            assert seen.split() == [".cargo", "cargo"]
        process.configure(home_links=[])
        assert await run_job(process, backend, "web", "ls -A ~") == ""
        process.configure(home="account")
        assert await run_job(process, backend, "web", "cd ~; pwd -P") == str(account)
    assert [path.name for path in (account / ".cargo").iterdir()] == ["bin"]
    with pytest.raises(ValidationError, match="not a path inside a home"):
        process.configure(home_links=["../root"])


@pytest.mark.parametrize(
    ("host", "complaint"),
    [({"home": "account"}, "needs one shared user"), ({"home_links": [".nvm"]}, "~tools/.nvm")],
)
def test_a_group_has_no_home_of_its_own(process, host, complaint):
    with pytest.raises(ValidationError, match=complaint):
        process.configure(run_as="%jobs", **host)


async def test_each_job_on_a_persistent_runner_finds_its_home_and_an_empty_tmpdir(process):
    rules = {"REPOS": "*", "EVENTS": "*", "PUBLIC": "allow", "FORKS": "allow"}
    env = {f"STABLEHAND_GUARD_{name}": value for name, value in rules.items()}
    event = process.folder / "event.json"
    event.write_text('{"repository": {"private": true}}')
    env |= {"GITHUB_REPOSITORY": "a/b", "GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": event}

    async def only_the_present_one_is_left():
        await backend.instances()
        return await process.ask("a", "ls $TMPDIR/..") == "tmp"

    async with process.prepared() as backend:
        await backend.start(process.spec("a", env, **PERSISTENT))
        await process.ask("a", "touch $TMPDIR/first ~/warm")
        await process.take_job("a")
        assert await process.ask("a", 'sh "$ACTIONS_RUNNER_HOOK_JOB_STARTED"; ls $TMPDIR') == ""
        await process.end_job("a")
        await eventually(only_the_present_one_is_left)
        await backend.halt("a")
        await backend.start(process.spec("a", jit_config=None))
        assert await process.ask("a", "ls ~") == "warm"
        await backend.stop("a")
    assert not await process.traces("a")


async def test_a_job_reads_the_guards_files_and_gets_the_proxy_and_authority(root_daemon):
    rig, repos = root_daemon, "\n".join(str(10**9 + id) for id in range(12_500))
    async with rig.prepared() as backend:
        rig.network = Network("http://me:pw@proxy.test:3128", (".internal",), "OUR AUTHORITY")
        await backend.start(rig.spec("a", files={"repos": repos}))
        assert await rig.ask("a", "cat $STABLEHAND_GUARD_FILES/repos") == repos
        assert await rig.ask("a", "echo $https_proxy") == rig.network.proxy
        assert await rig.ask("a", "tail -n 1 $NODE_EXTRA_CA_CERTS") == "OUR AUTHORITY"


@pytest.mark.parametrize(("limit", "kept"), [("300kB", 1), ("100kB", 0)])
async def test_a_tool_cache_over_its_limit_is_not_kept(process, limit, kept):
    process.configure(tool_cache_size=limit, min_free_disk=0)
    async with process.prepared() as backend:
        await run_job(process, backend, "web", FILL.format(200_000))
    assert len(matches(process.home, "kept/*/files.tar")) == kept


async def test_caches_give_way_to_the_budget_the_disk_floor_and_age(process, monkeypatch):
    async def kept_are(*keys):
        return (await backend.report()).caches == set(keys)

    process.configure(**KEEPING | {"cache_budget": "500kB", "home": "fresh"})
    async with process.prepared() as backend:
        for key in "abac":
            await run_job(process, backend, key, FILL.format(200_000))
        assert await kept_are("a", "c")
        await backend.start(process.spec("busy", cache_key="a", workspace_key="a"))
        await process.take_job("busy")
        process.configure(min_free_disk="1000TB")
        await eventually(kept_are)
        assert await process.ask("busy", "ls $RUNNER_TOOL_CACHE") == "tool"
        process.configure(min_free_disk=0)
        await finish(process, backend, "busy")
        assert await kept_are("a")
        monkeypatch.setattr(eviction, "UNUSED_LIFETIME", -1)
        await eventually(kept_are)
        await eventually(lambda: not matches(process.home, "kept/*/"))


def test_the_least_recently_used_go_first_unless_one_alone_is_too_large():
    def cache(name, size, used_at):
        return KeptCache(name, "key", "home", "", size, used_at)

    caches = [cache("new", 4, 3), cache("old", 4, 2)]
    assert evictions(caches, budget=8, shortfall=0, now=9) == []
    assert evictions(caches, budget=8, shortfall=1, now=9) == ["old"]
    assert evictions(caches, budget=3, shortfall=0, now=9) == ["old", "new"]
    assert evictions([*caches, cache("huge", 9, 4)], budget=8, shortfall=0, now=9) == ["huge"]
    assert disk_shortfall(Disk("/", True, 500, 100), 100) > 0 == disk_shortfall(None, 100)


async def test_read_only_folders_in_a_cache_are_counted_reused_and_removed(sudo_daemon):
    lock = "cd $RUNNER_TOOL_CACHE; mkdir -p a/b; mv tool a/b; chmod 0 a/b; chmod 500 a ."
    sudo_daemon.configure(**KEEPING)
    async with sudo_daemon.prepared() as backend:
        await run_job(sudo_daemon, backend, "web", f"{FILL.format(200_000)}; ({lock})")
        replace = "(cd $RUNNER_TOOL_CACHE; mv a/b/tool .; rm -r a; ls)"
        assert await run_job(sudo_daemon, backend, "web", f"{replace}; ({lock})") == "tool"
    sudo_daemon.configure(cache_budget="150kB")
    async with sudo_daemon.prepared():
        await eventually(lambda: not matches(sudo_daemon.home, "*/tools-*"))


async def test_a_home_that_any_branch_could_write_is_given_to_no_job(process):
    process.configure(**KEEPING)
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.ask("a", "true")
    lent, idle = (process.home / f"caches/home-0123456789ab-{number}" for number in (1, 2))
    for cache in (lent, idle):
        (cache / "files").mkdir(parents=True)
        (cache / "files/usercustomize.py").touch()
        (cache / "cache.json").write_text('["web", 4096, 1e12]')
    path = process.state / "runners/local/a/record.json"
    now = json.loads(path.read_text())
    record = {key: now[key] for key in ("slot", "uid", "temporary", "pid", "started")}
    path.write_text(json.dumps(record | {"cache_key": "web", "home": str(lent)}))
    async with process.prepared() as backend:
        await eventually(lambda: not idle.exists())
        assert lent.exists()
        await process.take_job("a")
        await finish(process, backend, "a")
        assert not lent.exists()
        assert await run_job(process, backend, "web", KEPT) == ""


async def test_a_runner_of_the_first_release_is_adopted_and_its_shared_caches_go(process):
    async with process.prepared() as backend:
        await backend.start(process.spec("a"))
        await process.take_job("a")
        await process.ask("a", "sleep 600 & true")
    lent, idle = (process.home / f"tools/0123456789abcdef-{number}/cache" for number in (1, 2))
    for cache in (lent, idle):
        cache.mkdir(parents=True)
    path = process.state / "runners/local/a/record.json"
    now = json.loads(path.read_text())
    record = {key: now[key] for key in ("uid", "package", "pid", "started")}
    progress = {"listened": False, "took_job": False, "in_job": False}
    path.write_text(
        json.dumps(record | {"box": now["slot"], "tools": str(lent.parent), "progress": progress})
    )
    async with process.prepared() as backend:
        assert (await instance(backend, "a")).phase is Phase.WORKING
        await eventually(lambda: not idle.exists())
        assert lent.exists()
        await finish(process, backend, "a")
    assert not lent.exists()
    assert not process.processes("a")
    assert not list(process.home.glob("slots/*"))
