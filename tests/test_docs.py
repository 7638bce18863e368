import re
from pathlib import Path

import pytest
import typer

from app.cli.commands import cli
from app.planner.result import Cause
from app.settings.layers import Layers
from app.settings.reference import reference
from app.status.causes import CAUSES

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]


def name_of(page):
    return str(page.relative_to(ROOT))


def prose_of(page):
    """Leave out the code blocks, in which a comment looks like a heading."""
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links_of(page):
    """Return the file and the anchor of each link within the repository."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


EXAMPLES = [
    pytest.param(example, id=f"{name_of(page)}-{number}")
    for page in PAGES
    for number, example in enumerate(re.findall(r"(?ms)^ *```toml\n(.*?)^ *```", page.read_text()))
]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {file for file, _ in links_of(ROOT / "README.md")}
    assert {page.resolve() for page in DOCS.rglob("*.md")} - listed == set()


def test_the_docs_that_messages_and_deployment_files_name_exist():
    files = [*ROOT.glob("app/**/*.py"), *ROOT.glob("app/**/*.html"), *DOCS.glob("deploy/*"), *PAGES]
    named = {
        path for file in files for path in re.findall(r"\bdocs/[\w/-]+\.\w+", file.read_text())
    }
    assert "docs/operations.md" in named
    assert [path for path in named if not (ROOT / path).exists()] == []


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_config_example_loads(example, tmp_path):
    path = tmp_path / "stablehand.toml"
    path.write_text(example)
    assert Layers.read(path, {}).resolve().model_fields_set


def test_the_settings_page_is_current():
    assert (DOCS / "reference/settings.md").read_text() == reference(), "run `make docs`"


def commands_in(group, words=()):
    """Yield each command's full name and its options."""
    context = typer.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if hasattr(command, "list_commands"):
            yield from commands_in(command, (*words, name))
        else:
            options = {option for param in command.params for option in param.opts}
            yield " ".join((*words, name)), {each for each in options if each.startswith("--")}


def test_every_command_is_listed_with_its_options():
    cells = re.findall(r"(?m)^\| (`.*?) \|", (DOCS / "reference/commands.md").read_text())
    commands = dict(commands_in(typer.main.get_command(cli)))
    assert "--wait" in commands["hosts drain"]
    for name, options in commands.items():
        listed = " ".join(cell for cell in cells if re.search(f"`{name}[ `]", cell))
        assert listed, name
        assert options - {"--json"} <= set(re.findall(r"--[a-z-]+", listed)), name


def test_every_cause_is_explained():
    page = (DOCS / "reference/causes.md").read_text()
    listed = re.findall(r"(?m)^\| ([^|]+) \| `([a-z-]+)` \|", page)
    assert set(listed) == {(CAUSES[cause].title, cause) for cause in Cause}


def test_the_architecture_page_names_files_that_exist():
    page = (DOCS / "contributing/architecture.md").read_text()
    paths = re.findall(r"`((?:app|hooks|poller|tests|webhooks)/[\w./]*)`", page)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / path).exists()] == []
