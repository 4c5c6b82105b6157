"""What the manual points at exists."""

import re
from pathlib import Path

import pytest
from manual import PAGES, prose_of
from workbench import ROOT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
FOLDERS = "benchmarks", "cli", "examples", "include", "python", "scripts", "src", "tests", "tools"
SOURCES = [path.as_posix() for folder in FOLDERS for path in (ROOT / folder).rglob("*")]
NOT_OURS = {"llama.cpp", "script.py", "stdio.h"}


def links_of(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link into the repository."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page.read_text()))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def anchors_of(page: Path) -> set[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links(page: Path) -> None:
    for file, anchor in links_of(page):
        assert file.exists()
        assert not anchor or anchor in anchors_of(file), f"{file.name} has no #{anchor}"


@each_page
def test_the_source_files_that_are_named(page: Path) -> None:
    named = set(re.findall(r"[\w/]+\.(?:cpp|hpp|cu|py|c|h)(?![\w.])", page.read_text()))
    for name in named - NOT_OURS:
        ending = "/" + name.lstrip("/")
        assert "NAME" in name or any(path.endswith(ending) for path in SOURCES), name


def test_the_readme_leads_to_every_page() -> None:
    linked = {file for file, _ in links_of(ROOT / "README.md")}
    assert set((ROOT / "docs").glob("*.md")) <= linked


def test_the_manual_is_short() -> None:
    words = sum(len(page.read_text().split()) for page in PAGES if page.name != "CHANGELOG.md")
    assert words <= 15_000
