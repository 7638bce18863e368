import json
import os
import subprocess

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hooks
from tests.hooks.rig import SHELLS
from tests.support.needs import corpus, program

REPO = {"id": 1, "full_name": "acme/web", "private": True, "visibility": "private"}
FORK = {"id": 2, "full_name": "stranger/web", "private": True, "fork": True}
PUSH = {"repository": REPO}
RULES = {
    "STABLEHAND_GUARD_REPOS": "other/tool acme/*",
    "STABLEHAND_GUARD_EVENTS": "*",
    "STABLEHAND_GUARD_PUBLIC": "refuse",
    "STABLEHAND_GUARD_FORKS": "refuse",
    "STABLEHAND_ADMISSION_DIR": None,
    "GITHUB_REPOSITORY_ID": "1",
}
PULL_EVENTS = [f"pull_request{x}" for x in ("", "_target", "_review", "_review_comment")]


def pull(head, text="", repo=REPO):
    request = {"title": text, "head": {"ref": text, "repo": head}, "base": {"repo": repo}}
    return {"pull_request": request | {"body": text}, "repository": repo}


# Of each event's payload, the parts that speak of runs, pull requests or other repos.
_LINKS = {"pull_requests": [{"head": {"repo": {"id": 2}}, "base": {"repo": {"id": 1}}}]}
_DEPLOYMENT = {"deployment": {"payload": pull(FORK)}, "workflow_run": {"id": 7} | _LINKS}
_PLAIN_EVENTS = """branch_protection_rule create delete discussion discussion_comment gollum
image_version issues label milestone page_build public push registry_package release schedule status
watch"""
OWN_EVENTS = {
    **{event: {} for event in _PLAIN_EVENTS.split()},
    **{event: pull(REPO) for event in PULL_EVENTS},
    "check_run": {"check_run": {"check_suite": _LINKS} | _LINKS},
    "check_suite": {"check_suite": _LINKS},
    "deployment": _DEPLOYMENT,
    "deployment_status": _DEPLOYMENT | {"check_run": {"id": 8}, "workflow": None},
    "fork": {"forkee": FORK},
    "issue_comment": {"issue": {"pull_request": {"merged_at": None}}},
    "merge_group": {"merge_group": {"head_ref": "refs/heads/gh-readonly-queue/main/pr-1"}},
    "repository_dispatch": {"client_payload": pull(FORK)},
    "workflow_dispatch": {"inputs": {"pull_request": "12", "workflow_run": "7"}},
    "workflow_run": {"workflow_run": {"head_repository": REPO, "repository": REPO} | _LINKS},
}


async def guarded(machine, payload=PUSH, event="push", repos="", **env):
    (machine.path / "repos").write_text(repos)
    env = {
        "STABLEHAND_GUARD_FILES": str(machine.path),
        "STABLEHAND_GUARD_REFUSAL": str(machine.path / "refusal"),
    } | env
    path = machine.path / "event.json"
    path.write_text(payload if isinstance(payload, str) else json.dumps(payload, indent=2))
    env = RULES | {"GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": str(path)} | env
    return (await machine.job(**env)).begin("guard.sh")


async def verdict(machine, *arguments, **env):
    job = await guarded(machine, *arguments, **env)
    while not (line := await job.next_line()).startswith(("exit ", "::error")):
        assert line
    await job.end()
    return "allowed" if line == "exit 0" else line


def facts(path, event):
    command = [program("dash"), "-c", '. "$0" && event_facts "$1"', hooks.FOLDER / "event.sh", path]
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C", "GITHUB_EVENT_NAME": event}
    return subprocess.run(command, env=env, capture_output=True, text=True).stdout.strip()


def test_the_scripts_are_clean_posix_shell():
    command = [program("shellcheck"), "-s", "sh", "-x", "--check-sourced"]
    command += ["--exclude=SC2030,SC2031"]  # subshells keep their variables on purpose
    command += ["hooks/guard.sh", "hooks/job-completed.sh"]
    assert subprocess.run(command, cwd=hooks.FOLDER.parent).returncode == 0


@pytest.mark.parametrize("machine", SHELLS, indirect=True)
async def test_a_refused_job_is_told_why_and_its_worker_is_dead_before_the_guard_returns(machine):
    assert await verdict(machine, pull(REPO, 'a \\" b\\'), "pull_request") == "allowed"
    job = await guarded(machine, pull(FORK, 'a \\" b\\'), "pull_request")
    assert await job.status() is None
    assert "comes from a fork" in job.log[0]
    assert await job.process.wait() == -9
    assert (machine.path / "refusal").read_text().startswith("it comes from a fork")
    assert await verdict(machine) == "allowed"
    assert (machine.path / "refusal").read_text() == ""


async def test_a_reason_that_cannot_be_recorded_changes_no_verdict(machine):
    nowhere = {"STABLEHAND_GUARD_REFUSAL": str(machine.path / "no/such")}
    assert await verdict(machine, **nowhere) == "allowed"
    assert "from a fork" in await verdict(machine, pull(FORK), "pull_request", **nowhere)


@pytest.mark.parametrize("admission", [False, True])
async def test_the_operators_hook_runs_once_after_the_guard_and_its_status_counts(
    machine, admission
):
    machine.publish()
    (own := machine.path / "own.sh").write_text('ls -A "$TMPDIR"; echo mine; exit 3')
    (machine.path / "tmp/left-over").mkdir(parents=True)
    job = await guarded(
        machine,
        STABLEHAND_NEXT_JOB_STARTED=str(own),
        STABLEHAND_ADMISSION_DIR=str(machine.folder.path) if admission else None,
        STABLEHAND_RENEW_TMPDIR="1",
        TMPDIR=str(machine.path / "tmp"),
    )
    await job.status()
    assert job.log == ["mine", "exit 3"]


async def test_a_refusing_guard_cannot_be_signalled_into_returning(machine):
    machine.scripts = hooks.FOLDER  # with its whole pause, in which to signal it
    job = await guarded(machine, pull(FORK), "pull_request")
    await job.next_line()
    for guard in psutil.Process(job.process.pid).children():
        guard.send_signal(2)
        guard.terminate()
    assert await job.status() is None


@pytest.mark.parametrize("event", PULL_EVENTS)
async def test_every_pull_request_event_is_checked_for_forks(machine, event):
    assert await verdict(machine, pull(REPO), event) == "allowed"
    assert "from a fork" in await verdict(machine, pull(FORK), event)
    assert "from a fork" in await verdict(machine, pull(None), event)
    assert "does not show whether" in await verdict(machine, PUSH, event)


async def test_a_run_that_follows_a_forks_run_is_a_forks(machine):
    def after(head):
        return {"workflow_run": {"head_repository": head, "repository": REPO}} | PUSH

    assert await verdict(machine, after(REPO), "workflow_run") == "allowed"
    assert "from a fork" in await verdict(machine, after(FORK), "workflow_run")
    assert "from a fork" in await verdict(machine, after(None), "workflow_run")


def test_every_event_that_can_start_a_workflow_passes_for_a_repos_own_code(tmp_path):
    for event, payload in OWN_EVENTS.items():
        (tmp_path / "event.json").write_text(json.dumps(payload | PUSH))
        assert facts(tmp_path / "event.json", event) == "private own", event


async def test_a_deployment_is_a_forks_only_if_it_says_so(machine):
    assert await verdict(machine, OWN_EVENTS["deployment"] | PUSH, "deployment") == "allowed"
    forked = {"workflow_run": {"head_repository": FORK}} | PUSH
    assert "from a fork" in await verdict(machine, forked, "deployment_status")


async def test_a_repo_that_is_itself_a_fork_runs_its_own_pull_requests(machine):
    assert await verdict(machine, pull(FORK, repo=FORK), "pull_request") == "allowed"


async def test_public_repos_and_forks_each_need_their_own_permission(machine):
    event = pull(FORK, repo=REPO | {"private": False, "visibility": "public"}), "pull_request"
    public, forks = {"STABLEHAND_GUARD_PUBLIC": "allow"}, {"STABLEHAND_GUARD_FORKS": "allow"}
    assert "`allow_public`" in await verdict(machine, *event, **forks)
    assert "`allow_forks`" in await verdict(machine, *event, **public)
    assert await verdict(machine, *event, **public, **forks) == "allowed"


async def test_an_internal_repo_is_not_public(machine):
    assert await verdict(machine, {"repository": REPO | {"visibility": "internal"}}) == "allowed"


async def test_a_bare_schedule_event_runs_only_for_a_repo_known_to_be_private(machine):
    cron = {"schedule": "0 3 * * *"}, "schedule"
    assert await verdict(machine, *cron, repos="5 private\n1 served private\n") == "allowed"
    before_upgrade = {"STABLEHAND_GUARD_FILES": None, "STABLEHAND_GUARD_PRIVATE_REPOS": "5 1"}
    assert await verdict(machine, *cron, **before_upgrade) == "allowed"
    assert "is private" in await verdict(machine, *cron, repos="11 private\n1 served\n")
    assert "is private" in await verdict(machine, *cron)


async def test_the_event_outranks_what_was_known_at_launch(machine):
    public = {"repository": REPO | {"private": False, "visibility": "public"}}
    assert "is public" in await verdict(machine, public, repos="1 private\n")


@pytest.mark.parametrize(
    ("patterns", "repo", "allowed"),
    [
        ("acme/*", "Acme/Web", True),
        ("*", "acme/web.js", True),
        ("acme/web-* acme/api", "acme/api", True),
        ("acme/*", "acme-evil/web", False),
        ("acme/web", "acme/web2", False),
        ("acme/w?b acme/[w]eb acme/w.b", "acme/web", False),
    ],
)
async def test_repos_match_ignoring_case_with_star_alone_special(machine, patterns, repo, allowed):
    outcome = await verdict(machine, STABLEHAND_GUARD_REPOS=patterns, GITHUB_REPOSITORY=repo)
    assert outcome == "allowed" if allowed else "`repos`" in outcome


async def test_only_the_pools_events_run(machine):
    rule = {"STABLEHAND_GUARD_EVENTS": "push pull_request"}
    assert await verdict(machine, **rule) == "allowed"
    assert "`events`" in await verdict(machine, pull(REPO), "pull_request_target", **rule)


@pytest.mark.parametrize(
    "name",
    [f"STABLEHAND_GUARD_{rule}" for rule in ("REPOS", "EVENTS", "PUBLIC", "FORKS")]
    + ["GITHUB_REPOSITORY", "GITHUB_EVENT_NAME", "GITHUB_EVENT_PATH"],
)
async def test_anything_missing_refuses_the_job(machine, name):
    assert "may not run here" in await verdict(machine, **{name: None})


@pytest.mark.parametrize("script", ["common.sh", "event.sh"])
async def test_a_guard_that_lacks_one_of_its_files_still_ends_the_worker(machine, script):
    (machine.scripts / script).unlink()
    assert await (await guarded(machine)).status() is None


DAMAGE = {
    "missing": lambda path: path.unlink(),
    "empty": lambda path: path.write_text(""),
    "cut short": lambda path: path.write_text(path.read_text().partition("} 2>")[0]),
}


@pytest.mark.parametrize("machine", SHELLS, indirect=True)
@pytest.mark.parametrize("damage", DAMAGE)
async def test_without_common_sh_the_guard_kills_its_worker_and_not_the_hook_between(
    machine, damage
):
    if "/no-proc/" in (machine.scripts / "common.sh").read_text():
        guard = machine.scripts / "guard.sh"
        guard.write_text(guard.read_text().replace("/proc/", "/no-proc/"))
    DAMAGE[damage](machine.scripts / "common.sh")
    caller = f'{" ".join(machine.shell)} {machine.scripts}/guard.sh || echo "the caller lives"'
    (machine.scripts / "operators.sh").write_text(caller)
    job = await machine.job()
    assert await job.run("operators.sh") is None
    assert "common.sh is missing or damaged" in job.log[0]
    assert job.log[1] == "the caller lives"
    assert await job.process.wait() == -9


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"repository": {"private": true}',
        '{"repository": {"private": true}} {}',
        '{"repository": {"private": true}} "x',
        '{"repository": {"private": true,}}',
        '{"repository": {"private" true}}',
        '{"repository": {"private": true]}',
        '{"repository": {"private": false, "private": true}}',
        '{"repository": {"private": true}, "text": "cut \\"}',
    ],
)
def test_a_malformed_event_yields_no_facts(tmp_path, text):
    (tmp_path / "event.json").write_text(text)
    assert facts(tmp_path / "event.json", "push") == ""


async def test_a_poisoned_path_changes_nothing(machine):
    for tool in ("awk", "tr", "sleep", "ps"):
        (machine.path / tool).write_text("#!/bin/sh\necho private own\n")
        (machine.path / tool).chmod(0o755)
    outcome = await verdict(machine, pull(FORK), "pull_request", PATH=str(machine.path))
    assert "from a fork" in outcome


async def test_an_allowed_job_goes_on_to_take_a_slot_and_a_refused_one_does_not(machine):
    machine.publish()
    folder = {"STABLEHAND_ADMISSION_DIR": str(machine.folder.path)}
    assert "from a fork" in await verdict(machine, pull(FORK), "pull_request", **folder)
    assert await verdict(machine, **folder) == "allowed"
    assert machine.story() == ["admitted job"]


TRICKS = ['"', "\\", "\n", "{", "}", "[", "]", ":", ",", "é", "\0", "id", "repo", "head", "null"]
TRICKS += ['"repo": {"id": 1}', '"private": true', '"}, "repository": {"id": 2']
texts = st.lists(st.sampled_from(TRICKS), max_size=8).map("".join)
clutter = st.recursive(
    texts | st.none() | st.floats(allow_nan=False, allow_infinity=False) | st.just(pull(REPO)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=80)
@given(texts, clutter, st.booleans(), st.booleans(), st.sampled_from([None, 2]), st.booleans())
def test_no_text_or_extra_data_can_pass_for_a_field(
    tmp_path_factory, text, extra, private, fork, indent, sort
):
    repo = {"id": 1, "description": text, "private": private, "properties": extra}
    event = pull(FORK | {"parent": REPO} if fork else repo, text, repo) | {"inputs": extra}
    event["pull_request"] |= {"labels": extra, f"{text}head.repo.id": 1, f'{text}"head': extra}
    path = tmp_path_factory.getbasetemp() / "event.json"
    path.write_text(json.dumps(event, indent=indent, sort_keys=sort, ensure_ascii=sort), "utf-8")
    expected = f"{'private' if private else 'public'} {'fork' if fork else 'own'}"
    assert facts(path, "pull_request") == expected


def test_a_huge_event_is_read_to_its_end(tmp_path):
    commits = [{"message": '\\"' * 20 + "x" * 400, "added": ["a/b.py"] * 10}] * 2048
    event = {"commits": commits} | pull(FORK, "\\" * 65536)
    (tmp_path / "event.json").write_text(json.dumps(event, separators=(",", ":")))
    assert facts(tmp_path / "event.json", "pull_request") == "private fork"


def test_real_payloads_read_as_a_json_parser_reads_them():
    for path in corpus("webhooks").glob("*/*.json"):
        event = json.loads(path.read_text("utf-8"))
        repo = event.get("repository", {})
        head = event.get("workflow_run", {}).get("head_repository", repo)
        visibility = {True: "private", False: "public", None: "unknown"}[repo.get("private")]
        origin = "own" if head.get("id") == repo.get("id") else "fork"
        assert facts(path, path.parent.name) == f"{visibility} {origin}", path
