"""What decisions make of the IDs in the rows beyond the sample."""

import pyarrow as pa
import pytest

from tests.made_runs import add_ranking, change_record, made_run, select

SCORES = {"a": 0.4, "b": 0.3, "user": 0.0}
COLUMNS = {"vocabulary": pa.int64(), "source_vocabulary": pa.int64()}


def counted_run(path, counts, unread_rows):
    run = made_run(path, SCORES)
    facts = {feature: {"source_vocabulary": count} for feature, count in counts.items()}
    add_ranking(run, "lofar", SCORES, facts=facts, columns=COLUMNS)
    change_record(run, unread_rows=unread_rows)
    return run


@pytest.mark.parametrize(
    ("unread_rows", "words"),
    [
        (0, "in all of the source's usable rows"),
        (1_200, "1,200 rows were not read"),
        (None, "Some rows may not have been read"),
    ],
)
def test_sizes_come_from_the_ids_in_all_rows_that_were_read(tmp_path, unread_rows, words):
    run = counted_run(tmp_path, {"a": 99, "b": 500, "user": 10**6}, unread_rows)

    selection = select(run, budget=1)

    assert [table.rows for table in selection.tables] == [100, 501, 10**6 + 1]
    [warning] = selection.warnings
    assert words in warning
    assert "sample" not in warning


def test_a_feature_with_no_such_count_is_sized_by_the_sample_and_named(tmp_path):
    selection = select(counted_run(tmp_path, {"a": 200, "user": 300}, 0), budget=1)

    assert [table.rows for table in selection.tables] == [201, 100, 301]
    assert selection.warnings[1].startswith("For 'b', only the sample's IDs")


def test_a_feature_whose_ids_were_mostly_unseen_is_undecided(tmp_path):
    run = made_run(tmp_path, SCORES, facts={"user": {"flags": ["unseen_ids"]}})

    selection = select(run, budget=2)

    assert (selection.keep, selection.undecided) == (("a", "user"), ("user",))
    assert "IDs that were hardly seen in the rows that were read" in selection.reasons["user"]
