import re
from pathlib import Path

import pytest

from app.planner.result import Cause
from app.settings.layers import Layers
from app.settings.reference import reference

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(example, id=f"{page.name}-{number}")
    for page in PAGES
    for number, example in enumerate(re.findall(r"(?ms)^```toml\n(.*?)^```", page.read_text()))
]


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == reference(), "run `make docs`"


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_config_example_loads(example, tmp_path):
    path = tmp_path / "stablehand.toml"
    path.write_text(example)
    assert Layers.read(path, {}).resolve().model_fields_set


def test_every_cause_is_explained():
    page = (ROOT / "docs/why-a-job-waits.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z-]+)` \|", page)) == set(Cause)


def test_the_architecture_page_names_files_that_exist():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:app|hooks|poller|tests|webhooks)/[\w./]*)`", page)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"
