"""The report in headless Chromium, opened from a file as a colleague would open it."""

import pytest

from lofar_spark.config.decision import Prices
from lofar_spark.runs.selection import selection_file
from tests.made_runs import AWKWARD_NAMES, add_ranking, full_study, made_run, select
from tests.report.pages import column, opened

FEATURES = 475
LABELS = ("click", "<b onclick=alert(3)>buy</b>")


@pytest.fixture(scope="module")
def study(browser, tmp_path_factory):
    run = full_study(tmp_path_factory.mktemp("study"), FEATURES, AWKWARD_NAMES, LABELS)
    best = {label: dict.fromkeys(run.read_ranking("lofar").top(label, 2), 1.0) for label in LABELS}
    add_ranking(run, "<i>own@lofar-2", best)
    select(run, budget=50).write(selection_file(run))
    with opened(browser, run, Prices(currency="<u>€", store_gb=1)) as page_and_faults:
        yield page_and_faults


@pytest.fixture
def page(study):
    page, faults = study
    page.fill("#features input", "")
    yield page
    assert faults == []


def sort_by(page, title):
    page.locator("#feature-list th").get_by_text(title, exact=True).click()


@pytest.mark.parametrize(
    ("section", "count"),
    [("quality", 2), ("overlap", 2), ("storage", 2), ("gates", 4)],
)
def test_every_chart_is_drawn(page, section, count):
    charts = page.locator(f"#{section} .chart").all()

    assert len(charts) == count
    for chart in charts:
        assert chart.locator(".cartesianlayer :is(.point, .js-line)").count() > 1


def test_the_gain_curves_have_error_bars(page):
    heights = page.locator("#quality .errorbar").evaluate_all(
        "bars => bars.map(bar => bar.getBBox().height)"
    )

    assert len(heights) == 2 * 5 * 3
    assert max(heights) > 1


def test_search_finds_a_feature_past_the_first_rows(page):
    page.fill("#features input", "HISTORY_24")

    expected = {f"user_history_{n}_ids" for n in (24, *range(240, 250))}
    assert set(column(page, "Feature")) == expected
    assert page.inner_text("#features [role=status]") == f"11 of {FEATURES}"


def test_a_click_on_a_heading_sorts_all_rows_by_number_and_a_second_reverses(page):
    page.click("#features .show-all")
    sort_by(page, "IDs in the sample")
    rising = [int(text.replace(",", "")) for text in column(page, "IDs in the sample")]
    sort_by(page, "IDs in the sample")
    falling = [int(text.replace(",", "")) for text in column(page, "IDs in the sample")]

    assert len(rising) == FEATURES
    assert rising == sorted(rising) == falling[::-1]


def test_a_search_keeps_the_sort_and_both_go_back_to_the_first_row(page):
    rows = page.locator("#feature-list .scroll")
    for change in (
        lambda: sort_by(page, "IDs in the sample"),
        lambda: page.fill("#features input", "y_1"),
    ):
        rows.evaluate("rows => rows.scrollTo(0, 2000)")
        assert rows.evaluate("rows => rows.scrollTop") > 0
        change()
        assert rows.evaluate("rows => rows.scrollTop") == 0
    counts = [int(text.replace(",", "")) for text in column(page, "IDs in the sample")]
    assert counts in (sorted(counts), sorted(counts)[::-1])


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_a_name_stays_text_in_the_table(page, name):
    page.fill("#features input", name)

    assert column(page, "Feature") == [name]


def test_a_name_stays_text_in_a_legend_and_a_title(page):
    assert "lofar vs <i>own@lofar-2" in page.locator("#overlap .legendtext").all_text_contents()
    assert LABELS[1] in page.locator("#quality h3").all_text_contents()
    assert page.locator("main :is(a[href='#x'], img, u, [onclick])").count() == 0


@pytest.mark.parametrize(
    ("method", "scores"),
    [
        ("lofar", {"only": 0.1}),
        ("lofar", {"a": None, "b": None}),
        ("lofar", {f"f{n}": -0.001 * n for n in range(25)}),
        ("coverage", {f"f{n}": n / 25 for n in range(25)}),
    ],
    ids=["one feature", "all failed", "no signal", "coverage only"],
)
def test_a_bare_run_has_a_working_page(browser, tmp_path, method, scores):
    with opened(browser, made_run(tmp_path, scores, method=method)) as (page, faults):
        assert sorted(column(page, "Feature")) == sorted(scores)
        assert page.inner_text("h1").endswith(".")
    assert faults == []
