"""Runs the DAG with a real Airflow, which lives in an environment of its own."""

import json
import os
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pandas as pd
import pytest

from tests.production.processes import BIN, ROOT, completed, environment
from tests.ranked_runs import Run, damage_column, small_logs, written

pytestmark = pytest.mark.slow

AIRFLOW = ROOT / ".venv-airflow" / "bin" / "airflow"


@pytest.fixture
def webhook():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.texts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.texts = []
    Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()


def test_the_dag_runs_each_week_and_a_repeat_changes_nothing(webhook, tmp_path):
    assert AIRFLOW.exists(), "run `make test-slow`, which installs Airflow"
    written(small_logs(3000), tmp_path / "logs" / "day=2026-01-06" / "part.parquet")
    second_week = written(
        small_logs(2000, 1), tmp_path / "logs" / "day=2026-01-13" / "part.parquet"
    )
    damage_column(second_week, "weak")
    config = {
        "rank": {"input": str(tmp_path / "logs"), "label": "click", "exclude": "event,day"},
        "select": {"budget": 2},
        "diff": {"fail_under": 0.1},
        "retrain": {"repeats": 1},
    }
    (tmp_path / "config.yaml").write_text(json.dumps(config))
    env = environment(
        PATH=f"{BIN}{os.pathsep}{os.environ['PATH']}",
        AIRFLOW_HOME=tmp_path / "airflow",
        AIRFLOW__CORE__DAGS_FOLDER=ROOT / "jobs" / "airflow_dag.py",
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW_CONN_SPARK_DEFAULT=json.dumps({"conn_type": "spark", "host": "local[2]"}),
        AIRFLOW_VAR_LOFAR_CONFIG=tmp_path / "config.yaml",
        AIRFLOW_VAR_LOFAR_RUNS=tmp_path / "runs",
        AIRFLOW_VAR_LOFAR_JOBS=ROOT / "jobs",
        AIRFLOW_VAR_LOFAR_ALERT_URL=f"http://127.0.0.1:{webhook.server_port}",
    )
    completed([AIRFLOW, "db", "migrate"], tmp_path / "log", env)

    def run_dag(day, retrain="false"):
        command = [AIRFLOW, "dags", "test", "lofar_weekly", day]
        output = completed(command, tmp_path / "log", env | {"AIRFLOW_VAR_LOFAR_RETRAIN": retrain})
        return Run(tmp_path / "runs" / day), output

    first, _ = run_dag("2026-01-11", retrain="true")
    files = first.files()
    assert first.record["input_rows"] == 3000
    assert json.loads(files["selection.json"])["keep"] == ["strong", "tags"]
    assert "selection" in set(pd.read_parquet(first.path / "retrains.parquet")["method"])
    assert {"report.html", "_SUCCESS"} <= set(files)
    assert run_dag("2026-01-11", retrain="true")[0].files() == files
    assert webhook.texts == []

    second, output = run_dag("2026-01-18")
    assert (second.record["input_rows"], second.record["status"]) == (2000, "partial")
    selection = json.loads(second.files()["selection.json"])
    assert (selection["undecided"], selection["left"]) == (["weak"], ["tags"])
    assert "Jaccard" in output
    assert "_SUCCESS" not in second.files()
    assert "some features failed" in webhook.texts[0]["text"]

    # A run that is started by hand has no logical date, and takes the week before its start.
    day = f"day={date.today() - timedelta(days=3)}"
    written(small_logs(1500), tmp_path / "logs" / day / "part.parquet")
    by_hand = "import airflow_dag; airflow_dag.lofar_weekly().test(logical_date=None)"
    python = [AIRFLOW.with_name("python"), "-c", by_hand]
    completed(python, tmp_path / "log", env | {"PYTHONPATH": str(ROOT / "jobs")})
    assert Run(max((tmp_path / "runs").iterdir())).record["input_rows"] == 1500
