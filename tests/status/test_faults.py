"""Each fault is named alike on every surface, and clears after its repair without a restart.

A fault is a generator: it breaks something, yields what must be said, and then repairs it.
"""

import asyncio
import os
import subprocess
from dataclasses import dataclass

import pytest
from prometheus_client.parser import text_string_to_metric_families

from app.status.alerts.messages import as_text
from app.store.errors import StoreError
from app.store.settings import StoredSettings
from tests.store.test_disk_faults import disk, fill  # noqa: F401
from tests.support.cli import Cli
from tests.support.web import Document, Visitor

FAULTS = {}


@dataclass
class Said:
    key: str
    words: tuple[str, ...]
    within: float = 60
    fatal: bool = False
    lapses: bool = False


def fault(**config):
    return lambda scenario: FAULTS.setdefault(scenario.__name__, (scenario, config))


def run(h, *arguments):
    return asyncio.to_thread(Cli(h.config_path), *arguments)


@fault()
async def every_runner_crashes_at_start(h):
    crashes = h.sim.faults.break_runners("crash-at-start")
    job = h.sim.queue(h.repo, ["build"])
    await h.clock.until(lambda: crashes.struck >= 2, 90)
    h.sim.runs.cancel(job.run)
    await h.clock.until(lambda: not h.services.scaler.snapshot.runners, 90)
    [backoff] = h.services.scaler.snapshot.backoffs.values()
    last_words = backoff.output.strip().splitlines()[0]
    yield Said("pool:build:launch:local", ("pool build fail to start on local", "exited with code"))
    assert last_words in (await run(h, "doctor")).out and last_words in await text_of(h, "/doctor")
    assert "Try now" in await text_of(h, "/")
    page = await (await Visitor.sign_in(h)).submit("/doctor/launch", pool="build")
    assert "was listening" not in page.text and "fail to start" in page.text
    assert (await run(h, "try")).code == 1
    crashes.clear()
    assert "was listening on local" in (await run(h, "try")).out
    assert not await problems(h)


@fault()
async def runners_hang_at_start(h):
    hang = h.sim.faults.break_runners("never-connect")
    h.sim.queue(h.repo, ["build"])
    yield Said("pool:build:launch:local", ("pool build hang at start on local",), within=180)
    hang.clear()
    await h.call("DELETE", f"/api/v1/runners/{(await h.runners())[0]['key']}")


@fault()
async def runners_die_in_mid_job(h):
    h.sim.faults.break_runners("crash-mid-job", times=2)
    jobs = [h.sim.queue(h.repo, ["build"], duration=None) for _ in range(2)]
    await h.clock.until(lambda: len(h.services.monitor.job_states().deaths) == 2, 30, step=0)
    words = ("2 runners of pool build died in mid-job on local",)
    yield Said("pool:build:deaths:local", words, lapses=True)
    status, job = await h.get("/api/v1/status"), await h.get(f"/api/v1/jobs/{jobs[0].id}")
    assert (status["running"], status["lost"], job["standing"]) == (0, 2, "lost")
    assert "Its runner died" in (await run(h, "why", job["id"])).out
    assert "Runner died 2" in await text_of(h, "/queue?standing=lost")
    assert f"/runners/{job['runner']}/log" in await h.get(f"/jobs/{job['id']}")
    for each in jobs:
        h.sim.runs.complete(each, "failure")
    h.sim.queue(h.repo, ["build"])


@fault()
async def adopted_runners_are_offline(h):
    folder = h.folder / "fleet" / "mini"
    await h.sim.releases.hand_register(folder, h.repo, ["mac"])
    h.configure(hosts={"local": {"runner_dirs": ["fleet/*"]}})
    await h.clock.until(lambda: h.services.scaler.snapshot.runners, 90)
    yield Said("host:local:offline", ("1 of 1 runner on local is offline", f"start in {folder}"))
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    await asyncio.create_subprocess_exec(folder / "bin/Runner.Listener", "run", cwd=folder, **quiet)


@fault()
async def the_only_host_is_drained(h):
    await run(h, "hosts", "drain", "local")
    yield Said("host:local:drained", ("Host local is drained", "hosts resume local"))
    await run(h, "hosts", "resume", "local")


@fault()
async def the_hosts_disk_is_short(h):
    h.configure(hosts={"local": {"min_free_disk": "900TB"}})
    yield Said("host:local:blocked", ("Host local can start no runner", "below 900TB"))
    h.configure(hosts={"local": {"min_free_disk": "1MB"}})


@fault()
async def an_engine_is_down(h):
    h.configure(hosts={"box": {"backend": "docker", "url": f"unix://{h.folder}/none.sock"}})
    yield Said("host:box:down", ("Host box is down", "Check that the engine runs"))
    h.configure(hosts={"box": None})


@fault()
async def every_delivery_has_a_wrong_signature(h):
    h.sim.app.webhook_secret = "another"
    job = h.sim.queue(h.repo, ["ubuntu-latest"], duration=None)
    yield Said("webhook:signature", ("deliveries are refused", f"{h.folder}/secret"))
    assert "Deliveries arrive" not in await text_of(h, "/github")
    (h.folder / "secret").write_text("another")
    await h.clock.until(lambda: h.services.settings.credentials.webhook_secret == b"another", 30)
    h.sim.runs.cancel(job.run)


@fault()
async def github_is_down(h):
    outage = h.sim.faults.fail(503)
    yield Said("github:down", ("GitHub is down", "503"))
    await h.clock.until(lambda: not h.services.demand.repos.complete, 60)
    assert "No poll works now" in await text_of(h, "/github")
    outage.clear()


@fault()
async def github_limits_requests(h):
    limit = h.sim.faults.fail("secondary")
    yield Said("github:limiting", ("GitHub is limiting our requests", "The next try is at"))
    limit.clear()


@fault()
async def the_key_is_refused(h):
    refusal = h.sim.faults.fail(401)
    yield Said("credentials:refused", ("does not accept the App's key",))
    refusal.clear()


@fault()
async def one_repo_cannot_be_read(h):
    repo = h.sim.add_repo("acme/api")
    failure = h.sim.faults.fail(500, repo=repo)
    yield Said("github:repos", ("1 repo cannot be read", "acme/api"))
    failure.clear()


@fault()
async def the_app_is_suspended(h):
    h.sim.suspend(h.installation)
    yield Said("installation:suspended:acme", ("The App is suspended on acme",))
    h.sim.unsuspend(h.installation)


@fault()
async def billing_is_blocked(h):
    h.repo.owner.billing_blocked = True
    jobs = [h.sim.queue(h.repo, ["ubuntu-latest"]) for _ in range(3)]
    link = f"{h.sim.web_url}/acme/web/actions/runs/"
    await h.clock.until(lambda: all(job.conclusion for job in jobs), 30)
    yield Said("github:unstarted:acme", ("without starting them", "billing", link))
    h.repo.owner.billing_blocked = False
    h.sim.queue(h.repo, ["ubuntu-latest"])


@fault(state_dir="disk/state")
async def the_databases_disk_is_full(h):
    fill(h.folder / "disk")
    h.sim.queue(h.repo, ["ubuntu-latest"], name="x" * 200)
    yield Said("database:failing", ("The database's disk is full", "stablehand.db"), fatal=True)
    (h.folder / "disk/filler").unlink()


@fault()
async def the_database_is_damaged(h):
    database = h.services.database
    await h.set("poll.budget_share", 0.4)
    await database.write("PRAGMA wal_checkpoint(TRUNCATE)")
    [[page]] = await database.read("SELECT rootpage FROM sqlite_master WHERE name = 'settings'")
    file = os.open(database.path, os.O_RDWR)
    sound = os.pread(file, 4096, (page - 1) * 4096)
    os.pwrite(file, b"\xff" * 4096, (page - 1) * 4096)
    await database.read("PRAGMA shrink_memory")
    with pytest.raises(StoreError):
        await StoredSettings(database).load()
    yield Said("database:failing", ("The database is damaged", "restore a backup"), fatal=True)
    os.pwrite(file, sound, (page - 1) * 4096)
    os.close(file)


@fault()
async def a_typo_is_saved(h):
    h.configure(hosts={"local": {"celing": 8}})
    yield Said("settings:config", ("config file was not loaded", "celing"))
    h.configure(hosts={"local": {"celing": None}})


@fault()
async def a_stored_value_hides_the_files(h):
    await h.set("hosts.local.ceiling", 5)
    h.configure(hosts={"local": {"ceiling": 3}})
    yield Said("settings:hidden:hosts.local.ceiling", ("stored as 5, which hides 3",))
    h.configure(hosts={"local": {"ceiling": 5}})


@fault(pools={"build": {"repos": ["acme/web"]}})
async def a_named_repo_is_renamed(h):
    h.sim.rename(h.repo, "site")
    yield Said("pool:build:renamed", ("acme/web in its repos is out of date", "Write acme/site"))
    h.configure(pools={"build": {"repos": ["acme/site"]}})


@fault()
async def forks_run_as_the_daemons_user(h):
    h.configure(pools={"build": {"allow_forks": True}})
    yield Said("isolation:shared-user:local", ("forks that pool build allows", "trust_jobs"))
    h.configure(pools={"build": {"allow_forks": None}})


@fault(alerts={"wait_over": "3m"}, pools={"build": {"max": 0}})
async def a_job_waits_too_long(h):
    job = h.sim.queue(h.repo, ["build"], name="compile")
    await h.clock.skip(120, step=5)
    assert not await problems(h)
    yield Said("queue:pool-limit", ("1 job is waiting for room", "compile in acme/web"), 120)
    h.sim.runs.cancel(job.run)


async def problems(h):
    return (await h.get("/api/v1/problems"))["problems"]


async def text_of(h, path):
    return Document(await h.get(path)).text


async def keys_in_metrics(h):
    families = text_string_to_metric_families(await h.get("/metrics"))
    [family] = (f for f in families if f.name == "stablehand_problem_since_timestamp_seconds")
    return {sample.labels["key"] for sample in family.samples}


@pytest.fixture
def sent(monkeypatch):
    """test_alerts.py covers delivery, which costs a process for each message."""
    messages = []

    async def send(_url, message, _network):
        if message:  # Without one, the URL is only checked.
            messages.append(message)

    monkeypatch.setattr("app.status.alerts.alerter.send", send)
    monkeypatch.setattr("app.status.monitor.START_UP", 0)
    return messages


@pytest.mark.parametrize("name", FAULTS)
async def test_a_fault_is_named_everywhere_and_clears(hurried, sent, name, request):
    h, (scenario, config) = hurried, FAULTS[name]
    if "state_dir" in config:
        h.state_dir = request.getfixturevalue("disk") / "state"
    h.configure(alerts={"urls": ["json://127.0.0.1"], "after": "4s"})
    async with h.running(**config):
        monitor = h.services.monitor
        await h.clock.until(lambda: monitor.assess().verdict.level == "ok", 30)
        steps = scenario(h)
        said = await anext(steps)

        def alerts(*kinds):
            return "\n".join(message.body for message in sent if message.kind in kinds)

        def is_told():
            found = [p for p in monitor.assess().problems if p.key == said.key]
            return found and as_text(found[0].headline) in alerts("failure", "warning")

        await h.clock.until(is_told, said.within)
        await is_on_every_surface(h, said)
        assert not await anext(steps, None)

        await h.clock.until(lambda: monitor.assess().verdict.level == "ok", 240, step=2)
        await h.clock.until(lambda: alerts("info" if said.lapses else "success"), 60)
        assert "All is well" in await text_of(h, "/")
        assert "All is well" in (await run(h, "doctor")).out
        assert (await h.get("/healthz"))["ok"] and not await keys_in_metrics(h)


async def is_on_every_surface(h, said):
    listed = {problem["key"]: problem for problem in await problems(h)}
    assert listed.keys() == {said.key}
    problem, verdict = listed[said.key], (await h.get("/api/v1/status"))["verdict"]
    assert 0 <= h.clock.now() - problem["since"] < 300
    assert verdict["level"] == {"error": "bad", "warning": "warn"}[problem["level"]]
    doctor, status = await run(h, "doctor"), await run(h, "status")
    assert (doctor.code, status.code) == (problem["level"] == "error", 0)
    surfaces = {
        "problems": f"{problem['summary']} {problem['next_step']}",
        "verdict": f"{verdict['sentence']} {verdict['next_step']}",
        "status": status.out,
        "doctor": doctor.out,
    }
    for path in {"/", "/doctor", *{problem["path"]} & {"/github"}}:
        surfaces[path] = await text_of(h, path)
    for surface, text in surfaces.items():
        assert all(words in text.replace("`", "") for words in said.words), (surface, text)
        assert "All is well" not in text
    assert said.key in await keys_in_metrics(h)
    health = await h.request("GET", "/healthz", token="")
    assert (health.status, (await health.json())["problems"]) == (
        503 if said.fatal else 200,
        len(listed),
    )


async def test_a_runner_that_dies_before_github_names_its_job_is_a_death_too(hurried):
    h = hurried
    async with h.running():
        h.sim.faults.break_runners("crash-mid-job")
        job = h.sim.queue(h.repo, ["build"], duration=None)
        h.sim.webhooks.hold = True
        h.sim.faults.stall(path="/actions/runs$")

        def is_gone():
            return any(runner.state == "gone" for runner in h.services.scaler.snapshot.runners)

        await h.clock.until(is_gone, 30, step=0)
        for delivery in h.sim.webhooks.take():
            await h.sim.webhooks.deliver(delivery)
        await h.clock.until(lambda: job.id in h.services.monitor.job_states().deaths, 10, step=0)
