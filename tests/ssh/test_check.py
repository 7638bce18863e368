"""`hosts check` and doctor tell the ways apart in which a machine cannot be used."""

import tomllib

import pytest

from app.settings import Settings
from tests.ssh.machines import OTHER_EDITION, OTHER_VERSION, Machine, new_key, script
from tests.support.cli import Cli
from tests.support.waiting import eventually


@pytest.fixture
def check(machine, tmp_path):
    cli = Cli(tmp_path / "absent.toml")
    return lambda *more: cli(
        "hosts", "check", machine.ssh, "--ssh-config-file", machine.config, *more
    )


def switched_off(machine):
    machine.stop()


def key_unknown(machine):
    machine.known_hosts.write_text("")
    # Not even a config that would accept it does.
    machine.config.write_text(
        f"StrictHostKeyChecking no\nLogLevel QUIET\n{machine.config.read_text()}"
    )


def key_changed(machine):
    machine.known_hosts.write_text(f"far {new_key(machine.folder / 'other')}")


def key_not_authorized(machine):
    machine.authorized_keys.write_text("")


def not_installed(machine):
    machine.program.unlink()


def installed_by_pipx(machine):
    script(machine.home / ".local/bin/stablehand", machine.program.read_text())
    machine.program.unlink()


def other_edition(machine):
    machine.install(OTHER_EDITION)


def crashes(machine):
    machine.install("import no_such_library")


FAULTS = [
    (switched_off, "no-route", "Connection refused", "runs sshd"),
    (key_unknown, "unknown-host-key", "is not known here", "check the fingerprint"),
    (key_changed, "changed-host-key", "has changed", "ssh-keygen -R"),
    (key_not_authorized, "login-refused", "refused the login", "ssh-copy-id"),
    (not_installed, "not-installed", "was not found", "Install Stablehand"),
    (installed_by_pipx, "not-on-path", "not on the PATH", '/.local/bin/stablehand agent"'),
    (other_edition, "other-version", "Stablehand 9.9", "Running jobs carry on"),
    (crashes, "no-agent", "no_such_library", "stablehand agent"),
]


@pytest.mark.parametrize(("fault", "topic", "detail", "fix"), FAULTS)
def test_each_fault_is_named_with_its_fix(machine, check, fault, topic, detail, fix):
    fault(machine)
    known = machine.known_hosts.read_text()
    outcome = check("--json")
    (finding,) = outcome.json["findings"]
    assert (outcome.code, finding["topic"], outcome.json["config"]) == (1, topic, None)
    assert detail in finding["detail"] and fix in finding["fix"]
    assert machine.known_hosts.read_text() == known


def test_a_good_machine_gets_lines_that_load_and_is_left_as_it_was(machine, check):
    before = set(machine.home.rglob("*"))
    outcome = check()
    lines = outcome.out.split("\n\n")[2]
    host = Settings.model_validate(tomllib.loads(lines)).hosts["mini"]
    assert (host.ssh, host.ssh_config_file, host.trust_jobs) == (machine.ssh, machine.config, True)
    assert "Its runners get the labels" in outcome.out
    assert set(machine.home.rglob("*")) == before


def test_a_talking_profile_and_a_compatible_version_are_told_of_and_work(machine, check):
    machine.install(OTHER_VERSION)
    found = check("--json", "--agent-command", "printf 'Welcome!\\033[2J'; stablehand agent").json
    topics = {each["topic"]: each for each in found["findings"]}
    assert "Welcome!\\x1b[2J" in topics["profile-prints"]["detail"]
    assert topics["other-version"]["level"] == "note"
    assert "agent_command" in found["config"]


def test_a_jump_host_works_and_its_unknown_key_is_not_asked_about(machine, check, tmp_path):
    with Machine(tmp_path / "gate") as gate:
        machine.config.write_text(
            f"{machine.config.read_text()}ProxyJump gate\n{gate.config.read_text()}"
        )
        assert check("--json").json["config"]
        gate.known_hosts.write_text("")
        assert check("--json").json["findings"][0]["topic"] == "unknown-host-key"


@pytest.mark.parametrize("machine", ["-oProxyCommand=true", "ci@mini; true", "ci@mini true", ""])
def test_nothing_but_a_destination_reaches_ssh(machine, tmp_path):
    refused = Cli(tmp_path / "absent.toml")("hosts", "check", "--", machine)
    assert "like ci@mini2.local" in refused.failure


async def test_doctor_gives_the_fix_with_and_without_a_daemon(hurried, machine):
    async def fixes():
        problems = (await hurried.get("/api/v1/problems"))["problems"]
        return [each["next_step"] for each in problems if "mini" in each["summary"]]

    async def told_to_authorize():
        return any("ssh-copy-id" in fix for fix in await fixes())

    async def all_is_well():
        return not await fixes()

    authorized = machine.authorized_keys.read_text()
    key_not_authorized(machine)
    hurried.configure(hosts={"local": None, "mini": machine.host(runner_dirs=["~/nothing"])})
    assert "ssh-copy-id" in (await hurried.cli("doctor")).stdout
    async with hurried.running(hosts={"mini": {"runner_dirs": None}}):
        await eventually(told_to_authorize)
        machine.authorized_keys.write_text(authorized)
        await eventually(all_is_well)
    hurried.configure(hosts={"mini": {"runner_dirs": ["~/nothing"]}})
    assert f"{machine.home}/nothing: no registered runner" in (await hurried.cli("doctor")).stdout
