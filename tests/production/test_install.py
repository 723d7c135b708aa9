"""Plain pip, outside the checkout, in an environment that is never activated."""

import sys

import pytest

from tests.manual import commands
from tests.production.processes import ROOT, SPARK_HOME, completed, environment

pytestmark = pytest.mark.slow


@pytest.fixture
def env(tmp_path):
    completed([sys.executable, "-m", "venv", tmp_path / "env"], tmp_path / "log")
    return tmp_path / "env" / "bin"


def test_the_demo_runs_when_installed_from_git(env, tmp_path):
    log = tmp_path / "log"
    completed([env / "pip", "install", "--no-compile", f"git+file://{ROOT}"], log)
    assert "of 40 tables" in completed([env / "lofar", "demo", "--rows=20000", "--out=run"], log)
    assert "run: uv sync --extra cpu" in completed(
        [env / "lofar-train", "rank", "run"], log, status=1
    )


def test_the_wheel_can_leave_a_platform_its_own_pyspark(env, tmp_path):
    """As on most platforms, that PySpark is on the PYTHONPATH, and unknown to pip."""
    log = tmp_path / "log"
    (tmp_path / "dist").symlink_to(ROOT / "dist")
    for arguments in commands("docs/guides/cluster.md", "pip"):
        completed([env / "pip", *arguments, "--no-compile"], log)
    assert "pyspark" not in completed([env / "pip", "list"], log).lower()
    own = ":".join(map(str, SPARK_HOME.glob("python/lib/*.zip")))
    platform = environment(SPARK_HOME=SPARK_HOME, PYTHONPATH=own)
    assert "of 40 tables" in completed([env / "lofar", "demo", "--rows=20000"], log, platform)
