"""Rules of the source that no linter holds."""

import ast
from collections import Counter
from pathlib import Path
from string import Formatter

import pytest

from app.model.instance import Ending
from app.model.runner import Step
from app.status.wording import NEXT_STEPS, SENTENCES

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.xdist_group("source")


@pytest.fixture(scope="module")
def nodes():
    packages = ("app", "hooks", "poller", "webhooks")
    paths = (path for package in packages for path in (ROOT / package).rglob("*.py"))
    return [node for path in paths for node in ast.walk(ast.parse(path.read_text()))]


def fields_of(code):
    texts = SENTENCES[code] + NEXT_STEPS.get(code, "")
    return {field for _, field, _, _ in Formatter().parse(texts) if field}


def test_no_two_classes_share_a_name(nodes):
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_every_reason_has_a_sentence_and_the_values_for_it(nodes):
    members = {
        f"{node.name}.{ast.unparse(line.targets[0])}": line.value
        for node in nodes
        if isinstance(node, ast.ClassDef)
        for line in node.body
        if isinstance(line, ast.Assign)
    }
    calls = (node for node in nodes if isinstance(node, ast.Call))
    for call in (call for call in calls if getattr(call.func, "id", "") == "because"):
        given, code = {keyword.arg for keyword in call.keywords}, call.args[0]
        for choice in (code.body, code.orelse) if isinstance(code, ast.IfExp) else (code,):
            choice = members.get(ast.unparse(choice), choice)
            if isinstance(choice, ast.Constant):
                assert fields_of(choice.value) <= given or None in given, choice.value


def test_every_sentence_has_a_reason(nodes):
    steps = set(Step) - {Step.REPLACE, Step.FORGET}
    made = {step.error_code for step in steps} | set(Ending)
    made |= {f"did-{step}" for step in steps - {Step.REGISTER, Step.CONFIRM}}
    assert made <= SENTENCES.keys()
    tables = SENTENCES.keys() - made
    uses = Counter(node.value for node in nodes if isinstance(node, ast.Constant))
    assert [code for code in tables if uses[code] <= 1 + (code in NEXT_STEPS)] == []
