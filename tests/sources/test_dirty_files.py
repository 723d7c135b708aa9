"""Files and cells as other programs write them give the clean file's result, or a clear stop."""

import pyarrow as pa
import pytest

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.rank import InputSettings
from lofar_spark.errors import InputError
from lofar_spark.sources.listing import list_input
from tests.dirty_logs import Log
from tests.ranked_runs import assert_same_ranking, small_logs, written


def lists_in(*texts):
    lists = id_lists(pa.array(texts))
    rows = [lists.ids[a:b].tolist() for a, b in zip(lists.offsets, lists.offsets[1:], strict=False)]
    return [[id for id in row if id != -1] for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        *("{1,2,3}", "{1, 2, 3}", '{"1","2",NULL,"3"}', "frozenset({1, 2, 3})", "c(1, 2, 3)"),
        *("array([1, 2, 3])", "array([1., 2., 3.], dtype=float32)", "tensor([1, 2, 3])"),
        *("array(['1', '2',\n       '3'], dtype='<U1')", "WrappedArray(1, 2, 3)", "List(1, 2, 3)"),
        "[np.int64(1), np.int64(2), np.str_('3')]",
    ],
)
def test_a_list_is_read_however_it_was_printed(text):
    assert lists_in(text, "7") == [[1, 2, 3], [7]]


def test_an_object_or_a_title_is_one_id():
    assert list(map(len, lists_in('{"a": 1, "b": 2}', "Heat (1995)", "f(1, 2)"))) == [1, 1, 1]


def test_a_word_for_no_value_is_missing_and_a_whole_float_is_its_integer():
    missing = (r"\N", "None", "NULL", "null", "nan", "{}", "array([], dtype=int64)", "set()")
    assert lists_in(*missing) == [[]] * len(missing)
    assert lists_in("123.0", "-5.0", "0.0") == [[123], [-5], [0]]
    assert all(lists_in("NA", "none", "Nones", "1.05", ".0"))


def test_files_with_no_suffix_are_read_and_a_strange_one_stops_the_run(tmp_path):
    def files(**settings):
        return list(list_input(InputSettings(input=str(tmp_path), **settings)).files)

    for name in ("000000_0", "000001_0_copy_1", "a.parquet"):
        written(small_logs(10), tmp_path / name)
    for marker in ("_SUCCESS", "README.md", "a.parquet.crc", "day_$folder$"):
        (tmp_path / marker).write_text("x")
    assert files() == ["000000_0", "000001_0_copy_1", "a.parquet"]
    written(small_logs(10), tmp_path / "b.c000")
    with pytest.raises(InputError, match=r"holds 'b\.c000' beside its parquet files"):
        files()
    assert len(files(format="parquet")) == 4


@pytest.mark.parametrize("feeder", ["direct", "spark"])
@pytest.mark.slow
def test_a_column_in_two_letter_cases_is_one(ranked, tmp_path, feeder):
    table = small_logs()
    written(table[:1000], tmp_path / "logs" / "old.parquet")
    shouting = table[1000:].rename_columns([name.upper() for name in table.column_names])
    written(shouting, tmp_path / "logs" / "recent.parquet")
    clean = ranked(written(table, tmp_path / "clean.parquet"), key="event")
    assert_same_ranking(ranked(tmp_path / "logs", key="event", feeder=feeder), clean)


@pytest.mark.parametrize(
    ("cell", "row", "options"), [("#DIV/0!", 0, {}), ("free", 2500, {"sep": ";", "decimal": ","})]
)
def test_one_stray_cell_among_prices_stops_the_run_with_its_row(
    ranked, tmp_path, cell, row, options
):
    log = Log(3000)
    frame = log.frame(Preis=log.random.random(3000).round(2) + 1).astype({"Preis": object})
    frame.loc[row, "Preis"] = cell
    frame.to_csv(tmp_path / "x.csv", index=False, **options)
    with pytest.raises(InputError, match=f"'Preis' holds amounts.* data row {row + 1:,} of"):
        ranked(tmp_path / "x.csv")
