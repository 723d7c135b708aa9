"""The manual's links lead somewhere, and its tutorial runs."""

import re
import shlex
from pathlib import Path

import pytest

from tests.production.processes import BIN, completed

ROOT = Path(__file__).parents[1]
PAGES = [
    page for folder in (".", "docs", "benchmarks") for page in sorted(ROOT.glob(f"{folder}/*.md"))
]
TRAINED = re.compile(r"(?:over |-)?\d+|rises|falls")


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path):
    """A trained model's digits differ between CPUs, so its line is compared without them."""
    (tmp_path / "conf").symlink_to(ROOT / "conf")
    blocks = re.findall(r"```console\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    steps = re.split(r"^\$ ", "".join(blocks), flags=re.M)[1:]
    assert len(steps) > 5
    for number, (command, *shown) in enumerate(map(str.splitlines, steps)):
        program, *arguments = shlex.split(command)
        printed = completed([BIN / program, *arguments], tmp_path / f"{number}.log")
        for line in filter("…".__ne__, shown):
            parts = TRAINED.split(line) if "Checked by a retrain" in line else [line]
            pattern = f"(?:{TRAINED.pattern})".join(map(re.escape, parts))
            assert re.search(pattern, printed), f"{command} printed:\n{printed}"
