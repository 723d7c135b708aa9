"""Input and run folder on an S3 server that runs on loopback."""

import io
import json
import re

import pandas as pd
import pytest

from tests.production.processes import (
    BIN,
    completed,
)
from tests.production.s3_server import KEY, SECRET, environment_for
from tests.ranked_runs import small_logs, written

pytestmark = pytest.mark.slow


def test_a_run_lives_on_s3_and_no_credential_is_stored_or_logged(s3, ranked, tmp_path):
    for day in (0, 1):
        file = written(small_logs(seed=day), tmp_path / "logs" / f"day={day}" / "a b.parquet")
        s3.upload_file(file, "ads", f"logs/day={day}/a b.parquet")
    env = environment_for(s3, LOFAR_SPARK_LOG="1")

    def lofar(*arguments):
        return completed([BIN / "lofar", *arguments], tmp_path / "log", env)

    rank = ["rank", "s3://ads/logs", "--label", "click", "--out", "s3://ads/run"]
    output = lofar(*rank, "--features", "strong,weak")
    output += lofar(*rank, "--methods", "joint") + lofar("select", "s3://ads/run", "--budget", "2")
    assert "4 features scored, 2 reused" in output

    listed = s3.list_objects_v2(Bucket="ads", Prefix="run/")["Contents"]
    files = {o["Key"]: s3.get_object(Bucket="ads", Key=o["Key"])["Body"].read() for o in listed}
    assert json.loads(files["run/run.json"])["feeder"]["name"] == "direct"
    selection = json.loads(files["run/selection.json"])
    assert (selection["method"], selection["keep"]) == ("joint", ["strong", "tags"])
    assert not [key for key in files if re.search("/(scratch|tiles)/.", key)]
    ranking = pd.read_parquet(io.BytesIO(files["run/rankings/lofar.parquet"]))
    assert ranking.set_index("feature")["score"].to_dict() == ranked(tmp_path / "logs").scores()
    everything = b"".join([output.encode(), *files.values()])
    assert KEY.encode() not in everything
    assert SECRET.encode() not in everything
