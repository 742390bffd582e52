"""What the manual refers to exists."""

import re

import pytest

from litefuse.cli.commands import COMMANDS
from tests.docs.manual import PAGES, ROOT, prose

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
FOLDERS = ["", "src/litefuse", "src/litefuse/*", "examples/*"]
"""Where a page's paths start from."""


def links(page):
    """The file and the anchor of each relative link."""
    text = re.sub(r"`[^`]*`", "code", prose(page))
    for target in re.findall(r"\]\(([^)]+)\)", text):
        if "://" not in target:
            path, _, anchor = target.partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.+)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_resolve(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), path


@each_page
def test_the_modules_and_folders_that_a_page_names_exist(page):
    named = re.findall(r"`(\w[\w/]*(?:\.py|/))`", prose(page))
    assert [x for x in named if not any(any(ROOT.glob(f"{top}/{x}".strip("/"))) for top in FOLDERS)] == []


@each_page
def test_no_page_installs_litefuse_by_name(page):
    assert not re.search(r"pip install ['\"]?litefuse", page.read_text(encoding="utf-8"))


def test_the_readme_leads_to_every_page():
    readme, *others = PAGES
    assert set(others) <= {path for path, _ in links(readme)}


def test_the_index_lists_every_command():
    listed = re.findall(r"^\| \[`(\w+)", prose(ROOT / "docs" / "commands.md"), re.MULTILINE)
    assert listed == list(COMMANDS)
