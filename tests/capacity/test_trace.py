import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from app.capacity.series import DAY, HOUR, TraceJob
from app.capacity.whatif import trace
from app.capacity.whatif.sources import NothingToReplay, Trace
from app.capacity.whatif.trace import COLUMNS, TraceError, read_trace, trace_row
from tests.capacity.builders import MONDAY

HEADER = "repo,labels,queued_at,duration_s\n"
ROW = 'acme/app,"self-hosted,gpu",2025-09-01T00:00:00Z,1200.5\n'
JOB = TraceJob("acme/app", ("self-hosted", "gpu"), MONDAY, 1200.5)


def read(text):
    return read_trace(io.StringIO(text, newline=""))


@pytest.mark.parametrize(
    "saved",
    [
        (HEADER + ROW).encode("utf-8-sig"),
        (HEADER + ROW).replace("\n", "\r\n").encode(),
        (HEADER + ROW).replace("\n", "\r").encode(),
        f"Jobs in September,,,\n\n{HEADER},,,\n{ROW}\n{HEADER}".encode(),
        b"sep=;\nrepo;labels;queued_at;duration_s\n"
        b"acme/app;self-hosted, gpu;2025-09-01 0:00:00;1.200,5\n",
        b"Duration_S\tQueued At\tRepo\tLabels\tnote\t\n"
        b"1 200,5\t2025/09/01 02:00:00+02:00\t acme/app \tself-hosted,gpu\tt\xe9st\t\n",
        f'{HEADER}acme/app, "self-hosted,gpu", {MONDAY}, "1,200.50"'.encode(),
        f"```csv\n{HEADER}{ROW}```\n".encode(),
        f"{HEADER}{ROW}Total,,,1200.5\n".encode(),
        *(
            f"{HEADER.replace(',', ';')}acme/app;self-hosted,gpu;{MONDAY};1200,5\n{last}\n".encode()
            for last in ("Total;;;5:00:00", ";;Sum:;0:20:00", "Total (1 job);;;1 day, 2:00:00")
        ),
    ],
)
def test_a_trace_reads_the_same_however_it_was_saved(saved, tmp_path):
    (path := tmp_path / "trace.csv").write_bytes(saved)
    assert Trace(path, "trace.csv").read() == [JOB]


def column(times, durations, delimiter=","):
    rows = [["a/b", "x", *cells] for cells in zip(times, durations, strict=True)]
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([COLUMNS[:4], *rows])
    return read(text.getvalue())


@pytest.mark.parametrize(
    ("delimiter", "cells", "seconds"),
    [
        (",", ["1", "2", "3 s", "2,581"], [1, 2, 3, 2581]),
        (";", ["1", "2", "3", "2.581"], [1, 2, 3, 2581]),
        (",", ["1", "2", "3", "2.581"], [1, 2, 3, 2.581]),
        (",", ["1.5", "2,581"], [1.5, 2581]),
        (";", ["1,5", "2,581"], [1.5, 2.581]),
        (";", ["0:05:00", "26:00:01,5", "7"], [300, 93601.5, 7]),
    ],
)
def test_a_column_shows_what_its_separators_mean(delimiter, cells, seconds):
    assert [job.duration for job in column([MONDAY] * len(cells), cells, delimiter)] == seconds


@pytest.mark.parametrize("cells", [["7", "2,581"], ["1,250", "2,581"], ["1", "2", "1200", "2,581"]])
def test_a_column_that_does_not_show_it_is_refused(cells):
    with pytest.raises(TraceError, match=r"^line \d: .*thousands separator"):
        column([MONDAY] * len(cells), cells)


@pytest.mark.parametrize(
    "cells",
    [
        ["9/1/2025 12:00:00 AM", "9/15/2025 1:00:00 PM"],
        ["01/09/2025 00:00:00", "15/09/2025 13:00:00"],
        ["01.09.2025 00:00:00", "2025-09-15 13:00:00"],
        ["9/1/2025 0:00", "9/15/2025 13:00"],
        ["9/1/25 12:00 AM", "9/15/25 1:00 PM"],
        ["01.09.2025 00:00", "15.09.25 13:00"],
    ],
)
def test_a_column_shows_whether_day_or_month_comes_first(cells):
    assert [job.queued_at - MONDAY for job in column(cells, [1, 1])] == [0, 14 * DAY + 13 * HOUR]


SIZED = "repo;labels;queued_at;duration_s;CPUs;Memory\na/b;x;2025-09-01 0:00;1;"


@pytest.mark.parametrize(
    ("cells", "size"),
    [
        ("2;6GB", (2, 6e9)),
        ("0,5;1,5 GB", (0.5, 1.5e9)),
        ("0.5;512Mi", (0.5, 2**29)),
        ("1;2.000.000.000", (1, 2e9)),
        ("", (None, None)),
    ],
)
def test_a_job_may_have_a_size(cells, size):
    assert [(job.cpus, job.memory) for job in read(SIZED + cells)] == [size]


@pytest.mark.parametrize("cells", ["many;", "-1;", "nan;", ";8", ";4096", ";1,500 MB", ";1.500MB"])
def test_a_size_that_is_unclear_is_refused(cells):
    with pytest.raises(TraceError, match=r"^line 2: (cpus|memory) .* like"):
        read(SIZED + cells)


@pytest.mark.parametrize("name", ["3.10", "1-2", "007", "1e5", "TRUE", "10:30", "=A1"])
def test_a_name_that_a_spreadsheet_would_convert_stays_text(name):
    assert f"'{name}" in trace_row(JOB._replace(name=name), 7)


def test_rows_may_come_in_any_order():
    assert read(HEADER + ROW.replace("01T", "02T") + ROW)[0] == JOB


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("acme/app,a,9/1/2025 10:00:00,5", "day or its month first"),
        ("acme/app,a,25-09-15 10:00,5", "year first or last"),
        ("acme/app,a,2025-09-01T00:00:00Z,5:00", "hours or minutes"),
        ("acme/app,a,45901.4,5", "not a date with a time"),
        ("acme/app,a,2025-09-01,5", "not a date with a time"),
        ("acme/app,a,2025-02-30T00:00:00Z,5", "not a date with a time"),
        ('acme/app,a,2025-09-01T00:00:00Z,"2,58,1"', "should be seconds"),
        ("acme/app,a,2025-09-01T00:00:00Z,2,581", "5 cells"),
        ("acme/app,a,b,2025-09-01T00:00:00Z,5", "quote any"),
        ("acme/app,a,2025-09-01T00:00:00Z,nan", "should be seconds"),
        ("acme/app,a,2025-09-01T00:00:00Z,-1", "should be seconds"),
        ("acme/app,a,2025-09-01T00:00:00Z,1e12", "should be seconds"),
        ("acme/app,a,2025-09-01T00:00:00Z", "ends before its duration_s"),
        ("app,,,5", "owner/name"),
        ('acme/app,"a,2025-09-01T00:00:00Z,5', "quotes"),
    ],
)
def test_a_row_that_cannot_be_trusted_is_named_with_its_cause(row, cause):
    with pytest.raises(TraceError, match=f"^line 3: .*{cause}"):
        read(f"{HEADER}{ROW}{row}\n{ROW}")


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"", "no header"),
        (HEADER.encode(), "no jobs"),
        (b"repo,labels,queued\n", "line 1: the header lacks queued_at, duration_s"),
        (f"repo,{HEADER}".encode(), "repo is there twice"),
        ((HEADER + ROW).encode("utf-16"), "save it as CSV in UTF-8"),
        ((HEADER + ROW.replace("gpu", "büro")).encode("cp1252"), "line 2: .* not UTF-8"),
        ((HEADER + ROW + ROW.replace("2025", "2052")).encode(), "1,000 days at most"),
    ],
)
def test_a_file_that_is_no_trace_says_why(saved, message, tmp_path):
    (path := tmp_path / "trace.csv").write_bytes(saved)
    with pytest.raises(NothingToReplay, match=f"^trace.csv: .*{message}"):
        Trace(path, "trace.csv").read()


def test_a_trace_past_the_limits_is_refused(tmp_path, monkeypatch):
    with (path := tmp_path / "huge.csv").open("wb") as file:
        file.truncate(trace.MAX_BYTES + 1)
    with pytest.raises(NothingToReplay, match="200MB at most"):
        Trace(path, "huge.csv").read()
    monkeypatch.setattr(trace, "MAX_JOBS", 2)
    with pytest.raises(TraceError, match=r"line 4: .*2 jobs at most"):
        read(HEADER + ROW * 3)


@given(
    st.sampled_from(["acme/app", "-acme/app"]),
    st.lists(st.text("=+-@'\";aé1", min_size=1), max_size=3).map(tuple),
    st.text("=+-@'\",; \t\r\n\x1ba"),
    st.integers(0, 400_000),
)
def test_an_export_is_inert_in_a_spreadsheet_and_reads_back(repo, labels, name, quarters):
    job = TraceJob(repo, labels, MONDAY + quarters / 4, quarters / 4, "3.10", "-x", 0.5, 1250)
    row = trace_row(job, 7, name, name, name)
    csv.writer(text := io.StringIO()).writerows([COLUMNS, row])
    assert read(text.getvalue()) == [job]
    assert all(str(cell).isprintable() for cell in row)
    assert not any(str(cell).lstrip().startswith(("=", "+", "-", "@")) for cell in row)
