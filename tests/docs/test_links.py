import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INDEX = ROOT / "docs/README.md"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links(page):
    """The file and the anchor of each link that stays in the repository."""
    for target in re.findall(r"\]\((?!\w+://)([^)\s]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        (file, anchor) for file, anchor in links(page) if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    assert set(ROOT.glob("docs/**/*.md")) - {file for file, _ in links(INDEX)} == {INDEX}


def test_every_page_that_other_files_name_exists():
    files = [
        *ROOT.glob("*.yml"),
        *ROOT.glob("[!.]*/**/*.py"),
        *ROOT.glob("[!.]*/**/*.html"),
        *ROOT.glob("examples/**/*.y*ml"),
    ]
    texts = [file.read_text() for file in files if not file.is_relative_to(ROOT / "tests")]
    named = {path for text in texts for path in re.findall(r"\bdocs/[a-z/-]+\.md", text)}
    assert named and [path for path in named if not (ROOT / path).exists()] == []
