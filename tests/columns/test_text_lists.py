import numpy as np
import pyarrow as pa
import pytest

from lofar_spark.columns.id_lists import id_lists
from lofar_spark.config.columns import ListFormat
from tests.ranked_runs import assert_same_ranking, small_logs, with_columns, written

TEXTS = [["a", "7", None], None, [], ["", "a", "a"], ["007", "7"], [None], ["a", "é"]] * 3


@pytest.mark.parametrize("cap", [None, 1, -2])
@pytest.mark.parametrize("nulls", ["mask", "encode"])
def test_a_dictionary_of_texts_gives_the_ids_of_the_texts(nulls, cap):
    plain = pa.array(TEXTS)
    encoded = pa.ListArray.from_arrays(
        plain.offsets, plain.values.dictionary_encode(nulls), mask=plain.is_null()
    )
    for start in (0, 3, 20):
        expected, found = (
            id_lists(lists[start:], ListFormat(cap=cap)) for lists in (plain, encoded)
        )
        assert found.offsets.tolist() == expected.offsets.tolist()
        assert found.ids.tolist() == expected.ids.tolist()
        assert found.hashed


@pytest.mark.parametrize("settings", [{}, {"key": "event", "sample": 2000}])
@pytest.mark.slow
def test_lists_of_texts_rank_the_same_however_parquet_stores_them(ranked, tmp_path, settings):
    logs = small_logs()
    texts = pa.array([[f"tag {tag}" for tag in tags] for tags in logs["tags"].to_pylist()])
    ways = [
        {},
        {"use_dictionary": False},
        {"dictionary_pagesize_limit": 30, "write_batch_size": 10},
        {"use_compliant_nested_type": False},
    ]
    table = with_columns(logs, tags=texts)
    for index, rows in enumerate(np.array_split(np.arange(len(logs)), len(ways))):
        file = tmp_path / "logs" / f"{index}.parquet"
        written(table.take(rows), file, row_group_size=300, **ways[index])
    # Without the last file, every chunk is a dictionary, and none is cast.
    for where in (None, "event < 2250"):
        options = {"features": "tags", "where": where, **settings}
        runs = (ranked(tmp_path / "logs", feeder=f, **options) for f in ("direct", "spark"))
        assert_same_ranking(*runs)
