"""Runs the DAG with a real Airflow, which lives in an environment of its own."""

import json
import os
from datetime import date, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np
import pytest

from tests.production.processes import BIN, ROOT, completed, environment
from tests.ranked_runs import Run, damage_column, small_logs, with_columns, written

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


@pytest.fixture
def env(webhook, tmp_path):
    assert AIRFLOW.exists(), "run `make test-slow`, which installs Airflow"
    config = {
        "plan": {"input": str(tmp_path / "logs"), "label": "click", "exclude": "event,day"},
        "select": {"max_bytes": "30%"},
        "diff": {"fail_under": 0.1},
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
    return env


def run_dag(day, env, tmp_path, retrain="false"):
    command = [AIRFLOW, "dags", "test", "lofar_weekly", day]
    output = completed(command, tmp_path / "log", env | {"AIRFLOW_VAR_LOFAR_RETRAIN": retrain})
    return Run(tmp_path / "runs" / day), output


@pytest.mark.long
def test_each_week_is_checked_and_compared_and_a_repeat_changes_nothing(env, webhook, tmp_path):
    written(small_logs(20_000), tmp_path / "logs" / "day=2026-01-06" / "part.parquet")
    later = written(small_logs(2000, 1), tmp_path / "logs" / "day=2026-01-13" / "part.parquet")
    damage_column(later, "weak")

    first, _ = run_dag("2026-01-11", env, tmp_path, retrain="true")
    files = first.files()
    assert first.record["input_rows"] == 20_000
    assert json.loads(files["selection.json"])["keep"][:2] == ["strong", "tags"]
    assert b"Checked by a retrain" in files["report.html"]
    assert {"rankings/measured.parquet", "_SUCCESS"} <= set(files)
    assert run_dag("2026-01-11", env, tmp_path, retrain="true")[0].files() == files
    assert webhook.texts == []

    second, output = run_dag("2026-01-18", env, tmp_path)
    assert (second.record["input_rows"], second.record["status"]) == (2000, "partial")
    selection = json.loads(second.files()["selection.json"])
    assert (selection["undecided"], selection["left"] is not None) == (["weak"], True)
    assert "Jaccard" in output
    assert "_SUCCESS" not in second.files()
    assert "some features failed" in webhook.texts[0]["text"]


def test_an_inconclusive_plan_raises_an_alert_and_is_not_retrained(env, webhook, tmp_path):
    """The run is started by hand, so it has no logical date and takes the week before its start."""
    logs = small_logs(1500)
    noise = with_columns(logs, click=np.random.default_rng(5).permutation(logs["click"].to_numpy()))
    day = f"day={date.today() - timedelta(days=3)}"
    written(noise, tmp_path / "logs" / day / "part.parquet")
    by_hand = "import airflow_dag; airflow_dag.lofar_weekly().test(logical_date=None)"
    settings = {"PYTHONPATH": str(ROOT / "jobs"), "AIRFLOW_VAR_LOFAR_RETRAIN": "true"}
    completed([AIRFLOW.with_name("python"), "-c", by_hand], tmp_path / "log", env | settings)

    (run,) = map(Run, (tmp_path / "runs").iterdir())
    assert run.record["input_rows"] == 1500
    assert not {"retrains.parquet", "_SUCCESS"} & set(run.files())
    (alert,) = webhook.texts
    assert alert["text"].startswith("lofar: the plan is inconclusive. See")
