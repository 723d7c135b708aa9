"""Each week: rank, select, optionally retrain, compare with the last good run, and report.

It is set up by these Airflow Variables, and by the Spark connection `spark_default`:

    lofar_config     the YAML with the `rank`, `select` and `diff` sections
    lofar_runs       the folder or bucket that gets a run folder for each logical date
    lofar_jobs       the folder that holds rank.py and prepare.py
    lofar_day        the column that holds a row's date (default: day)
    lofar_where      a further condition on rows, in place of the config's `where` (optional)
    lofar_retrain    "true" to check each selection by a retrain, on the queue `gpu`
    lofar_alert_url  a webhook that takes {"text": ...}, as Slack's does (optional)

Workers need `spark-submit` and `lofar` on their PATH, but Airflow itself needs neither package. For
runs in a bucket it needs apache-airflow-providers-amazon[s3fs] or apache-airflow-providers-google.
"""

import logging
import subprocess
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import ObjectStoragePath, Variable, dag, task

PARTIAL, DRIFT = 3, 4
GOOD_RUN = "_SUCCESS"
CONFIG = "{{ var.value.lofar_config }}"
# A run that is started by hand or by an asset may have no logical date, and then has no `ds`.
DS = "(dag_run.logical_date or dag_run.run_after) | ds"
DATE = "{{ " + DS + " }}"
RUN = "{{ var.value.lofar_runs }}/" + DATE
DAY = "{{ var.value.get('lofar_day', 'day') }}"
WEEK_BEFORE = f"{DAY} >= '{{{{ macros.ds_add({DS}, -7) }}}}' AND {DAY} < '{DATE}'"
ROWS = WEEK_BEFORE + " AND ({{ var.value.get('lofar_where', 'true') }})"

log = logging.getLogger(__name__)


class RankOperator(SparkSubmitOperator):
    """Lets a partial ranking go on, and returns whether it was one."""

    def execute(self, context: Any) -> bool:
        try:
            super().execute(context)
        except Exception as error:
            # The hook gives spark-submit's exit status only in its message.
            if f"Error code is: {PARTIAL}." not in str(error):
                raise
            return True
        return False


def latest_before(run: str, file: str) -> str | None:
    """The newest run folder of an earlier date that holds this file."""
    runs, _, date = run.rpartition("/")
    dates = [path.parent.name for path in ObjectStoragePath(runs).glob(f"*/{file}")]
    return max((f"{runs}/{other}" for other in dates if other < date), default=None)


def command(*arguments: str, allowed: int = 0) -> int:
    """Runs a command with our config, and fails the task on any other status than these."""
    arguments = (*arguments, "--config", Variable.get("lofar_config"))
    ended = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    log.info("%s", ended.stdout)
    if ended.returncode != allowed:
        ended.check_returncode()
    return ended.returncode


@dag(
    schedule="@weekly",
    start_date=datetime(2026, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
    default_args={"retries": 2, "retry_delay": timedelta(minutes=5)},
    doc_md=__doc__,
)
def lofar_weekly() -> None:
    rank = RankOperator(
        task_id="rank",
        name=f"lofar rank {DATE}",
        application="{{ var.value.lofar_jobs }}/rank.py",
        application_args=["--config", CONFIG, "--where", ROWS, "--out", RUN],
    )
    prepare = SparkSubmitOperator(
        task_id="prepare",
        name=f"lofar prepare {DATE}",
        application="{{ var.value.lofar_jobs }}/prepare.py",
        application_args=[RUN, "--config", CONFIG],
    )

    @task
    def select(run: str) -> None:
        last = latest_before(run, "selection.json")
        command("lofar", "select", run, *(["--previous", f"{last}/selection.json"] if last else []))

    @task.short_circuit(ignore_downstream_trigger_rules=False)
    def wants_retrain() -> bool:
        return str(Variable.get("lofar_retrain", "false")).lower() == "true"

    @task(queue="gpu")
    def retrain(run: str) -> None:
        command("lofar-train", "retrain", run, "--selection", f"{run}/selection.json")

    @task(trigger_rule="none_failed")
    def diff(run: str) -> bool:
        last = latest_before(run, GOOD_RUN)
        return last is not None and command("lofar", "diff", last, run, allowed=DRIFT) == DRIFT

    @task
    def report(run: str, is_partial: bool) -> None:
        command("lofar", "report", run)
        if not is_partial:
            (ObjectStoragePath(run) / GOOD_RUN).write_bytes(b"")

    @task
    def alert(run: str, is_partial: bool, has_drifted: bool) -> None:
        findings = {
            "some features failed, and were kept unjudged": is_partial,
            "the ranking drifted from the last good run": has_drifted,
        }
        if found := [finding for finding, is_found in findings.items() if is_found]:
            text = f"lofar: {'; '.join(found)}. See {run}/report.html"
            log.error("%s", text)
            if url := Variable.get("lofar_alert_url", None):
                httpx.post(url, json={"text": text}).raise_for_status()

    drifted = diff(RUN)
    rank >> select(RUN) >> wants_retrain() >> prepare >> retrain(RUN) >> drifted
    drifted >> report(RUN, rank.output) >> alert(RUN, rank.output, drifted)


lofar_weekly()
