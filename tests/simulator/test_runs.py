import pytest

from app.simulator import JobSpec


@pytest.fixture
def idle(sim, repo):
    def idle(*labels, target=repo, **options):
        name = f"runner-{len(sim.runners.made)}"
        labels = labels or ["self-hosted"]
        return sim.runners.pretend(sim.runners.register(target, name, labels, **options))

    return idle


def test_a_runner_takes_one_job_whose_labels_it_all_has(sim, repo, idle, advance):
    unfit = [sim.queue(repo, ["linux", "gpu"]), sim.queue(repo, [])]
    first, second = (sim.queue(repo, ["LINUX"], duration=10) for _ in range(2))
    runner = idle("Linux", "big")
    advance(60)
    assert (first.runner, first.completed_at - first.started_at) == (runner, 10)
    assert {job.status for job in [*unfit, second]} == {"queued"}
    assert sim.runners.present == []


def test_an_organizations_runner_serves_what_its_group_admits(sim, repo, idle):
    public, other = sim.add_repo("acme/open", private=False), sim.add_repo("acme/other")
    group = sim.add_group("acme", "few", visibility="selected", repos=[repo, public])
    jobs = [sim.queue(each, duration=None) for each in (public, other, repo)]
    for _ in jobs:
        idle(target=repo.owner, group=group)
    assert [job.status for job in jobs] == ["queued", "queued", "in_progress"]


def test_max_parallel_holds_queued_jobs_beside_idle_runners(sim, repo, idle, advance):
    for _ in range(4):
        idle(ephemeral=False)
    run = sim.runs.create(repo, JobSpec(matrix=6, max_parallel=2, duration=10))
    assert [job.status for job in run.jobs].count("queued") == 4
    advance(30)
    assert (run.conclusion, sim.runs.peak_running) == ("success", 2)


@pytest.mark.parametrize(("result", "then"), [("success", None), ("failure", "skipped")])
def test_a_job_appears_once_its_needs_have_ended(sim, repo, result, then):
    run = sim.runs.create(repo, JobSpec("ship", needs=["test"]), JobSpec("test", matrix=2))
    sim.runs.finish(run.job("test (1)"), result)
    assert (len(run.jobs), run.status) == (2, "in_progress")
    sim.runs.finish(run.job("test (2)"))
    assert run.job("ship").conclusion == then


def test_an_approval_queues_a_job_twice(sim, repo, idle):
    sim.webhooks.hold = True
    runner = idle()
    job = sim.queue(repo, environment="live", duration=None)
    assert (job.status, job.run.status, runner.busy) == ("waiting", "waiting", False)
    sim.runs.approve(job.run)
    actions = [each.action for each in sim.webhooks.take() if each.event == "workflow_job"]
    assert actions == ["queued", "waiting", "queued", "in_progress"]


def test_a_held_run_has_no_jobs_until_it_is_released(sim, repo):
    run = sim.runs.create(repo, JobSpec(), held=True)
    assert (run.status, run.jobs) == ("pending", [])
    sim.runs.release(run)
    assert (run.status, run.jobs[0].status) == ("queued", "queued")


def test_cancelling_ends_every_job_and_frees_the_runner_for_others(sim, repo, idle):
    runner = idle(ephemeral=False)
    run = sim.runs.create(repo, JobSpec(matrix=3, duration=None), JobSpec("ship", needs=["build"]))
    other = sim.queue(repo, duration=None)
    sim.runs.cancel(run)
    assert [job.conclusion for job in run.jobs] == ["cancelled"] * 3
    assert (run.conclusion, runner.job) == ("cancelled", other)


def test_running_failed_jobs_again_carries_the_others_over(sim, repo, advance):
    run = sim.runs.create(repo, JobSpec(matrix=2))
    passed, failed = run.jobs
    sim.runs.finish(passed)
    sim.runs.finish(failed, "failure")
    advance(60)
    sim.runs.rerun(run, failed_only=True)
    carried, again = run.jobs
    assert (run.attempt, carried.conclusion, again.status) == (2, "success", "queued")
    assert carried.id > failed.id and carried.started_at < carried.created_at


def test_hosted_jobs_run_by_themselves(sim, repo, advance):
    job = sim.queue(repo, ["ubuntu-latest"], duration=5)
    advance(5)
    assert (job.conclusion, sim.runs.peak_running) == ("success", 0)


def test_stale_jobs_stay_queued_and_get_no_runner(sim, repo, idle, advance):
    job, run = sim.runs.startup_failure(repo, ["self-hosted"]), sim.runs.stuck(repo)
    idle()
    advance(30 * 86400)
    assert (job.status, job.run.conclusion, run.status) == ("queued", "startup_failure", "queued")


def test_a_dead_runner_keeps_its_job_for_ten_minutes(sim, repo, idle, advance):
    runner, job = idle(), sim.queue(repo, duration=5)
    sim.runners.kill(runner)
    advance(599)
    assert (job.status, runner.busy, runner.online) == ("in_progress", True, False)
    advance(1)
    assert (job.conclusion, job.aborted) == ("failure", "runner-died")


def test_a_vanished_runner_listens_but_gets_no_job(sim, repo, idle):
    sim.runners.vanish(runner := idle())
    assert (sim.queue(repo).status, runner.online, sim.runners.present) == ("queued", True, [])


def test_a_job_that_its_runner_does_not_pick_up_is_queued_again(sim, repo, idle, advance):
    sim.runners.freeze(frozen := idle())
    job, sound = sim.queue(repo, duration=None), idle()
    advance(59)
    assert (job.status, frozen.online) == ("queued", True)
    advance(1)
    assert (job.runner, frozen.online) == (sound, False)


def test_queued_jobs_and_offline_runners_expire(sim, repo, idle, advance):
    job, listening, stopped = sim.queue(repo, ["gpu"]), idle(), idle(ephemeral=False)
    unused = sim.runners.register(repo, "unused", ["other"])
    sim.runners.kill(stopped)
    advance(86399)
    assert (job.status, sim.runners.present) == ("queued", [listening, stopped, unused])
    advance(1)
    assert (job.conclusion, sim.runners.present) == ("cancelled", [listening, stopped])
    advance(13 * 86400)
    assert sim.runners.present == [listening]
