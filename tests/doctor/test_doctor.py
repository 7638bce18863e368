"""`stablehand doctor` with the daemon down, against the simulator."""

import asyncio
import tempfile
import time
from pathlib import Path

import pytest

from app.simulator import Simulator
from tests.support.cli import Cli

HOST = '[hosts.local]\nroot = "runners"\ntrust_jobs = true\nmin_free_disk = 0\n'
POOL = '[pools.build]\nlabels = ["build"]\n'
READS = {"actions": "read", "metadata": "read"}


@pytest.fixture
async def sim():
    async with Simulator() as sim:
        sim.create_app()
        sim.add_repo("acme/web")
        yield sim


@pytest.fixture
def doctor(sim, tmp_path):
    """Runs the doctor on a config, and returns what it found."""

    async def run(config=HOST + POOL, *, github="", app_id=None):
        for name, text in (("app.pem", sim.app.pem), ("secret", sim.app.webhook_secret or "x")):
            (tmp_path / name).touch(mode=0o600)
            (tmp_path / name).write_text(text)
        path = tmp_path / "stablehand.toml"
        path.write_text(
            f'state_dir = "state"\nautoscale = "live"\n[github]\nurl = "{sim.web_url}"\n'
            f'api_url = "{sim.api_url}"\napp_id = {app_id or sim.app.id}\n'
            f'private_key_file = "app.pem"\n{github}\n{config}'
        )
        outcome = await asyncio.to_thread(Cli(path), "doctor", "--json")
        findings = outcome.json["findings"]
        assert outcome.code == any(found["level"] == "problem" for found in findings)
        assert all(found["fix"] for found in findings if found["level"] in ("problem", "warning"))
        return findings

    return run


def said(findings, level, check=""):
    chosen = (f for f in findings if f["level"] == level and f["check"].startswith(check))
    return "\n".join(f"{found['detail']} {found['fix']}" for found in chosen)


async def test_a_sound_installation_passes_and_nothing_is_changed(sim, doctor, tmp_path):
    sim.install("acme")
    findings = await doctor()
    assert not said(findings, "problem")
    passed = {found["check"] for found in findings if found["level"] == "ok"}
    assert passed >= {"credentials", "clock", "webhook", "API budget", "pool build", "paths"}
    assert "not running" in said(findings, "warning", "daemon")
    assert "can read the App's key" in said(findings, "note", "host local")
    assert not (tmp_path / "state").exists() and not (tmp_path / "runners").exists()


async def test_a_runner_group_that_is_wider_than_the_installation_is_named(sim, doctor):
    web, other = sim.repo_names["acme/web"], sim.add_repo("acme/other")
    installation = sim.install("acme", repos=[web])
    group = sim.add_group("acme", "ours", visibility="selected", repos=[web, other])
    default = HOST + POOL + 'scope = "org"\n'
    ours = default + 'runner_group = "ours"\n'
    assert "Default admits every repo of acme" in said(await doctor(default), "warning", "pool")
    assert "ours admits 1 repo of acme without" in said(await doctor(ours), "warning", "pool")
    group.repos.remove(other)
    assert not said(await doctor(ours), "warning", "pool")
    sim.select(installation, None)
    assert not said(await doctor(default), "warning", "pool")


def test_without_an_app_it_points_to_set_up(tmp_path):
    (tmp_path / "stablehand.toml").write_text('state_dir = "state"')
    outcome = Cli(tmp_path / "stablehand.toml")("doctor")
    assert outcome.code == 1
    assert "No GitHub App is set up" in outcome.out and "Fix: Run `stablehand serve`" in outcome.out
    assert outcome.out.splitlines()[-1] == "Found 1 problem and 1 warning."


async def test_the_id_of_another_app_is_found(sim, doctor):
    assert "github.app_id" in said(await doctor(app_id=sim.app.id + 1), "problem", "credentials")


async def test_an_app_that_is_not_installed_or_is_suspended_is_found(sim, doctor):
    assert "/installations/new" in said(await doctor(), "problem", "installation")
    sim.suspend(sim.install("acme"))
    assert "suspended" in said(await doctor(), "problem", "installation")


async def test_a_wrong_clock_is_found(sim, doctor, monkeypatch):
    sim.install("acme")
    monkeypatch.setattr("app.clock.Clock.now", lambda _: time.time() + 3630)
    assert "is 1h ahead of GitHub's" in said(await doctor(), "warning", "clock")


async def test_permissions_are_held_against_each_pool(sim, doctor):
    sim.install("acme", permissions=READS | {"organization_self_hosted_runners": "write"})
    findings = await doctor(HOST + POOL + '[pools.wide]\nscope = "org"\nlabels = ["wide"]\n')
    assert "`administration: write`" in said(findings, "problem", "installation")
    assert "can serve 1 repo" in said(findings, "ok", "pool wide")


async def test_a_runner_group_that_is_missing_or_too_wide_is_found(sim, doctor):
    sim.add_repo("acme/secret")
    sim.install("acme")
    findings = await doctor(
        f'{HOST}[pools.typo]\nscope = "org"\nrunner_group = "gpus"\n'
        '[pools.narrow]\nscope = "org"\nlabels = ["x"]\nrepos = ["acme/web"]\n'
    )
    assert "pools.typo.runner_group" in said(findings, "problem", "pool typo")
    assert "also admits acme/secret" in said(findings, "problem", "pool narrow")


async def test_a_pool_that_can_serve_nothing_is_found(sim, doctor):
    sim.add_repo("acme/site", private=False)
    sim.install("acme")
    findings = await doctor(
        f'{HOST}{POOL}[pools.typo]\nrepos = ["acne/*"]\n[pools.site]\nrepos = ["ACME/Site"]\n'
    )
    assert "acne/*" in said(findings, "problem", "pool typo")
    assert "allow_public" in said(findings, "problem", "pool site")
    assert not said(findings, "warning", "pool build")


@pytest.mark.parametrize(
    ("other", "level", "words"),
    [
        ('labels = ["BUILD"]', "note", "the same labels"),
        ("allow_forks = true", "warning", "fails the jobs that it does not allow"),
        ('labels = ["build", "gpu"]', "note", "Jobs for pool build can also take"),
    ],
)
async def test_pools_that_overlap_are_reported_once(sim, doctor, other, level, words):
    sim.install("acme")
    findings = await doctor(f"{HOST}{POOL}[pools.other]\n{other}\n")
    assert [found["check"] for found in findings].count("overlap") == 1
    assert words in said(findings, level, "overlap")


async def test_tools_on_a_path_under_the_accounts_home_are_pointed_out(sim, doctor):
    sim.install("acme")
    host = f'{HOST}home = "repo"\nenv = {{ PATH = "{Path.home()}/.cargo/bin:/usr/bin" }}\n'
    assert 'home_links = [".cargo", ".rustup"]' in said(await doctor(host + POOL), "note", "host")


async def test_forks_need_a_job_user_of_their_own(sim, doctor):
    sim.install("acme")
    config = (
        '[hosts.local]\nroot = "runners"\nrun_as = "nobody"\n'
        '[hosts.apart]\nroot = "others"\nrun_as = "%s"\n'
        f'{POOL}hosts = ["local"]\n[pools.forks]\nallow_forks = true\nhosts = ["apart"]\n'
    )
    found = said(await doctor(config % "nobody"), "problem", "isolation")
    assert "as nobody, so a job of pool build can read and change the jobs of pool forks" in found
    assert not said(await doctor(config % "daemon"), "problem", "isolation")


@pytest.mark.parametrize(("allowed", "level"), [("true", "note"), ('"approved"', "warning")])
async def test_the_fork_approval_policy_is_read_where_forks_are_served(sim, doctor, allowed, level):
    site = sim.add_repo("acme/site", private=False)
    sim.install("acme")
    config = f'{HOST}{POOL}repos = ["acme/site"]\nallow_public = true\nallow_forks = {allowed}\n'
    found = said(await doctor(config), level, "pool build")
    assert "without an approval" in found and f"{sim.web_url}/acme/site/settings/actions" in found
    site.approval_policy = "all_external_contributors"
    assert "asks no approval of organization members" in said(
        await doctor(config), "ok", "pool build"
    )


async def test_deliveries_that_fail_are_read_from_githubs_log(sim, doctor):
    sim.app.webhook_url, sim.app.webhook_secret = "https://ci.invalid/webhook", "s3cret"
    sim.install("acme")
    await sim.webhooks.drain()
    findings = await doctor(github='webhook_secret_file = "secret"')
    assert "tunnel or proxy" in said(findings, "problem", "webhook")
    assert "every delivery is refused" in said(await doctor(), "warning", "webhook")


async def test_a_budget_that_is_nearly_spent_is_found(sim, doctor):
    sim.limits.spend(sim.install("acme"), 4500)
    assert "of 5,000 requests left" in said(await doctor(), "warning", "API budget")


async def test_bad_paths_and_a_damaged_database_are_found(sim, doctor, tmp_path):
    sim.install("acme")
    (tmp_path / "state").mkdir()
    (tmp_path / "state/stablehand.db").write_text("not a database, but long enough to tell" * 9)
    (tmp_path / "runners").touch()
    findings = await doctor(f'{HOST}runner_dirs = ["old-runner"]\n{POOL}')
    assert "cannot write to" in said(findings, "problem", "host local")
    assert "no registered runner" in said(findings, "warning", "host local")
    assert "is damaged" in said(findings, "problem", "database")


async def test_a_secret_is_reported_only_where_every_user_can_get_at_it(sim, doctor):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        secret = Path(folder, "secret").resolve()
        secret.write_text("x")
        secret.chmod(0o644)
        named = f'webhook_secret_file = "{secret}"'
        assert not said(await doctor(github=named), "warning", "paths")
        secret.parent.chmod(0o755)
        assert f"chmod o= {secret}" in said(await doctor(github=named), "warning", "paths")


async def test_an_outage_is_not_blamed_on_the_credentials(sim, doctor):
    sim.faults.fail(503)
    findings = await doctor()
    assert "GitHub is down" in said(findings, "problem", "github")
    assert not said(findings, "problem", "credentials")


async def test_engines_that_do_not_answer_are_found(sim, doctor, tmp_path):
    sim.install("acme")
    findings = await doctor(
        f'[hosts.box]\nbackend = "docker"\nurl = "unix://{tmp_path}/none.sock"\n'
        'volumes = ["/srv/engine/docker.sock:/var/run/docker.sock"]\n'
        f'[hosts.cluster]\nbackend = "kubernetes"\nkubeconfig = "none.yaml"\nceiling = 9\n{POOL}'
    )
    assert "unreachable" in said(findings, "problem", "host box")
    assert "engine's socket" in said(findings, "note", "host box")
    assert "hosts.cluster.namespace" in said(findings, "problem", "host cluster")


async def test_a_job_user_in_a_group_as_strong_as_root_is_found(sim, doctor, monkeypatch):
    sim.install("acme")
    monkeypatch.setattr("app.backends.process.checks._ROOT_GROUPS", {"nogroup", "nobody"})
    findings = await doctor(f'[hosts.local]\nroot = "runners"\nrun_as = "nobody"\n{POOL}')
    assert "gpasswd -d nobody" in said(findings, "problem", "host local")
