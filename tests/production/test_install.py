"""Plain pip, outside the checkout, in an environment that is never activated."""

import sys

import pytest

from tests.production.processes import ROOT, completed

pytestmark = pytest.mark.slow


def test_the_demo_runs_when_installed_from_the_wheel_and_from_git(tmp_path):
    log, env = tmp_path / "log", tmp_path / "env" / "bin"
    completed([sys.executable, "-m", "venv", env.parent], log)
    (wheel,) = (ROOT / "dist").glob("*.whl")
    for name, source in {"wheel": wheel, "git": f"git+file://{ROOT}"}.items():
        completed([env / "pip", "install", "--no-compile", source], log)
        demo = completed([env / "lofar", "demo", "--rows", 20_000, "--out", name], log)
        assert "of 40 tables, which frees" in demo
        refusal = completed([env / "lofar-train", "rank", name], log, status=1)
        assert "run: uv sync --extra cpu" in refusal
        completed([env / "pip", "uninstall", "--yes", "lofar-spark"], log)
