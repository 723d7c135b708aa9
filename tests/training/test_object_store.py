import io
import sys

import pandas as pd
import pytest

from tests.production.processes import ROOT, completed
from tests.production.s3_server import environment_for

PREPARE_AND_RETRAIN = """
from lofar_training.cli import main
from tests.training.planted import planted_logs, prepared

columns, click = planted_logs(2000)
prepared("s3://ads/run", columns, {"click": click}, dense=["price"], shard_rows=700)
main(["retrain", "s3://ads/run", "--budgets", "2"])
"""


@pytest.mark.slow
def test_shards_are_written_to_s3_and_trained_on_from_there(s3, tmp_path):
    settings = environment_for(s3, PYTHONPATH=ROOT)
    completed([sys.executable, "-c", PREPARE_AND_RETRAIN], tmp_path / "log", settings)
    stored = s3.get_object(Bucket="ads", Key="run/retrains.parquet")["Body"].read()
    ne = pd.read_parquet(io.BytesIO(stored)).set_index("method")["ne"]
    assert ne["all_features"] < ne["dense_only"]
