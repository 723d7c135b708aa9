"""Nothing private is left open in a run folder."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from lofar_spark.config.rank import RankConfig
from lofar_spark.runs.folder import RunFolder
from lofar_spark.sources.conversion import converted
from lofar_spark.sources.listing import list_input
from lofar_spark.storage import Location
from tests.dirty_logs import Log, saved

EXECUTOR, STRANGER, TEAM = 61_001, 61_002, 61_100


@pytest.fixture
def emails(tmp_path):
    log = Log(2000)
    frame = log.frame(email=[f"{n}@example.org" for n in log.ids(500)], phone=log.ids(500))
    return saved(frame, tmp_path / "logs.csv")


def test_an_excluded_column_is_not_converted_unless_a_setting_reads_it(emails, tmp_path):
    settings = RankConfig(
        input=str(emails), out="x", label=("click",), exclude=("EMAIL,ph*",), where="phone > 3"
    )
    (twin,) = converted(list_input(settings), settings, Location(str(tmp_path / "twins"))).values()
    table = pq.read_table(twin.location.url)
    assert (table["email"].null_count, table["phone"].null_count) == (2000, 0)


def test_a_run_keeps_no_copy_of_an_excluded_column_that_it_has_read(ranked, lofar, emails):
    run = ranked(emails, exclude="email", where="email LIKE '%.org'", sample=1000)
    assert not (run.path / "_lofar" / "input").exists()
    assert lofar("prepare", run.path, "--rows=all").status == 0
    assert not (run.path / "_lofar" / "input").exists()
    assert not any(b"example.org" in content for content in run.files().values())


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other accounts")
@pytest.mark.parametrize("way", ["group", "setgid", "acl", "default acl"])
def test_the_private_folder_is_open_to_the_executors_account_and_closed_to_others(way):
    def can(user, *command):
        groups = [TEAM] if user == EXECUTOR and "acl" not in way else []
        ended = subprocess.run(
            command, user=user, group=user, extra_groups=groups, capture_output=True
        )
        return ended.returncode == 0

    if "acl" in way and not shutil.which("setfacl"):
        pytest.skip("setfacl is not installed")
    with tempfile.TemporaryDirectory() as folder:
        if "acl" in way:
            Path(folder).chmod(0o755)
            entries = f"u:{EXECUTOR}:rwx" + f",d:u:{EXECUTOR}:rwx" * (way == "default acl")
            subprocess.run(["setfacl", "-m", entries, folder], check=True)
        else:
            os.chown(folder, -1, TEAM)
            Path(folder).chmod(0o2775 if way == "setgid" else 0o775)
        run = RunFolder.at(folder)
        with run.started():
            run.private("secret").write_bytes(b"")
        assert can(EXECUTOR, "cat", run.private("secret").url)
        assert can(EXECUTOR, "mkdir", run.private("scores").url)
        assert can(STRANGER, "test", "-e", run.private_root.url)
        assert not can(STRANGER, "cat", run.private("secret").url)
