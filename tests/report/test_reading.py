"""A page with all that can go wrong, as it is read: on a phone, by keyboard and on paper."""

import re

import pytest

from lofar_spark import Run
from lofar_spark.config.decision import Prices
from lofar_spark.runs.selection import selection_file
from tests.made_runs import add_references, add_retrain_of, full_study, made_run, select
from tests.report.pages import column, opened
from tests.shop_logs import TABLES, shop_run

pytestmark = pytest.mark.slow

LONG = "a_very_long_name_of_a_feature_that_some_generator_made_" * 3
CUT_OFF = """() => [...document.querySelectorAll("h1, main p, li, td, figure, .main-svg")]
    .filter((e) => e.checkVisibility())
    .filter((e) => e.getBoundingClientRect().right > innerWidth
        || e.scrollWidth > e.clientWidth + 1)
    .map((e) => e.outerHTML.slice(0, 90))"""
CROPPED = """() => [...document.querySelectorAll(".chart")]
    .filter((chart) => [...chart.querySelectorAll(".point, .xtick")]
        .some((e) => e.getBoundingClientRect().right > chart.getBoundingClientRect().right + 1))
    .length"""


def shrunk_run(path):
    """Shared and shrunk tables, a leak, an undecided feature, segments and a retrain."""
    tables = (TABLES[0].model_copy(update={"name": LONG}), *TABLES[1:])
    facts = {"item": {"flags": ["leak"]}, "noise": {"flags": ["coverage_shift"]}}
    run = shop_run(path, ("click", "buy"), tables, facts=facts)
    selection = select(run, max_bytes="3%", shrink=True, drop="niche")
    selection.write(selection_file(run))
    lost = {"share": 0.05, "gain": 0.02, "ne_vs_all": 0.08, "ne_vs_all_se": 0.01, "calibration": 1}
    add_references(run, 0.6, calibration=1.0)
    add_retrain_of(run, selection, 0.62, calibration=1.02, segments=[{"name": "new", **lost}])
    return run


def stale_run(path):
    """More features than the page first shows, a failed one, a long name and a stale selection."""
    scores = {"user_id_hash": 0.3, "user_id": 0.2, LONG: 0.1, "broken": None}
    scores |= {f"noise_{n}": -1e-7 * n for n in range(220)}
    select(made_run(path, scores), budget=3).write(selection_file(made_run(path, scores)))
    return made_run(path, scores | {LONG: 0.25})


def failed_run(path):
    """Three seeds of a retrain that predicts too many positives, and a plan that only drops."""
    run = shop_run(path)
    selection = select(run, max_bytes="100%")
    selection.write(selection_file(run))
    add_references(run, 0.6, seeds=(0, 1, 2), calibration=1.7, error=0.001)
    for seed in range(3):
        add_retrain_of(run, selection, 0.6 + seed / 5000, seeds=(seed,), error=0.001)
    return run


def wide_run(path):
    """475 features, and several methods that were retrained under two seeds."""
    run = full_study(path, 475)
    select(run, max_bytes="20%").write(selection_file(run))
    return run


MAKERS = {make.__name__: make for make in (shrunk_run, stale_run, failed_run, wide_run)}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {name: make(tmp_path_factory.mktemp("run")) for name, make in MAKERS.items()}


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", MAKERS)
def test_nothing_is_cut_off_on_screen_or_on_paper(browser, runs, name, width):
    with opened(browser, runs[name], Prices(store_gb=1), width) as (page, faults):
        assert page.locator("[role=alert]").count() == (name != "wide_run")
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert not re.search(r"-0\.0+%", page.inner_text("main"))
        assert page.locator("#features input").bounding_box()["width"] > 250
        for check in page.locator("[data-fact=Cost], [data-fact=Check]").all():
            assert sum(map(check.bounding_box().get, ("y", "height"))) < 740
        for chart in page.locator(".chart").all():
            assert chart.evaluate("chart => chart.layout.xaxis.fixedrange") == (width == 390)
            for ticks in (chart.locator(own).all_text_contents() for own in (".xtick", ".ytick")):
                assert len(set(ticks)) == len(ticks)

        page.fill("#features input", "user")
        page.emulate_media(media="print")
        # Paper is narrower than the screen, and no script runs once it is laid out.
        page.evaluate("document.body.style.width = `${Math.min(innerWidth, 700)}px`")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert len(column(page, "Feature")) == len(runs[name].read_record().columns.features)
        assert (page.evaluate(CUT_OFF), page.evaluate(CROPPED)) == ([], 0)
    assert faults == []


def test_the_first_screen_says_what_goes_what_it_costs_and_who_is_hurt(browser, runs):
    with opened(browser, runs["shrunk_run"]) as (page, _):
        for part, words in {
            "#facts": "NE for 'click' rises by 3.33%",
            "#changes": f"shrink {LONG}, 12.8 GB to",
            "#hurt": "Dropping 'niche' hurts the segment 'new'",
            "#undecided": "'noise' is undecided",
        }.items():
            assert words in page.inner_text(part)
            assert page.locator(part).bounding_box()["y"] < 850
        assert "share 8 embeddings" in page.inner_text("#changes")
        decisions = dict(zip(column(page, "Feature"), column(page, "Decision"), strict=True))
        assert [decisions[f] for f in ("user", "seen", "noise")] == [
            "shrink",
            "shrink",
            "undecided",
        ]


def test_a_failed_check_is_never_called_a_check(browser, runs):
    with opened(browser, runs["failed_run"]) as (page, _):
        assert page.inner_text("h1").startswith("Inconclusive")
        assert "1.70 times as many positives" in page.inner_text("[role=alert]")
        assert "Not checked: the retrain failed as a check" in page.inner_text("[data-fact=Check]")


def test_an_axis_of_quality_starts_at_0_and_its_points_have_error_bars(browser, runs):
    for name, section in {"failed_run": "frontier", "wide_run": "quality"}.items():
        with opened(browser, runs[name]) as (page, _):
            chart = page.locator(f"#{section} .chart").first
            low, high = chart.evaluate("chart => chart.layout.yaxis.range")
            assert low <= 0 < 0.1 <= high
            assert chart.locator(".errorbar .yerror").count() == chart.locator(".point").count()


def test_the_keyboard_reaches_the_drop_list_and_every_charts_values(browser, runs):
    with opened(browser, runs["shrunk_run"]) as (page, _):
        reached = []
        for _ in range(200):
            page.keyboard.press("Tab")
            focused = page.evaluate("document.activeElement.outerHTML")
            if focused.startswith("<summary"):
                reached.append(focused)
                page.keyboard.press("Enter")
        assert len(reached) >= page.locator(".chart").count() > 0
        for figure in page.locator("figure").all():
            figure.locator("td").first.wait_for(state="attached")
        assert "--max-bytes 3%" in page.text_content("#frontier table")

        page.locator("[data-decision=drop]").press("Enter")
        assert set(column(page, "Decision")) == {"drop"}
        assert page.locator("#features").bounding_box()["y"] < 100


def test_search_takes_words_puts_the_exact_name_first_and_survives_back(browser, runs):
    with opened(browser, runs["stale_run"]) as (page, _):
        for query, count in {"room sure": "220", "judge broken": "1", "User_ID": "2"}.items():
            page.fill("#features input", query)
            assert page.inner_text("#features [role=status]") == f"{count} of 224"
        assert column(page, "Feature") == ["user_id", "user_id_hash"]

        page.goto("about:blank")
        page.go_back()
        page.wait_for_selector("body[data-drawn]")
        assert page.input_value("#features input") == "User_ID"
        page.get_by_text("2 of 224", exact=True).wait_for()


def test_a_notebook_shows_a_runs_tables_and_charts(browser, runs):
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.set_content(Run.open(str(runs["shrunk_run"]))._repr_html_())
        frame = page.frame_locator("iframe")
        frame.locator("body[data-drawn]").wait_for()
        frame.locator("[data-decision=drop]").click()
        assert frame.locator("#feature-list td").first.inner_text() in (
            "niche",
            "item_copy",
            "category",
        )
        assert frame.locator("#frontier .point").count() > 0
