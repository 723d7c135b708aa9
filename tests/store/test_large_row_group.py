import numpy as np
import pyarrow as pa

from lofar_spark.config.rank import RankConfig
from lofar_spark.scan.parquet_fields import FieldReader
from lofar_spark.sources.listing import list_input
from tests.ranked_runs import written

ROWS, LENGTH = 50_000, 200


def test_a_column_of_one_large_row_group_is_never_held_whole(tmp_path):
    ids = np.random.default_rng(0).integers(0, 2**62, ROWS * LENGTH)
    history = pa.ListArray.from_arrays(np.arange(ROWS + 1) * LENGTH, ids)
    logs = written(pa.table({"history": history}), tmp_path / "logs.parquet", use_dictionary=False)
    listing = list_input(RankConfig(input=str(logs), out="run", label=("click",)), "direct")
    reader, before = FieldReader.open(*listing.files.values()), pa.total_allocated_bytes()
    steps = reader.read(0, [("history",)], np.arange(ROWS), 20, {})
    rows, held = np.transpose([(len(own), pa.total_allocated_bytes() - before) for own in steps])
    assert rows.sum() == ROWS
    assert held.max() < ids.nbytes / 2
