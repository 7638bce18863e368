import pytest

from app.web.charts import Series, chart


def drawn(values, style="area"):
    slots = [f"slot {n}" for n in range(len(values))]
    return chart(
        "Jobs", [Series("Queued", values, style=style)], slots, [(0, "a"), (len(slots), "z")]
    )


@pytest.mark.parametrize(
    ("peak", "axis"),
    [
        (0, ["0", "1", "2"]),
        (7, ["0", "4", "8"]),
        (11, ["0", "6", "12"]),
        (9001, ["0", "5,000", "10,000"]),
    ],
)
def test_the_axis_is_round_and_holds_the_peak(peak, axis):
    assert [tick.text for tick in drawn([0, peak]).y_ticks] == axis


def test_a_slot_without_data_is_a_gap_and_not_a_zero():
    result = drawn([2, None, 1, 0])
    assert result.shapes[0].outline == (
        "M0.00 0.00L25.00 0.00M50.00 50.00L75.00 50.00L75.00 100.00L100.00 100.00"
    )
    assert result.tips[1:3] == ["slot 1\nNo data", "slot 2\nQueued: 1"]


def test_each_bar_stands_alone():
    assert drawn([1, 2, 2], "bars").shapes[0].fill.count("Z") == 3
