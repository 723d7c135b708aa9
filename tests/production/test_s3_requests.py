"""Counts what a ranking asks of an S3 server that runs on loopback."""

from collections import Counter
from threading import Thread

import boto3
import numpy as np
import pyarrow as pa
import pytest
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from tests.production.processes import BIN, completed
from tests.production.s3_server import KEY, SECRET, environment_for
from tests.ranked_runs import in_files

pytestmark = pytest.mark.slow

FILES = 40


@pytest.fixture
def counted_s3():
    """The client, and the requests and bytes for source files that did not come from Spark."""
    moto, counts = DomainDispatcherApplication(create_backend_app), Counter()

    def counting(request, start_response):
        body = b"".join(moto(request, start_response))
        is_spark = "hadoop" in request.get("HTTP_USER_AGENT", "").lower()
        if request["PATH_INFO"].startswith("/ads/logs") and request["PATH_INFO"].endswith(
            "parquet"
        ):
            who = "spark " if is_spark else ""
            counts.update({who + request["REQUEST_METHOD"]: 1, who + "bytes": len(body)})
        return [body]

    server = make_server("127.0.0.1", 0, counting, threaded=True)
    Thread(target=server.serve_forever, daemon=True).start()
    keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
    client = boto3.client("s3", "us-east-1", endpoint_url=f"http://127.0.0.1:{server.port}", **keys)
    client.create_bucket(Bucket="ads")
    yield client, counts
    server.shutdown()


def test_opens_and_bytes_grow_with_files_and_not_with_features(counted_s3, tmp_path):
    (client, counts), random, found = counted_s3, np.random.default_rng(0), {}

    def lofar(*arguments):
        counts.clear()
        completed([BIN / "lofar", *arguments], tmp_path / "log", environment_for(client))
        return Counter(counts)

    # Each block of columns that is committed has scans of its own, so these fit in one.
    for width in (10, 150):
        columns = {f"f{n}": random.integers(0, 2**40, 400 * FILES) for n in range(width)}
        table = pa.table({"click": random.random(400 * FILES) < 0.3, **columns})
        files = list(in_files(table, tmp_path / f"logs-{width}", FILES).iterdir())
        for file in files:
            client.upload_file(file, "ads", f"logs-{width}/{file.name}")
        rank = ["rank", f"s3://ads/logs-{width}", "--label", "click", "--sample", 200]
        rank += ["--out", tmp_path / f"run-{width}"]
        found[width] = lofar(*rank, "--methods", "lofar")
        # Two wide scans, and the tail in which each open looks for the footer.
        tails = found[width]["HEAD"] * 2**16
        assert found[width]["bytes"] < 2 * sum(file.stat().st_size for file in files) + tails

    assert found[150]["HEAD"] == found[10]["HEAD"] < 15 * FILES
    assert found[150]["GET"] < 15 * FILES
    assert found[150]["spark GET"] <= 2 * found[10]["spark GET"]
    assert not lofar(*rank, "--methods", "joint", "--exclude", "f1*") + lofar("prepare", rank[-1])
