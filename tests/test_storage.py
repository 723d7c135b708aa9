import errno
import os

import pytest

from lofar_spark.errors import InputError
from lofar_spark.sources.parquet_table import hadoop_url
from lofar_spark.storage import Location, retry_io


@pytest.mark.parametrize(
    "url", ["s3://key:SECRET@bucket/logs", "s3://key:SE/CRET@bucket", "s3://b/logs?token=SECRET"]
)
def test_a_url_with_credentials_is_refused_without_repeating_them(url):
    with pytest.raises(InputError, match="credentials") as refusal:
        Location.parse(url)
    assert "CRET" not in str(refusal.value)


@pytest.mark.parametrize(
    "url", ["hdfs://namenode:8020/user/me@example.com", "s3://b/a:b@c", "abfss://logs@account/day"]
)
def test_an_at_sign_in_a_path_is_no_credential(url):
    assert Location.parse(url).url == url


@pytest.mark.parametrize("scheme", ["dbfs", "abfss"])
def test_a_url_without_a_host_is_never_a_local_path(tmp_path, monkeypatch, scheme):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"{scheme}:///runs/a cannot be opened from Python"):
        Location.parse(f"{scheme}:/runs/a").write_bytes(b"")
    assert not list(tmp_path.iterdir())


def test_hdfs_without_a_host_or_a_configuration_says_what_it_needs(monkeypatch):
    for name in ("HADOOP_HOME", "HADOOP_CONF_DIR"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="HADOOP_CONF_DIR"):
        Location.parse("viewfs:///logs").exists()


@pytest.mark.parametrize("scheme", ["s3", "s3a", "gs"])
def test_a_store_of_buckets_asks_for_one(scheme):
    with pytest.raises(InputError, match="names no bucket"):
        Location.parse(f"{scheme}:///logs")


@pytest.mark.parametrize("prefix", ["", "dbfs:", "dbfs://"])
def test_a_databricks_volume_has_one_path_for_python_and_spark(prefix):
    volume = Location.parse(f"{prefix}/Volumes/main/ads/logs")
    assert volume.url == hadoop_url(volume) == "/Volumes/main/ads/logs"


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    file = Location.parse(tmp_path / "file")
    file.write_bytes(b"old")

    def disk_is_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", disk_is_full)
    with pytest.raises(OSError, match=r"No space left.*file"):
        file.write_bytes(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(("number", "calls"), [(errno.EIO, 2), (None, 2), (errno.ENOENT, 1)])
def test_only_an_error_that_may_pass_is_retried(number, calls):
    outcomes = [OSError(number, "failed"), ValueError("second call")]

    @retry_io
    def fail():
        raise outcomes.pop(0)

    with pytest.raises((OSError, ValueError)):
        fail()
    assert 2 - len(outcomes) == calls
