"""A page with all that can go wrong, as it is read: on a phone, by keyboard and on paper."""

import pytest

from lofar_spark import Run
from lofar_spark.config.decision import Prices
from lofar_spark.runs.selection import selection_file
from tests.made_runs import add_references, add_retrain_of, made_run, select
from tests.report.pages import column, opened
from tests.shop_logs import TABLES, shop_run

pytestmark = pytest.mark.slow

LONG = "a_very_long_name_of_a_feature_that_some_generator_made_" * 3
CUT_OFF = """() => {
    // On a wide screen, the later columns of a long table are reached by scrolling it.
    const scrolls = innerWidth > 860 && !matchMedia("print").matches;
    return [...document.querySelectorAll("h1, main p, li, td, figure")]
        .filter((e) => e.checkVisibility() && !(scrolls && e.matches(".long td:not(.prose)")))
        .filter((e) => e.getBoundingClientRect().right > innerWidth
            || e.scrollWidth > e.clientWidth + 1)
        .map((e) => e.outerHTML.slice(0, 90));
}"""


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


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return {make.__name__: make(tmp_path_factory.mktemp("run")) for make in (shrunk_run, stale_run)}


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", ["shrunk_run", "stale_run"])
def test_nothing_is_cut_off_on_screen_or_on_paper(browser, runs, name, width):
    with opened(browser, runs[name], Prices(store_gb=1), width) as (page, faults):
        assert page.locator("[role=alert]").count() == 1
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert "-0.00000" not in page.inner_text("main")
        can_zoom = page.evaluate("!document.querySelector('.chart').layout.xaxis.fixedrange")
        assert can_zoom == (width == 1280)

        page.fill("#features input", "user")
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert len(column(page, "Feature")) == len(runs[name].read_record().columns.features)
        assert page.evaluate(CUT_OFF) == []
    assert faults == []


def test_the_first_screen_says_what_goes_what_it_costs_who_is_hurt_and_how_sure(browser, runs):
    with opened(browser, runs["shrunk_run"]) as (page, _):
        for part, words in {
            "#changes": f"shrink {LONG}, 12.8 GB to",
            "#cost": "95.0% of the gain is kept",
            "#hurt": "Dropping 'niche' hurts the segment 'new'",
            "#undecided": "'noise' is undecided",
        }.items():
            assert words in page.inner_text(part)
            assert page.locator(part).bounding_box()["y"] < 850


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
        assert "user" in page.locator("#ranking td").all_text_contents()

        page.locator("[data-decision=drop]").press("Enter")
        assert set(column(page, "Decision")) == {"drop"}
        assert page.locator("#features").bounding_box()["y"] < 100


def test_a_bar_too_short_to_see_shows_its_name_and_decision_on_hover(browser, runs):
    with opened(browser, runs["shrunk_run"]) as (page, _):
        chart = page.locator("#ranking .chart").first
        chart.scroll_into_view_if_needed()
        row = chart.locator(".ytick").filter(has_text="item_copy · drop").bounding_box()
        page.mouse.move(row["x"] + row["width"] + 150, row["y"] + row["height"] / 2)
        assert chart.locator(".hovertext").filter(has_text="item_copydrop").count() == 1


def test_search_takes_words_puts_the_exact_name_first_and_survives_back(browser, runs):
    with opened(browser, runs["stale_run"]) as (page, _):
        for query, count in {"room spare": "220", "judge broken": "1", "User_ID": "2"}.items():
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
        assert frame.locator("#ranking .point").count() > 0
