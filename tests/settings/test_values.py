"""Bounds, and values as they are typed and shown."""

from typing import Annotated, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from app.settings.describe import as_text, from_text
from app.settings.fields import Duration, LabelList, Section, Size

JUST_OUTSIDE = {"ge": -1, "gt": 0, "le": 1, "lt": 0}


def sections(parent=Section):
    for section in parent.__subclasses__():
        yield section
        yield from sections(section)


def bounds(marks):
    """Those of a field, and of the types inside an optional one."""
    for mark in marks:
        if isinstance(mark, FieldInfo):
            yield from bounds(mark.metadata)
        elif get_origin(mark) is Annotated or type(None) in get_args(mark):
            yield from bounds(get_args(mark))
        else:
            yield from (
                (k, getattr(mark, k)) for k in (*JUST_OUTSIDE, "min_length") if hasattr(mark, k)
            )


def test_every_declared_bound_is_enforced():
    declared = [
        (section, name, *bound)
        for section in sections()
        for name, field in section.model_fields.items()
        for bound in bounds([field.annotation, *field.metadata])
    ]
    assert len(declared) > 30
    for section, name, kind, bound in declared:
        outside = [] if kind == "min_length" else bound + JUST_OUTSIDE[kind]
        with pytest.raises(ValidationError) as refusal:
            section.model_validate({name: outside})
        assert (name,) in [error["loc"] for error in refusal.value.errors()], (name, kind)


@pytest.mark.parametrize(
    ("kind", "typed", "shown"),
    [
        (Duration, "5 min", "5m"),
        (Duration, "1 Hour", "1h"),
        (Duration, "90 days", "90d"),
        (Duration, "1 hr, 30 mins and 5 seconds", "1h30m5s"),
        (Duration, "1.5s", "1s500ms"),
        (Size, "1250MB", "1250MB"),
        (Size, "4.1 gb", "4.1GB"),
        (Size, "8Gi", "8GiB"),
        (Size, 0, "0B"),
    ],
)
def test_a_quantity_is_read_as_typed_and_shown_exactly(kind, typed, shown):
    adapter = TypeAdapter(kind)
    assert adapter.dump_python(adapter.validate_python(typed), mode="json") == shown


@pytest.mark.parametrize("typed", ["1 month", "1,5h", "5", "5 min ago", "-1s"])
def test_an_unclear_duration_is_refused(typed):
    with pytest.raises(ValidationError, match="not a duration"):
        TypeAdapter(Duration).validate_python(typed)


WORD = st.text("ab \"'[{é", min_size=1, max_size=4).filter(lambda word: word == word.strip())
ADAPTERS = [TypeAdapter(kind) for kind in (Duration, Size, LabelList)]


@settings(max_examples=200, derandomize=True)
@given(st.integers(0, 10**11), st.integers(0, 10**15), st.lists(WORD, max_size=3, unique=True))
def test_saving_what_is_shown_changes_nothing(milliseconds, size, labels):
    for adapter, value in zip(ADAPTERS, (milliseconds / 1000, size, tuple(labels)), strict=True):
        shown = adapter.dump_python(value, mode="json")
        assert adapter.validate_python(from_text("key", as_text(shown), shown)) == value
