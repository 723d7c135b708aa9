"""Input and run folder on an S3 server that runs on loopback."""

import io
import json
import re
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
from deltalake import write_deltalake

from tests.production.processes import (
    BIN,
    completed,
)
from tests.production.s3_server import KEY, SECRET, environment_for
from tests.ranked_runs import Run, assert_same_ranking, small_logs, with_columns, written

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


def upload(s3, folder, prefix):
    for file in filter(Path.is_file, folder.rglob("*")):
        s3.upload_file(file, "ads", f"{prefix}/{file.relative_to(folder)}")


@pytest.mark.parametrize("kind", ["parquet", "delta"])
def test_a_source_for_which_only_spark_has_credentials_is_ranked(s3, ranked, tmp_path, kind):
    table = with_columns(small_logs(), day=[row % 2 for row in range(3000)])
    if kind == "delta":
        write_deltalake(tmp_path / "logs", small_logs(seed=1).append_column("day", table["day"]))
        write_deltalake(tmp_path / "logs", table, mode="overwrite")
    else:
        pq.write_to_dataset(table, tmp_path / "logs", partition_cols=["day"])
    upload(s3, tmp_path / "logs", "logs")
    s3a = "--conf spark.hadoop.fs.s3a"
    keys = f"{s3a}.access.key={KEY} {s3a}.secret.key={SECRET}"
    env = environment_for(s3, PYSPARK_SUBMIT_ARGS=f"{keys} pyspark-shell")
    env["AWS_SECRET_ACCESS_KEY"] = "not-the-secret"

    rank = ["rank", "s3://ads/logs", "--label", "click", "--key", "event", "--sample", 2000]
    run = Run(tmp_path / "run")
    completed([BIN / "lofar", *rank, "--out", run.path, "--feeder", "spark"], tmp_path / "log", env)
    clean = written(table, tmp_path / "clean.parquet")
    assert_same_ranking(run, ranked(clean, key="event", sample=2000, methods="joint"))


def test_spark_finds_the_profile_that_python_does(s3, tmp_path):
    s3.upload_file(written(small_logs(), tmp_path / "a.parquet"), "ads", "me@example.com/a.parquet")
    profile = f"[ads]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}\n"
    (tmp_path / "credentials").write_text(profile)
    env = environment_for(
        s3, AWS_PROFILE="ads", AWS_SHARED_CREDENTIALS_FILE=tmp_path / "credentials"
    )
    del env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"]
    command = [BIN / "lofar", "inspect", "s3://ads/me@example.com"]
    assert "From the first 3,000 rows" in completed(command, tmp_path / "log", env)
