"""Gives problems the form that the API documents."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from app.model.problem import Problem

ProblemView = dict[str, Any]


def problem_views(problems: Iterable[Problem]) -> list[ProblemView]:
    return [{"key": each.key, "summary": each.summary, **asdict(each)} for each in problems]
