import asyncio
import json
import os
import sqlite3
import time
from contextlib import closing

from app.simulator import JobSpec
from tests.support.waiting import eventually
from tests.support.web import PAGES, Document, Visitor, read_token

MARKUP = '"><marquee onx=1>{{7*7}}</title></svg>`<b>`'


async def until_shown(visitor, path, words):
    async def shown():
        page = await visitor.read(path)
        return words in page.text and page

    return await eventually(shown)


async def test_strangers_text_stays_text_and_secrets_stay_out(stable):
    await stable.start(autoscale="dry-run", pools={"build": {"env": {"KEY": "a-job-secret"}}})
    specs = JobSpec(MARKUP, [MARKUP]), JobSpec("\x1b[2J\u202egnp.exe é", ["build"])
    run = stable.sim.runs.create(stable.repo, *specs, branch=MARKUP, workflow=MARKUP)
    job = await stable.until_cause(run.jobs[0], "label-mismatch")
    # GitHub allows no such repo name and the feeds refuse one, but the pages do not rely on that.
    await stable.stop()
    stable.sim.faults.stall()
    with closing(sqlite3.connect(stable.state_dir / "stablehand.db")) as database, database:
        database.execute("UPDATE repos SET name = ?", [f"acme/{MARKUP}"])
    await stable.start()
    assert "<" not in (await stable.get(f"/api/v1/jobs/{job['id']}"))["url"]
    visitor = await Visitor.sign_in(stable)
    with_the_job = ["/", "/queue", f"/jobs/{job['id']}", f"/why?q={run.id}"]
    for path in [*PAGES, *with_the_job, f"/queue?repo={MARKUP}&path={MARKUP}&page=2"]:
        page = await visitor.read(path)
        assert not {"marquee", "b"} & {tag for tag, _ in page.tags}, path
        assert not page.values("onx")
        assert MARKUP in page.text or path not in with_the_job
        assert not {"\x1b", "\u202e"} & set(page.text + "".join(page.values("aria-label")))
    assert r"\x1b[2J\u202egnp.exe é" in (await visitor.read("/queue")).text

    secrets = [stable.token, read_token(stable), stable.app.webhook_secret, "a-job-secret"]
    secrets.append(stable.app.pem.splitlines()[1])
    api = [f"/api/v1/{name}" for name in ("settings", "status", "github", "hosts", "admission")]
    said = [await (await stable.request("GET", path)).text() for path in [*PAGES, *api, "/metrics"]]
    assert not [secret for secret in secrets if secret in "".join([*said, stable.log])]


async def test_an_adopted_fleet_shows_its_runners_and_who_is_held(stable):
    await stable.sim.releases.hand_register(stable.folder / "old", stable.repo, ["xcode"], "mini")
    await stable.start(
        pools=None, hosts={"local": {"runner_dirs": ["old"]}}, admission={"mode": "enforce"}
    )
    visitor = await Visitor.sign_in(stable)
    await until_shown(visitor, "/runners", "Hooks: 0 of 1")
    [runner] = await stable.until_runners(1, "offline")
    assert (runner["name"], runner["kind"], runner["target"]) == ("mini", "adopted", "acme/web")

    folder, entry = stable.root / "admission", f"line.1.{os.getpid()}.1"
    line = {"at": time.time(), "decision": "held", "entry": entry, "owner_kind": "worker"}
    line |= {"waited_s": 0, "ran_s": 0, "runner": MARKUP, "repo": MARKUP, "job": MARKUP}
    (folder / "slots" / entry).touch()
    (folder / "admission.ndjson").write_text(f"{json.dumps(line)}\n")
    page = await until_shown(visitor, "/runners", "Held, place 1")
    assert MARKUP in page.text
    assert not page.values("onx")
    assert (await stable.get("/api/v1/admission"))["counts"] == {"held": 1}


async def test_runners_and_hosts_are_run_by_forms_without_javascript(stable):
    await stable.start(hosts={"local": {"ceiling": 1}})
    visitor = await Visitor.sign_in(stable)
    await until_shown(visitor, "/", "All is well")
    await until_shown(visitor, "/runners", "Ready")
    add = {"pool": "build", "target": "ACME/web", "host": ""}
    assert "is starting on local" in (await visitor.submit("/runners", **add)).text
    assert "is starting on local" not in (await visitor.read("/runners")).text

    refused = await visitor.submit("/runners", **add)
    assert "at the ceiling of 1" in refused.text
    assert "ACME/web" in refused.values("value")
    await visitor.submit("/runners", **add, force="on")
    first, second = await stable.until_runners(2, "idle")

    assert "being removed" in (await visitor.submit("/runners/remove", name=first["key"])).text
    await stable.call("DELETE", f"/api/v1/runners/{second['key']}")
    await stable.until_runners(0)
    assert "no runner" in (await visitor.submit("/runners/remove", name="nobody")).text
    assert "Drained" in (await visitor.submit("/hosts/drain", name="local")).text
    assert "by hand" in (await visitor.read("/decisions")).text


async def test_trouble_reaches_the_page_with_its_evidence(stable):
    await stable.start()
    visitor = await Visitor.sign_in(stable)
    await until_shown(visitor, "/", "All is well")

    outage = stable.sim.faults.fail(503)
    page = await until_shown(visitor, "/", "GitHub is down")
    assert "WaitingUnknown" in page.text
    assert (await stable.get("/healthz"))["ok"]
    outage.clear()

    stable.sim.faults.break_runners("crash-at-start")
    stable.sim.queue(stable.repo, ["build"])
    page = await until_shown(visitor, "/runners", "The runner's last output")
    failing = (await stable.get("/api/v1/hosts"))["failing"]
    assert " ".join("".join(launch["output"] for launch in failing).split()) in page.text
    await until_shown(visitor, "/", "Runners of pool build fail to start on local.")

    stable.sim.accept(stable.installation, {"actions": "read", "metadata": "read"})
    await until_shown(visitor, "/github", "Missing permissions: administration: write")

    stable.config_path.write_text("autoscale = ")
    await until_shown(visitor, "/settings", "the old settings stay")


async def test_settings_are_edited_as_text_and_a_contradicted_one_can_be_reset(stable):
    await stable.start(autoscale="off", pools={"spare": {"labels": ["spare"], "max": 3}})
    visitor = await Visitor.sign_in(stable)
    for key, text, value in [
        ("pools.build.labels", " gpu,  large ", ["gpu", "large"]),
        ("pools.build.labels", "", []),
        ("pools.spare.max", "", None),
        ("hosts.local.block_on_pressure", "true", True),
        ("hosts.local.min_free_disk", "2 gb", "2GB"),
    ]:
        assert f"{key} is now" in (await visitor.submit("/settings", key=key, value=text)).text
        assert (await stable.get(f"/api/v1/settings/{key}"))["value"] == value
    for key, text, words in [
        ("poll.interval", "soon", "is not a duration"),
        ("pools.build.schedule", "[{", "not valid JSON"),
        ("hosts.local.run_as", "root", "file only"),
    ]:
        assert words in (await visitor.submit("/settings", key=key, value=text)).text

    await stable.set("pools.spare.max", 1)
    stable.configure(pools={"spare": {"min": 2, "repos": ["acme/web"]}})
    await until_shown(visitor, "/settings", "pools.spare.max is set aside")
    page = await visitor.submit("/settings", key="pools.spare.max", reset="yes")
    assert "set aside" not in page.text


async def test_a_path_prefix_works_whether_or_not_the_proxy_strips_it(stable):
    await stable.start(autoscale="off", public_url="https://example.com/ci")
    visitor = await Visitor.sign_in(stable)
    assert (visitor.cookie["path"], visitor.cookie["secure"]) == ("/ci", True)
    for path in [*PAGES, "/ci", "/ci/queue?repo=a%20b"]:
        links = (await visitor.read(path)).values("href", "src", "action", "data-events")
        assert all(link.startswith(("/ci/", "#", "?", stable.sim.web_url)) for link in links), path
    assert "is now" in (await visitor.submit("/ci/settings", key="autoscale", value="off")).text

    refused = await stable.request("GET", "/ci/queue", token="")
    assert (refused.status, Document(await refused.text()).values("value")) == (401, ["/queue"])
    assert "error" in await (await stable.request("GET", "/ci/api/v1/status", token="")).json()


async def test_streams_end_at_shutdown_and_sessions_survive_it(stable):
    await stable.start(autoscale="off")
    visitor, leaver = await Visitor.sign_in(stable), await Visitor.sign_in(stable)
    await leaver.request("POST", "/sign-out", data={"csrf": await leaver.csrf()})
    bearer = {"Authorization": f"Bearer {stable.token}"}
    async with stable.http.get(f"{stable.url}/events", headers=bearer) as stream:
        assert stream.headers["X-Accel-Buffering"] == "no"
        assert b"data: changed" in await stream.content.readuntil(b"\n\n")
        # A stream that had to be cut off would raise here.
        assert (await asyncio.gather(stable.stop(), stream.read()))[0] == 0
    await stable.start()
    assert (await leaver.request("GET", "/decisions")).status == 401
    assert "is now" in (await visitor.submit("/settings", key="autoscale", value="off")).text

    with closing(sqlite3.connect(stable.state_dir / "stablehand.db")) as database:
        database.executescript("DROP TABLE decisions")
    for path in ("/api/v1/decisions", "/decisions"):
        reply = await stable.request("GET", path)
        assert reply.status == 503
        assert "The database is not available" in await reply.text()


async def test_a_schedule_that_warms_no_repo_yet_says_so_beside_the_runners(hurried):
    days = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
    window = {"days": days, "start": "08:00", "end": "08:00", "min": 2}  # always open
    async with hurried.running(pools={"build": {"schedule": [window]}}):
        assert "No runner is started until a repo has run a job" in await hurried.get("/runners")
