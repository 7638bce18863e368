from datetime import UTC, datetime

import pytest
from aiohttp import web

from app.web.charts.axes import BYTES, COUNT, DECIMAL, SECONDS, TimeRange
from app.web.charts.bars import Bar, blocks, lanes
from app.web.charts.picker import range_picker
from app.web.charts.plots import Series, Threshold, by_category, over_time

NOON = datetime(2026, 3, 4, 12, tzinfo=UTC).timestamp()


def drawn(values, style="area", unit=COUNT):
    names = [f"slot {n}" for n in range(len(values))]
    return by_category("Jobs", [Series("Queued", values, style=style)], names, [], unit)


@pytest.mark.parametrize(
    ("unit", "peak", "axis"),
    [
        (COUNT, 0, ["0", "1", "2"]),
        (COUNT, 7, ["0", "4", "8"]),
        (COUNT, 11, ["0", "6", "12"]),
        (COUNT, 9001, ["0", "5,000", "10,000"]),
        (DECIMAL, 0.55, ["0", "0.3", "0.6"]),
        (SECONDS, 500, ["0s", "5m", "10m"]),
        (BYTES, 2.9e9, ["0B", "2GB", "4GB"]),
    ],
)
def test_the_axis_is_round_and_holds_the_peak(unit, peak, axis):
    assert [tick.text for tick in drawn([0, peak], unit=unit).y_ticks] == axis


def test_a_slot_without_data_is_a_gap_and_not_a_zero():
    result = drawn([2, None, 1, 0])
    assert result.shapes[0].outline == (
        "M0.00 0.00L25.00 0.00M50.00 50.00L75.00 50.00L75.00 100.00L100.00 100.00"
    )
    assert [slot.tip for slot in result.slots[1:3]] == ["slot 1\nNo data", "slot 2\nQueued: 1"]


def test_each_column_stands_alone():
    assert drawn([1, 2, 2], "columns").shapes[0].fill.count("Z") == 3


@pytest.mark.parametrize(
    ("during", "labels"),
    [
        (TimeRange(NOON + 7, NOON + 3607), ["12:15", "12:30", "12:45", "13:00"]),
        (TimeRange(NOON + 7, NOON + 86407), ["18:00", "Mar 5", "06:00", "12:00"]),
        (TimeRange(NOON + 7, NOON + 547, elapsed=True), ["0s", "2m", "4m", "6m", "8m"]),
        (TimeRange(NOON, NOON, elapsed=True), ["0s"]),
    ],
)
def test_a_time_axis_has_a_few_round_labels(during, labels):
    assert [tick.text for tick in during.ticks()] == labels


def test_a_slot_shows_its_highest_sample_and_the_axis_holds_the_limit():
    during = TimeRange(NOON, NOON + 240, least_slot=60)
    samples = [(NOON - 1, 9), (NOON, 1), (NOON + 59, 3), (NOON + 60, 0), (NOON + 240, 2)]
    assert during.peaks(samples) == [3, 0, None, 2]
    plot = over_time(
        "CPU", during, [Series("Used", during.peaks(samples))], limit=Threshold("Size", 8)
    )
    assert plot.limit == (0, "Size: 8")
    assert plot.slots[0].tip == "Wed Mar 4, 12:00 UTC\nUsed: 3"


def test_jobs_share_a_lane_only_if_they_do_not_overlap():
    bars = [Bar(start, end, "", "") for start, end in [(-50, 20), (10, 30), (20, 150), (30, 40)]]
    chart = lanes("Jobs", TimeRange(0, 100), bars)
    assert [placed[:3] for placed in chart.bars] == [
        (0, 20, 0),
        (10, 20, 1),
        (20, 80, 0),
        (30, 10, 1),
    ]


def test_blocks_that_exceed_the_total_still_fit():
    bars = [Bar(0, 3, "", ""), Bar(0, 1, "", "")]
    assert [placed[:2] for placed in blocks("CPUs", 8, bars).bars] == [(0, 37.5), (37.5, 12.5)]
    assert [placed[:2] for placed in blocks("CPUs", 2, bars).bars] == [(0, 75), (75, 25)]


@pytest.mark.parametrize(
    ("query", "hours", "preset"),
    [
        ({}, (-24, 0), "24h"),
        ({"range": "1 week"}, (-168, 0), "7d"),
        ({"from": "2026-03-04T02:00", "to": "2026-03-04 03:00"}, (-10, -9), None),
        ({"from": "2026-03-04T12:00+02:00"}, (-2, 0), None),
        ({"to": "2026-03-04", "range": "2h"}, (-14, -12), None),
    ],
)
def test_a_range_is_read_as_people_write_it(query, hours, preset):
    picker = range_picker(query, NOON, "24h")
    assert (picker.during.start, picker.during.end) == tuple(NOON + 3600 * h for h in hours)
    assert picker.preset == preset


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ({"range": "soon"}, "range: 'soon' is not a duration"),
        ({"from": "0001-01-01"}, "from: should lie between"),
        ({"from": "2026-03-05"}, "from: should be before now"),
        ({"from": "2026-03-02", "to": "2026-03-01"}, "from: should be before `to`"),
    ],
)
def test_a_wrong_range_is_refused_by_name(query, message):
    with pytest.raises(web.HTTPBadRequest) as refusal:
        range_picker(query, NOON, "24h")
    assert refusal.value.text.startswith(message)
