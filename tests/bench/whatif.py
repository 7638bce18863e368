"""What-if's speed, and the forecast's weekly scores on the public bitcoin trace."""

import random
import time

from app.capacity.forecast.model import MIN_PRECISION, MIN_RECALL, WEEKS_NEEDED
from app.capacity.series import DAY, TraceJob
from app.capacity.whatif.sources import Trace
from tests.bench.common import show
from tests.capacity.builders import MONDAY, outcome_of, settings_with, total, weekly_scores
from tests.support.needs import CORPUS

BITCOIN = Trace(CORPUS / "traces" / "bitcoin.csv", "bitcoin.csv")


def bitcoin():
    if BITCOIN.path.exists():
        return BITCOIN.read()
    print(f"\nSkipped: there is no {BITCOIN.path}")
    return None


def overloaded(repos):
    names = random.Random(0).choices([f"acme/r{n}" for n in range(repos)], k=3 * repos)
    return [TraceJob(name, ("self-hosted",), MONDAY + n, 300) for n, name in enumerate(names)]


def sized_history(jobs, days):
    """Each kind of job runs about ten times, in one of 200 repos."""
    chance, work = random.Random(0), []
    sizes = [[round(chance.lognormvariate(0, 0.7), 1) for _ in "cm"] for _ in range(jobs // 10)]
    for at in sorted(MONDAY + chance.uniform(0, days * DAY) for _ in range(jobs)):
        cpus, gigabytes = sizes[kind := chance.randrange(len(sizes))]
        job = TraceJob(f"acme/r{kind % 200}", ("self-hosted",), at, chance.uniform(20, 280))
        work.append(job._replace(name=f"job {kind}", cpus=cpus, memory=int(gigabytes * 1e9)))
    return work


def timed(work, host):
    began = time.process_time()
    outcome = outcome_of(work, settings_with(host))
    return time.process_time() - began, outcome


def show_growth(figure, work, host, tenth):
    seconds, _ = timed(work, host)
    measured = f"{seconds:.1f} s of CPU, {seconds / tenth:.1f} times the baseline"
    show(figure, measured, "linear", seconds / tenth <= 15, f"a tenth of that, {tenth:.1f} s")


async def replays():
    host = {"ceiling": 8}
    tenth, _ = timed(overloaded(1000), host)
    show_growth("What-if: 30,000 jobs of 10,000 repos on 8 slots", overloaded(10_000), host, tenth)
    host = {"ceiling": None, "total_cpus": 32, "total_memory": "64GB"}
    tenth, _ = timed(sized_history(30_000, 7), host)
    figure = "What-if: 300,000 jobs of 30,000 kinds in 70 days, on 32 CPUs"
    show_growth(figure, sized_history(300_000, 70), host, tenth)
    tenth, _ = timed(sized_history(3000, 0.07), host)
    figure = "What-if: 30,000 such jobs that come ten times as fast, and pile up"
    show_growth(figure, sized_history(30_000, 0.7), host, tenth)
    if work := bitcoin():
        seconds, outcome = timed(work, {"ceiling": 32})
        mean, p90 = outcome.wait_mean_s, outcome.wait_p90_s
        show(
            f"What-if: the bitcoin trace's {len(work):,} jobs on 32 slots",
            f"{seconds:.1f} s of CPU; mean wait {mean:.0f} s, p90 {p90:.0f} s",
            "< 30 s, and within 5%",
            seconds < 30 and abs(mean / 107 - 1) <= 0.05 and abs(p90 / 339 - 1) <= 0.05,
            "first come, first served: mean wait 107 s, p90 339 s",
        )


def described(score):
    counts = f"{score.hits} hits, {score.false_alarms} false alarms, {score.missed} missed"
    return f"{counts}; precision {score.precision or 0:.2f}, recall {score.recall:.2f}"


async def forecast():
    if work := bitcoin():
        weeks = weekly_scores(work)
        learned = total(weeks[WEEKS_NEEDED:])
        show(
            f"The forecast on the bitcoin trace, weeks {WEEKS_NEEDED + 1} to {len(weeks)}",
            described(learned),
            f"pre-warming needs precision {MIN_PRECISION:.2f} and recall {MIN_RECALL:.2f}",
            learned.is_proven,
            f"the weeks before, {described(total(weeks[:WEEKS_NEEDED]))}",
        )
        for number, score in enumerate(weeks, 1):
            print(f"  week {number}    {described(score)}")
