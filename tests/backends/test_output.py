from app.backends.output import Progress, crash_cause, tail
from app.model.instance import Phase

CONNECTED = "\n\x1b[32m√\x1b[0m Connected to GitHub\n\nCurrent runner version: '2.336.0'\n"
LISTENING = "2026-01-02 03:04:05Z: Listening for Jobs\r\n"
RUNNING = "2026-01-02 03:04:09Z: Running job: build\n"
COMPLETED = "2026-01-02 03:05:00Z: Job build completed with result: Failed\n"


def test_an_ephemeral_runner_works_from_its_job_until_it_exits():
    progress, phases = Progress(), []
    for lines in (CONNECTED, LISTENING, RUNNING, LISTENING, COMPLETED):
        progress = progress.after(lines)
        phases.append((progress.phase, progress.in_job))
    assert phases == [
        (Phase.STARTING, False),
        (Phase.LISTENING, False),
        (Phase.WORKING, True),
        (Phase.WORKING, True),
        (Phase.WORKING, False),
    ]


def test_a_job_name_cannot_pose_as_a_status_line():
    assert Progress().after(f"{RUNNING.rstrip()} \r{COMPLETED}").in_job


def test_trace_lines_are_not_status_lines():
    trace = f"[RUNNER 2026-01-02 03:04:09Z INFO Terminal] WRITE LINE: {RUNNING}"
    assert Progress().after(trace) == Progress()


def test_the_tail_is_short_plain_text():
    assert tail(CONNECTED) == "√ Connected to GitHub\nCurrent runner version: '2.336.0'"
    assert tail("noise\n" * 10_000 + "why").splitlines() == ["noise"] * 39 + ["why"]


def test_a_crash_is_told_by_its_first_line_and_not_its_last():
    trace = "   at GitHub.Runner.Listener.Program.Main()\n" * 200 + "Aborted\n"
    cause = "Unhandled exception. System.IO.IOException: broken"
    assert crash_cause(f"{CONNECTED}{cause}\n ---> inner\n{trace}") == cause
    assert crash_cause(f"System.Exception: odd\n{trace}") == "System.Exception: odd"
    assert crash_cause(CONNECTED + RUNNING) is None
