import os
from concurrent.futures import ThreadPoolExecutor

from app.store.runner_logs import BLOCK, RunnerLog, RunnerLogFiles


def test_logs_stay_within_their_budget_and_the_oldest_go_first(tmp_path):
    files, budget = RunnerLogFiles(tmp_path / "logs"), 10 * BLOCK
    for number in range(25):
        files.write(f"r{number}", RunnerLog(output=str(number)), budget)
        os.utime(tmp_path / "logs" / f"r{number}.json", (number, number))
        assert len(list((tmp_path / "logs").iterdir())) <= 10
    assert [n for n in range(25) if files.read(f"r{n}")] == list(range(16, 25))
    files.prune(budget, before=23)
    assert [n for n in range(25) if files.read(f"r{n}")] == [23, 24]
    files.write("none", RunnerLog(), 0)
    assert not list((tmp_path / "logs").iterdir())


def test_a_log_that_is_being_rewritten_is_still_read_whole(tmp_path):
    files, log = RunnerLogFiles(tmp_path / "logs"), RunnerLog(output="Listening for Jobs" * 1000)
    files.write("r", log, 10**9)
    with ThreadPoolExecutor() as threads:
        rewriting = threads.submit(lambda: [files.write("r", log, 10**9) for _ in range(200)])
        seen = [files.read("r")]
        while not rewriting.done():
            seen.append(files.read("r"))
    assert seen.count(log) == len(seen)
