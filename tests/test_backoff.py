from app.backoff import backoff_delay


def test_the_delay_doubles_up_to_its_limit_however_many_failures_there_are():
    delays = [backoff_delay(failures, first=0.5, longest=3) for failures in (1, 2, 3, 4, 10**6)]
    assert delays == [0.5, 1, 2, 3, 3]
