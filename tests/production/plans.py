"""The plan that each kind of cluster must make, and what it is compared with."""

import io
import json

import pandas as pd
import pytest

from tests.production.processes import ROOT

SAMPLE = 15_000
PLAN = ["--label=click", "--exclude=conversion", "--max-bytes=10%", f"--sample={SAMPLE}"]
PLAN_JOB = ROOT / "jobs" / "plan.py"
ARCHIVE = ROOT / "dist" / "lofar-packages.tar.gz"
WITH_PACKAGES = ["--archives", f"{ARCHIVE}#lofar", "--conf", "spark.executorEnv.PYTHONPATH=lofar"]


def assert_same_plan(read, local):
    """`read` gives the bytes of a file in the other run's folder."""
    for name in ("rankings/lofar.parquet", "rankings/joint.parquet"):
        rankings = (pd.read_parquet(own) for own in (io.BytesIO(read(name)), local / name))
        untimed = (own.drop(columns="seconds", errors="ignore") for own in rankings)
        pd.testing.assert_frame_equal(*untimed)
    plans = json.loads(read("selection.json")), json.loads((local / "selection.json").read_bytes())
    for key in ("keep", "drop", "plan"):
        assert plans[0][key] == plans[1][key], key
    costs = [plan["labels"]["click"]["ne_rise"]["up_to"] for plan in plans]
    assert costs[0] == pytest.approx(costs[1], rel=1e-4)
    assert plans[0]["keep"]
    assert plans[0]["drop"]
