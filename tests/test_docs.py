"""The manual's links lead somewhere, its reference is current, and its commands run."""

import re
import runpy

import numpy as np
import pandas as pd
import pytest

from lofar_spark import Run
from lofar_spark.sources.generated import AdLogs
from lofar_spark.storage import Location
from tests.manual import GUIDES, ROOT, blocks, commands, sessions
from tests.production.processes import BIN, completed

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])
RUN_BY = {
    "README.md": {"make": ".ci/run"},
    "cluster.md": {
        "make": ".ci/run",
        "pip": "tests/production/test_install.py",
        "spark-submit": "tests/production/test_yarn.py",
    },
    "own-model.md": dict.fromkeys(["lofar", "lofar-train"], "tests/training/test_bridge.py"),
    "your-logs.md": {"lofar": "tests/test_docs.py"},
}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_is_what_the_code_gives():
    made = runpy.run_path(str(ROOT / "docs" / "make_reference.py"))
    assert made["PAGE"].read_text() == made["page"](), "run: python docs/make_reference.py"


def test_the_readme_and_the_guides_stay_short():
    assert sum(len(page.read_text().split()) for page in GUIDES) < 9000


@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.name)
def test_no_command_is_left_without_a_test(page):
    """Those in `console` blocks are run below. The others need a cluster, a model or an install."""
    assert set(re.findall(r"```(\w*)\n.*?```", page.read_text(), re.S)) <= {
        *("console", "sh", "python", "yaml")
    }
    runners = RUN_BY.get(page.name, {})
    assert set(re.findall(r"^\S+", "".join(blocks(page, "sh")), re.M)) == runners.keys()
    for program, runner in runners.items():
        assert (program if program == "make" else page.name) in (ROOT / runner).read_text()


def test_the_config_that_the_first_guide_shows_is_the_one_that_it_uses():
    (shown,) = blocks("docs/guides/first-plan.md", "yaml")
    assert shown in (ROOT / "conf" / "tutorial.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    "pages",
    [["README.md"], ["docs/guides/first-plan.md", "docs/guides/report.md"]],
    ids=["readme", "guides"],
)
def test_each_command_prints_what_is_shown(tmp_path, pages):
    for folder in ("conf", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    steps = [step for page in pages for step in sessions(page)]
    assert any(shown for _, shown in steps)
    for number, ((program, *arguments), shown) in enumerate(steps):
        printed = completed([BIN / program, *arguments], tmp_path / f"{number}.log")
        for line in shown:
            pattern = untrained(line) if "--check" in arguments else re.escape(line)
            assert re.search(pattern, printed), f"{line}\nis not in:\n{printed}"


def untrained(line):
    """A trained model's digits differ between CPUs, and so does whether a cost could be chance."""
    start = re.split(r" (?:rises|falls|may rise) by| We had estimated", line)[0]
    return r"[\d.,]+".join(map(re.escape, re.split(r"\d[\d.,]*\d|\d", start)))


@pytest.mark.slow
def test_the_guide_to_shapes_makes_its_plans(spark, lofar, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    AdLogs(rows=30_000, features=8).write(Location.parse("logs"))
    random = np.random.default_rng(0)
    shown = random.integers(1, 30, (3000, 3))
    is_clicked = random.random(shown.shape) < 0.1 + 0.5 * (shown % 2)
    history = ["^".join(map(str, [*items[:2], 0])) for items in shown]
    pd.DataFrame({"history": history, "click": is_clicked[:, 0].astype(int)}).to_csv(
        "ads.csv", index=False
    )
    requests = {"request_id": np.arange(3000), "country": shown[:, 0] % 5, "shown": list(shown)}
    clicked = [items[marks] for items, marks in zip(shown, is_clicked, strict=True)]
    (tmp_path / "requests").mkdir()
    pd.DataFrame(requests | {"clicked": clicked}).to_parquet("requests/0.parquet")

    for arguments in commands("docs/guides/your-logs.md", "lofar"):
        ended = lofar(*arguments)
        assert ended.status == 0, ended.err
    assert len(list(tmp_path.glob("runs/*/selection.json"))) == 4
    assert "history" not in Run.open("runs/text").selection.undecided
