"""The sentence that sums up a job says what the figures support, and no more."""

import random
from dataclasses import replace

import pytest

from app.model.job import Job, JobStep, Status
from app.status.summary import Evidence, HostLoad, Neighbour, spoken, summary_of
from app.status.usual import compare_steps, usual_of
from app.store.steps import TimedRun

START = 10_000
NIGHTLY = Neighbour(2, "acme/web", "nightly", START - 100, START + 900, 6)


def steps(seconds, last="success"):
    at, made = START, []
    for name, length in seconds.items():
        made.append(JobStep(name, at, at + length, "success"))
        at += length
    return (*made[:-1], made[-1]._replace(conclusion=last))


def past(seconds):
    total = sum(seconds.values())
    return TimedRun(1, "success", START, START + total, total, 0, steps(seconds))


USUAL = [past({"Fetch": 20, "Build": 160 + noise, "Test": 60}) for noise in (-9, -4, 0, 3, 10)]
SLOW = {"Fetch": 20, "Build": 460, "Test": 60}


def loads(load, start=0, end=540, short_of_memory=False):
    return [HostLoad(START + at, load, short_of_memory) for at in range(start, end, 60)]


def said(seconds, earlier=USUAL, conclusion="success", wait=5, held_s=0, **more):
    end = START + sum(seconds.values())
    job = Job(1, 1, 1, "build", (), Status.COMPLETED, START - wait, started_at=START)
    job = replace(job, conclusion=conclusion, completed_at=end)
    if conclusion is None:
        job = replace(job, status=Status.IN_PROGRESS, completed_at=None)
    usual = usual_of([run.duration_s for run in earlier])
    compared = compare_steps(steps(seconds, conclusion or "success"), held_s, earlier)
    return summary_of(Evidence(job, end, held_s, usual=usual, steps=compared, **more))


def test_a_slow_step_is_named_with_the_hosts_load_and_the_job_beside_it():
    assert said(SLOW, loads=loads(3.1), neighbours=[NIGHTLY]) == (
        "It took 9 min, usually 4. `Build` was slow while the host was at 3 times its CPUs, "
        "beside `nightly` of acme/web."
    )


@pytest.mark.parametrize(
    ("evidence", "clause"),
    [
        ({"neighbours": [NIGHTLY]}, ""),  # The host's load was not measured.
        ({"loads": loads(1.1), "neighbours": [NIGHTLY]}, ""),
        ({"loads": loads(0.3), "neighbours": [NIGHTLY]}, ", though the host had CPUs to spare"),
        ({"loads": loads(9, start=490)}, ""),  # The overload came after the slow step.
        ({"loads": loads(1.64)}, " while the host was at 1.6 times its CPUs"),
        ({"loads": loads(0.3, short_of_memory=True)}, " while the host was short of memory"),
        (
            {"loads": loads(2), "neighbours": [NIGHTLY._replace(end=START + 100)]},
            " while the host was at 2 times its CPUs",
        ),
        (
            {"loads": loads(2), "neighbours": [NIGHTLY._replace(name="lint", cpus=1), NIGHTLY]},
            " while the host was at 2 times its CPUs, beside `nightly` of acme/web and 1 other job",
        ),
    ],
)
def test_the_host_and_other_jobs_are_named_only_on_evidence(evidence, clause):
    assert said(SLOW, **evidence) == f"It took 9 min, usually 4. `Build` was slow{clause}."


def test_nothing_is_blamed_without_earlier_runs_or_within_their_noise():
    busy = {"loads": loads(3), "neighbours": [NIGHTLY]}
    assert said(SLOW, USUAL[:2], **busy) == "It took 9 min."
    noisy = [past({"Build": seconds}) for seconds in (90, 150, 240, 400, 520)]
    assert said({"Build": 540}, noisy, **busy) == "It took 9 min, usually 4."
    assert said({"Fetch": 20, "Build": 165, "Test": 60}, **busy) == "It took 4 min, as usual."


def test_a_job_with_two_speeds_is_not_slow_at_the_slower():
    assert usual_of([60] * 20 + [300] * 8).slow_above > 300


@pytest.mark.parametrize("runs", [3, 5, 10, 30])
@pytest.mark.parametrize("spread", [0.05, 0.3])
def test_random_durations_are_seldom_called_slow_and_tripled_ones_mostly_are(runs, spread):
    chance, false_alarms, found = random.Random(0), 0, 0
    for _ in range(1000):
        new, *earlier = (240 * chance.lognormvariate(0, spread) for _ in range(runs + 1))
        false_alarms += new > usual_of(earlier).slow_above
        found += 3 * new > usual_of(earlier).slow_above
    assert (false_alarms < 50, found > 800) == (True, True)


def test_a_step_is_not_blamed_for_a_small_part_of_the_delay():
    new_step = {"Fetch": 40, "Build": 160, "Test": 60, "Upload": 280}
    assert said(new_step) == "It took 9 min, usually 4."
    assert said(new_step, loads=loads(4)).endswith(
        "It was slow while the host was at 4 times its CPUs."
    )


def test_steps_of_one_name_are_compared_in_their_order():
    twice = (JobStep("Run", 1, 11, "success"), JobStep("Run", 11, 111, "success"))
    earlier = [TimedRun(1, "success", 1, 111, 110, 0, twice)] * 3
    assert [each.usual.seconds for each in compare_steps(twice, 0, earlier)] == [10, 100]


def test_a_hold_is_a_wait_and_makes_neither_the_job_nor_its_step_slow():
    earlier = [past({"Set up runner": 1, "Build": 239})] * 5
    assert said({"Set up runner": 301, "Build": 239}, earlier, wait=120, held_s=300) == (
        "It took 4 min, as usual. Before that it waited 7 min, and the job hooks held it for "
        "5 min of that."
    )


@pytest.mark.parametrize(
    ("seconds", "conclusion", "sentence"),
    [
        ({"Fetch": 20, "Bu`ild": 10}, "failure", "It failed in `Bu'ild` after 30 s."),
        ({"Fetch": 20}, "cancelled", "It was cancelled in `Fetch` after 20 s."),
        (
            SLOW,
            "timed_out",
            "It timed out in `Test` after 9 min. It usually takes 4 min. `Build` was slow.",
        ),
        ({"Fetch": 20}, None, "It has run for 20 s, and usually takes 4 min."),
        ({"Fetch": 20}, "success", "It took 20 s, usually 4 min."),
    ],
)
def test_each_outcome_has_its_words(seconds, conclusion, sentence):
    assert said(seconds, conclusion=conclusion) == sentence


@pytest.mark.parametrize(
    ("conclusion", "sentence"),
    [
        ("cancelled", "It was cancelled after 10 min, without a runner."),
        ("skipped", "It was skipped."),
        ("run_ended", "Its run ended, and GitHub never said how the job did."),
    ],
)
def test_a_job_that_never_ran_has_no_duration(conclusion, sentence):
    job = Job(1, 1, 1, "build", (), Status.COMPLETED, 0, conclusion=conclusion, completed_at=600)
    assert summary_of(Evidence(job, 700)) == sentence


def test_durations_are_rounded_as_people_say_them():
    seconds = [0.2, 89, 90, 150, 239, 543, 5360, 5400, 90_000]
    words = ["0 s", "89 s", "1.5 min", "2.5 min", "4 min", "9 min", "89 min", "1.5 h", "25 h"]
    assert list(map(spoken, seconds)) == words
