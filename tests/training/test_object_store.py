import io
import sys

import pandas as pd
import pytest

from tests.production.processes import ROOT, completed, environment
from tests.production.test_s3 import KEY, SECRET, s3  # noqa: F401

PREPARE_AND_RETRAIN = """
from lofar_training.cli import main
from tests.training.planted import planted_logs, prepared

columns, click = planted_logs(2000)
prepared("s3://ads/run", columns, {"click": click}, dense=["price"], shard_rows=700)
main(["retrain", "s3://ads/run", "--budgets", "2"])
"""


@pytest.mark.slow
def test_shards_are_written_to_s3_and_trained_on_from_there(s3, tmp_path):  # noqa: F811
    settings = environment(
        AWS_ENDPOINT_URL=s3.meta.endpoint_url,
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        PYTHONPATH=ROOT,
    )
    completed([sys.executable, "-c", PREPARE_AND_RETRAIN], tmp_path / "log", settings)
    stored = s3.get_object(Bucket="ads", Key="run/retrains.parquet")["Body"].read()
    ne = pd.read_parquet(io.BytesIO(stored)).set_index("method")["ne"]
    assert ne["all_features"] < ne["dense_only"]
