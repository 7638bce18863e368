"""The commands against a running daemon, which they share."""

import asyncio
import socket

import pytest
import pytest_asyncio

from tests.support.cli import Cli
from tests.support.stable import Stable
from tests.support.waiting import eventually

pytestmark = [pytest.mark.asyncio(loop_scope="module"), pytest.mark.xdist_group("commands")]

HOSTILE = "[bold red]x[/oops] \x1b]0;title\x07\nFAKE LINE " + "long" * 40


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stable(tmp_path_factory):
    async with Stable(tmp_path_factory.mktemp("commands")) as stable:
        yield await stable.start(hosts={"local": {"ceiling": 1}})


@pytest.fixture
def run(stable):
    return lambda *arguments: asyncio.to_thread(Cli(stable.config_path), *arguments)


async def test_status_and_why_explain_a_job_and_keep_its_name_inert(stable, run):
    job = stable.sim.queue(stable.repo, ["self-hosted", "biuld"], name=HOSTILE)
    said = await stable.until_cause(job, "label-mismatch")
    for arguments in (["status"], ["why", job.id], ["why", said["url"]]):
        out = (await run(*arguments)).out
        assert "No runner has the labels" in out and "label-mismatch" not in out
        assert str(job.id) in out
        assert r"[bold red]x[/oops] \x1b]0;title\x07\nFAKE LINE " + "long" * 40 in out
    assert said["next_step"] in out
    assert (await run("why", job.id, "--json")).json["jobs"][0]["name"] == HOSTILE
    assert (await run("status", "--json")).json["causes"] == {"label-mismatch": 1}
    assert (await run("why", "1")).failure and (await run("why", "what?&#")).failure


async def test_a_setting_is_set_listed_and_reset(run):
    await run("settings", "set", "poll.interval", "7s")
    line = (await run("settings", "list", "poll.interval")).out.splitlines()[1]
    assert line.split()[:3] == ["poll.interval", "7s", "stored"] and "1s from the file" in line
    await run("settings", "reset", "poll.interval")
    rows = {row["key"]: row for row in (await run("settings", "--json")).json["settings"]}
    assert rows["poll.interval"]["source"] == "file"
    assert "is now empty" in (await run("settings", "set", "pools.build.max", "none")).out
    assert (await run("settings", "--json", "list")).code == 2


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("settings set hosts.local.ceiling -1", "greater than"),
        ("settings set hosts.local.trust_jobs false", "file only"),
        ("settings set hosts.local.celing 3", "did you mean"),
        ("settings list nothing", "no setting"),
        ("runners remove ../hosts/é", "../hosts/é"),
        ("runners add nopool acme/web", "nopool"),
        ("hosts drain elsewhere", "elsewhere"),
    ],
)
async def test_a_refusal_is_one_line(run, command, words):
    assert words in (await run(*command.split())).failure


async def test_a_host_is_drained_and_resumed(run):
    await run("hosts", "drain", "local")
    assert "drained" in (await run("hosts")).out
    await run("hosts", "resume", "local")
    assert not (await run("hosts", "list", "--json")).json["hosts"][0]["drained"]


async def test_runners_are_added_past_the_ceiling_only_by_force_and_removed(stable, run):
    await eventually(lambda: _ready(stable))
    assert (await run("runners", "add", "build", "acme/web")).code == 0
    assert "ceiling" in (await run("runners", "add", "build", "acme/web")).failure
    assert (await run("runners", "add", "build", "ACME/Web", "--force")).code == 0
    first, second = [runner["name"] for runner in await stable.until_runners(2, "idle")]
    listed = (await run("runners")).out
    assert first in listed and second in listed
    assert (await run("runners", "remove", first)).code == 0
    assert (await run("runners", "drain", second)).code == 0
    await stable.until_clean()
    assert (await run("runners", "--json")).json == {"runners": []}


async def test_doctor_starts_a_real_runner_and_removes_it(stable, run):
    await eventually(lambda: _ready(stable))
    outcome = await run("doctor", "--launch", "--json")
    levels = {found["check"]: found["level"] for found in outcome.json["findings"]}
    assert outcome.code == 0 and levels["daemon"] == levels["launch"] == "ok"
    assert [*stable.sim.runners.made.values()][-1].connected_at
    await stable.until_clean()
    assert "pool build" in await stable.get("/doctor")


async def test_open_prints_a_link_that_works_once(stable, run):
    link = (await run("open", "--print")).out.strip()
    replies = [await stable.http.get(link, allow_redirects=False) for _ in range(2)]
    assert [reply.status for reply in replies] == [303, 401]


async def test_open_keeps_the_link_off_the_browsers_command_line(stable, run, monkeypatch):
    opened = []
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr("webbrowser.open", opened.append)
    link = (await run("open")).out.strip()
    page = stable.state_dir / "sign-in.html"
    assert opened == [page.as_uri()] and link in page.read_text()
    assert page.stat().st_mode & 0o077 == 0


async def test_the_token_goes_through_no_proxy(run, monkeypatch):
    with socket.socket() as dead:
        dead.bind(("127.0.0.1", 0))
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{dead.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert (await run("hosts")).code == 0


async def test_commands_do_not_need_the_apps_key(stable, run):
    key = stable.folder / "app.pem"
    away = key.rename(key.with_suffix(".away"))
    outcome = await run("status")
    away.rename(key)
    assert outcome.code == 0


async def _ready(stable):
    status = await stable.get("/api/v1/status")
    return status["complete"] and status["hosts"][0]["state"] == "ready"
