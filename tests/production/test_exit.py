"""A command that has done its work must not abort as Python exits, even on a busy host."""

import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.production.processes import BIN, completed, started

pytestmark = [pytest.mark.slow, pytest.mark.long]


def test_200_runs_of_select_and_report_all_end_with_status_0(local_plan, tmp_path):
    def take_turns(name):
        run = shutil.copytree(local_plan, tmp_path / name)
        commands = [["select", run, "--max-bytes", "20%"], ["report", run]] * 25
        return [completed([BIN / "lofar", *own], tmp_path / f"{name}.log") for own in commands]

    with ExitStack() as stack, ThreadPoolExecutor(4) as pool:
        spin = [sys.executable, "-c", "while True: pass"]
        stack.enter_context(started(spin, tmp_path / "spin.log"))
        outputs = [output for own in pool.map(take_turns, "abcd") for output in own]
    assert len(outputs) == 200
    assert not [output for output in outputs if "terminate called" in output]
