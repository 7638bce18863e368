"""What-if's speed and the forecast's weekly scores on the public bitcoin trace.

Run as `python -m tests.bench.whatif`.
"""

import time

from app.advisor.whatif import Trace
from app.capacity.forecast import WEEKS_NEEDED
from app.capacity.work import WEEK
from tests.capacity.builders import outcome_of, settings_with, total, weekly_scores
from tests.support.needs import CORPUS


def repeated(work, times):
    shift = work[-1].queued_at - work[0].queued_at + WEEK
    return [j._replace(queued_at=j.queued_at + n * shift) for n in range(times) for j in work]


def show_replays(work):
    print("slots     jobs  seconds  mean wait  p90 wait")
    for slots in (32, 2):
        for jobs in (work, repeated(work, 10)):
            began = time.perf_counter()
            outcome = outcome_of(jobs, settings_with({"ceiling": slots}))
            took = time.perf_counter() - began
            waits = f"{outcome.wait_mean_s:10.0f}{outcome.wait_p90_s:10.0f}"
            print(f"{slots:5}{len(jobs):9,}{took:9.1f} {waits}", flush=True)


def show_forecast(work):
    weeks = weekly_scores(work)
    rows = {str(number): score for number, score in enumerate(weeks, 1)}
    rows |= {f"{WEEKS_NEEDED + 1}-{len(weeks)}": total(weeks[WEEKS_NEEDED:]), "all": total(weeks)}
    print("week  hits  false alarms  missed  precision  recall  gate")
    for name, score in rows.items():
        precision = "-" if score.precision is None else f"{score.precision:.2f}"
        counts = f"{score.hits:6}{score.false_alarms:14}{score.missed:8}"
        gate = "open" if score.opens_gate else "closed"
        print(f"{name:4}{counts}{precision:>11}{score.recall:8.2f}  {gate}")


if __name__ == "__main__":
    work = Trace(CORPUS / "traces" / "bitcoin.csv", "bitcoin.csv").read()
    show_forecast(work)
    print()
    show_replays(work)
