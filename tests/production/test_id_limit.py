"""A feature with too many IDs fails alone, before a worker has to hold them."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.production.processes import BIN, completed, environment
from tests.ranked_runs import Run, small_logs

pytestmark = pytest.mark.slow

FILES, ROWS, LENGTH = 32, 500, 20_000


def test_320_million_ids_are_refused_by_workers_that_have_no_room_for_them(tmp_path):
    history = pa.ListArray.from_arrays(np.arange(ROWS + 1) * LENGTH, np.full(ROWS * LENGTH, 7))
    (logs := tmp_path / "logs").mkdir()
    pq.write_table(small_logs(ROWS).append_column("history", history), logs / "0.parquet")
    for number in range(1, FILES):
        (logs / f"{number}.parquet").hardlink_to(logs / "0.parquet")

    # The IDs take 2.6 GB. Spark limits each of its two workers' address space to half of this.
    cap = "--conf spark.executor.pyspark.memory=5g --conf spark.executor.cores=2 pyspark-shell"
    rank = [
        BIN / "lofar",
        "rank",
        logs,
        "--label=click",
        "--exclude=event",
        "--master=local[2]",
        "--out",
        tmp_path / "run",
    ]
    completed(rank, tmp_path / "log", environment(PYSPARK_SUBMIT_ARGS=cap), status=3)
    ranking = Run(tmp_path / "run").of()
    assert ranking.index[ranking["status"] == "failed"].tolist() == ["history"]
    assert "--list-cap 15625" in ranking.loc["history", "error"]
