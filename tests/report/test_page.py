import html
import re
from pathlib import Path

from lofar_spark.report.page import write_report
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.selection import selection_file
from tests.made_runs import add_references, add_retrains, full_study, made_run, select, written

SCORES = {"a": 0.4, "b": 0.3, "c": 0.0019, "d": -0.001}


def page_of(run):
    return Path(write_report(run).url).read_text()


def words_of(run):
    """What a reader sees without scripts, in order."""
    body = page_of(run).partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"(?s)<script.*?</script>|<[^>]*>", " ", body)).split())


def test_with_no_selection_the_page_opens_with_all_that_may_help(tmp_path):
    words = words_of(made_run(tmp_path, SCORES, facts={"d": {"ne_se": 0.00001}}))

    assert words.startswith("Drop 1 of 4 tables, which frees 6.4 kB (25.0%). Size 25.6 kB now")
    assert "This is a suggestion" in words
    assert not (tmp_path / "selection.json").exists()


def test_conclusive_retrains_decide_the_suggestion(tmp_path):
    run = made_run(tmp_path, SCORES)
    add_references(run, 0.9)
    add_retrains(run, "lofar", {("a",): 0.9})

    assert words_of(run).startswith("Drop 3 of 4 tables")


def test_the_page_shows_the_stored_selection_with_the_tables_that_it_used(tmp_path):
    run = made_run(tmp_path, SCORES)
    tables = [{"name": name, "rows": 10**9, "dim": 1, "features": name} for name in SCORES]
    selection = select(run, budget=3, tables=written(tmp_path / "tables.json", tables))
    selection.write(selection_file(run))

    words = words_of(run)

    assert words.startswith("Drop 1 of 4 tables, which frees 4 GB (25.0%). Size 16 GB now")
    assert "suggestion" not in words


def test_a_retrain_after_the_selection_shows_as_its_check(tmp_path):
    run = made_run(tmp_path, SCORES)
    select(run, budget=3).write(selection_file(run))
    assert "Not checked by a retrain" in words_of(run)

    add_references(run, 0.9)
    add_retrains(run, "selection", {("a", "b", "c"): 0.905})
    assert "the plan kept 95.0% of the improvement" in words_of(run)


def test_a_selection_from_an_earlier_ranking_is_set_aside(tmp_path):
    run = made_run(tmp_path, SCORES)
    select(run, budget=3).write(selection_file(run))
    made_run(tmp_path, SCORES | {"d": 0.003, "c": 0.0, "b": 0.0})

    words = words_of(run)

    assert words.startswith("selection.json was made from an earlier ranking")
    assert "The plan keeps 4 of 4" in words


def test_a_damaged_selection_does_not_stop_the_report(tmp_path):
    run = made_run(tmp_path, SCORES)
    (tmp_path / "selection.json").write_text('{"format_version": 1, "ke')

    assert "selection.json cannot be read" in words_of(run)


def test_a_kept_leak_is_named_in_the_recommendation(tmp_path):
    run = made_run(tmp_path, SCORES, facts={"a": {"flags": ["leak"]}})

    assert "'a' is undecided. It may leak" in words_of(run).partition("Before you apply it")[0]


def test_the_runs_warnings_and_failures_are_listed(tmp_path):
    words = words_of(made_run(tmp_path, SCORES | {"e": None}, warnings=("Use --k <b>.",)))

    assert "Use --k <b>." in words
    assert "The run could not judge 'e'" in words
    assert "It failed to score: the column is too large." in page_of(RunFolder.at(tmp_path))


def test_a_page_has_only_the_sections_for_which_the_run_has_data(tmp_path):
    def sections(run):
        return re.findall(r'<section id="(\w+)"', page_of(run))

    assert sections(made_run(tmp_path / "bare", SCORES)) == ["tables", "features", "warnings"]
    comparison = {"quality", "storage", "overlap", "gates", "costs"}
    assert comparison < set(sections(full_study(tmp_path / "study", 20)))


def test_a_full_study_of_2000_features_is_under_8_mb(tmp_path):
    run = full_study(tmp_path, 2_000, labels=("click", "like", "conversion"))

    assert write_report(run).info().size < 8_000_000
