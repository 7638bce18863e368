"""What a job has to itself, and what is kept for the next one."""

import json
import socket
from pathlib import Path

import pytest
from pydantic import ValidationError

from app.backends import eviction
from app.backends.eviction import KeptCache, disk_shortfall, evictions
from app.model.instance import Phase
from app.network import Network
from tests.backends.processes import PERSISTENT, finish, instance
from tests.support.folders import matches
from tests.support.waiting import eventually

FILL = 'head -c {} /dev/urandom >"$RUNNER_TOOL_CACHE/tool"'
KEPT = 'find "$RUNNER_TOOL_CACHE" "$HOME" -type f'


@pytest.fixture(autouse=True)
def _homes_as_on_linux(monkeypatch):
    monkeypatch.setattr("psutil.MACOS", False)


async def run_job(rig, backend, key, command):
    await backend.start(rig.spec("job", cache_key=key))
    answer = await rig.ask("job", command)
    await finish(rig, backend, "job")
    return answer


async def test_tools_and_home_are_kept_for_one_key_and_one_job_at_a_time(process):
    async with process.prepared() as backend:
        made = await run_job(process, backend, "ci/1", f"{FILL.format(1)}; touch ~/.npmrc; {KEPT}")
    async with process.prepared() as backend:
        assert (await backend.report()).caches == {"ci/1"}
        for name, key in (("release", "release/1"), ("second", "ci/1"), ("beside", "ci/1")):
            await backend.start(process.spec(name, cache_key=key))
        assert len(made.split()) == 2
        assert await process.ask("second", KEPT) == made
        assert await process.ask("beside", KEPT) == await process.ask("release", KEPT) == ""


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
    process.configure(home_links=["~/.cargo/", ".cargo/bin", ".missing"])
    async with process.prepared() as backend:
        for _ in range(2):
            seen = await run_job(process, backend, "web", "ls -A ~; ls ~/.cargo/bin")
            assert seen.split() == [".cargo", "cargo"]
        process.configure(home_links=[])
        assert await run_job(process, backend, "web", "ls -A ~") == ""
        process.configure(home="account")
        assert await run_job(process, backend, "web", "echo $HOME") == str(account)
    assert [path.name for path in (account / ".cargo").iterdir()] == ["bin"]
    with pytest.raises(ValidationError, match="not a path inside the home"):
        process.configure(home_links=["../root"])


async def test_each_job_on_a_persistent_runner_finds_its_home_and_an_empty_tmpdir(process):
    rules = {"REPOS": "*", "EVENTS": "*", "PUBLIC": "allow", "FORKS": "allow"}
    env = {f"STABLEHAND_GUARD_{name}": value for name, value in rules.items()}
    event = process.folder / "event.json"
    event.write_text('{"repository": {"private": true}}')
    env |= {"GITHUB_REPOSITORY": "a/b", "GITHUB_EVENT_NAME": "push", "GITHUB_EVENT_PATH": event}

    async def only_the_present_one_is_left():
        await backend.report()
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


@pytest.mark.parametrize(("limit", "kept"), [("500kB", 2), ("300kB", 1), ("100kB", 0)])
async def test_a_repos_tool_caches_together_stay_under_the_cap(process, limit, kept):
    process.configure(tool_cache_size=limit)
    async with process.prepared() as backend:
        for name in "ab":
            await backend.start(process.spec(name, cache_key="web"))
            await process.ask(name, FILL.format(200_000))
        for name in "ba":
            await backend.stop(name)
    assert len(matches(process.home, "caches/*/files/tool")) == kept


async def test_idle_caches_give_way_to_the_budget_the_disk_floor_and_age(process, monkeypatch):
    async def kept_are(*keys):
        return (await backend.report()).caches == set(keys)

    process.configure(cache_budget="500kB", home="fresh")
    async with process.prepared() as backend:
        for key in "abac":
            await run_job(process, backend, key, FILL.format(200_000))
        assert await kept_are("a", "c")
        await backend.start(process.spec("busy", cache_key="a"))
        process.configure(min_free_disk="1000TB")
        await eventually(lambda: kept_are("a"))
        assert await process.ask("busy", "ls $RUNNER_TOOL_CACHE") == "tool"
        process.configure(min_free_disk=0)
        await backend.stop("busy")
        assert await kept_are("a")
        monkeypatch.setattr(eviction, "UNUSED_LIFETIME", -1)
        await eventually(kept_are)
        await eventually(lambda: not list(process.home.glob("caches/*")))


def test_the_least_recently_used_go_first_unless_one_alone_is_too_large():
    caches = [KeptCache("new", 4, 3), KeptCache("old", 4, 2), KeptCache("lent", 4, 1, in_use=True)]
    assert evictions(caches, budget=12, shortfall=0, now=9) == []
    assert evictions(caches, budget=12, shortfall=1, now=9) == ["old"]
    assert evictions(caches, budget=7, shortfall=0, now=9) == ["old", "new"]
    assert evictions([*caches, KeptCache("huge", 13, 4)], budget=12, shortfall=0, now=9) == ["huge"]
    assert disk_shortfall(free=100, floor=100) > 0 == disk_shortfall(free=None, floor=100)


async def test_read_only_folders_in_a_cache_are_counted_reused_and_removed(sudo_daemon):
    lock = "cd $RUNNER_TOOL_CACHE; mkdir -p a/b; mv tool a/b; chmod 0 a/b; chmod 500 a ."
    async with sudo_daemon.prepared() as backend:
        await run_job(sudo_daemon, backend, "web", f"{FILL.format(200_000)}; ({lock})")
        replace = "(cd $RUNNER_TOOL_CACHE; mv a/b/tool .; rm -r a; ls)"
        assert await run_job(sudo_daemon, backend, "web", f"{replace}; ({lock})") == "tool"
    sudo_daemon.configure(cache_budget="150kB")
    async with sudo_daemon.prepared():
        await eventually(lambda: not matches(sudo_daemon.home, "*/*/files/a"))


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
