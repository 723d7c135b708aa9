import json
import os
import shutil
import signal
import subprocess
import time

import psutil
import pyarrow.parquet as pq
import pytest

from lofar_spark.sources.generated import AdLogs
from lofar_spark.storage import Location
from tests.production.processes import BIN, completed, kill_tree, started, wait_until
from tests.ranked_runs import Run, assert_same_ranking

pytestmark = pytest.mark.slow


def arguments(logs, run):
    flags = ["--label=click", "--exclude=conversion", "--methods=lofar,coverage"]
    return ["rank", logs, *flags, "--out", run.path]


def assert_no_file_is_corrupt(run):
    for file in run.path.rglob("*.json"):
        json.loads(file.read_text())
    for file in run.path.rglob("*.parquet"):
        pq.read_table(file)


def test_a_driver_killed_at_any_moment_loses_nothing_finished(lofar, wide_logs, wide_run, tmp_path):
    run, log = Run(tmp_path / "run"), tmp_path / "log"
    moments = {
        "drawing the sample": lambda: "Drawing the sample" in log.read_text(),
        "between the sample and the scores": (run.path / "run.json").exists,
        "scoring": lambda: len(run.stored_scores()) >= 20,
        "writing the rankings": (run.path / "rankings").exists,
    }
    finished = {}
    for moment, has_come in moments.items():
        with started([BIN / "lofar", *arguments(wide_logs, run)], log) as driver:
            wait_until(has_come)
            kill_tree(driver.pid)
            assert driver.wait() == -9, moment
        assert_no_file_is_corrupt(run)
        now = {file: file.stat().st_mtime_ns for file in run.stored_scores()}
        assert finished.items() <= now.items(), moment
        finished = now
    assert "0 features scored, 200 reused" in lofar(*arguments(wide_logs, run)).out
    assert_same_ranking(run, wide_run)


def test_of_two_commands_at_once_one_ranks_and_one_is_told_why_not(wide_logs, wide_run, tmp_path):
    run, logs = Run(tmp_path / "run"), [tmp_path / "one.log", tmp_path / "two.log"]
    command = [BIN / "lofar", *arguments(wide_logs, run)]
    with started(command, logs[0]) as one, started(command, logs[1]) as two:
        statuses = [one.wait(300), two.wait(300)]
    assert sorted(statuses) == [0, 2]
    assert "is at work in" in logs[statuses.index(2)].read_text()
    assert_same_ranking(run, wide_run)


@pytest.fixture
def small_disk(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can mount a small disk")
    disk = tmp_path / "disk"
    disk.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", disk], check=True)
    yield disk
    subprocess.run(["umount", disk], check=True)


def test_a_full_disk_is_named_and_the_run_goes_on_later(lofar, wide_logs, wide_run, small_disk):
    run = Run(small_disk / "run")

    def rank_with(size):
        subprocess.run(["mount", "-o", f"remount,size={size}", small_disk], check=True)
        return lofar(*arguments(wide_logs, run))

    for size, is_begun in {"64k": False, "1m": True}.items():
        ended = rank_with(size)
        assert (ended.status, ended.err.count("error:")) == (1, 1)
        assert "No space left on device" in ended.err
        assert run.path.exists() == is_begun
        assert_no_file_is_corrupt(run)

    # The disk fills up again once the columns are stored and some features are scored.
    assert rank_with("50m").status == 0
    for file in run.stored_scores():
        file.unlink()
    assert "No space left on device" in rank_with(shutil.disk_usage(small_disk).used + 200_000).err
    assert_no_file_is_corrupt(run)
    kept = len(run.stored_scores())
    assert 0 < kept < 200
    assert f"{kept} reused, 0 failed" in rank_with("50m").out
    assert_same_ranking(run, wide_run)


def test_ctrl_c_ends_with_status_130_and_one_line(wide_logs, tmp_path):
    run, log = Run(tmp_path / "run"), tmp_path / "log"
    for stage in ("Starting Spark", "Drawing the sample", "Scoring features"):
        with started([BIN / "lofar", *arguments(wide_logs, run)], log) as driver:
            wait_until(lambda stage=stage: stage in log.read_text())
            time.sleep(0.3)
            children = psutil.Process(driver.pid).children(recursive=True)
            driver.send_signal(signal.SIGINT)
            assert driver.wait(10) == 130
        *progress, last = log.read_text().splitlines()
        assert last.startswith("Interrupted.")
        assert all(line[:4].isdigit() for line in progress)
        wait_until(lambda children=children: not any(map(is_running, children)), 60)
    assert_no_file_is_corrupt(run)


def is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_count_goes_on_from_its_finished_blocks(ranked, tmp_path):
    logs, run = tmp_path / "logs", Run(tmp_path / "run")
    AdLogs(rows=40_000, features=400).write(Location.parse(logs))
    for number in range(1, 8):
        (logs / f"{number}.parquet").hardlink_to(logs / "part-00000.parquet")
    command, log = [*arguments(logs, run), "--sample", 10_000], tmp_path / "log"

    def counted():
        return {file: file.stat().st_mtime_ns for file in run.path.glob("_lofar/counts/[!.]*")}

    with started([BIN / "lofar", *command], log) as driver:
        wait_until(lambda: len(counted()) >= 120)
        kill_tree(driver.pid)
    finished = counted()
    completed([BIN / "lofar", *command], log)
    assert len(finished) < len(counted()) == 400
    assert finished.items() <= counted().items()
    assert_same_ranking(run, ranked(logs, exclude="conversion", sample=10_000))
