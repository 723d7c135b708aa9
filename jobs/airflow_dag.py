"""Each week: make a plan, optionally check it by a retrain, compare it with the last, and alert.

It is set up by these Airflow Variables, and by the Spark connection `spark_default`:

    lofar_config     the YAML with the settings of `lofar plan` and `lofar diff`
    lofar_runs       the folder or bucket that gets a run folder for each logical date
    lofar_jobs       the folder that holds plan.py
    lofar_day        the column that holds a row's date (default: day)
    lofar_where      a further condition on rows, in place of the config's `where` (optional)
    lofar_retrain    "true" to check each plan by a retrain, on the queue `gpu`
    lofar_alert_url  a webhook that takes {"text": ...}, as Slack's does (optional)

Workers need `spark-submit` and `lofar` on their PATH, but Airflow itself needs neither package. For
runs in a bucket it needs apache-airflow-providers-amazon[s3fs] or apache-airflow-providers-google.
"""

import json
import logging
import subprocess
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
from airflow.providers.apache.spark.operators.spark_submit import SparkSubmitOperator
from airflow.sdk import ObjectStoragePath, Variable, dag, task

PARTIAL, DRIFT, INCONCLUSIVE = 3, 4, 5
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


class PlanOperator(SparkSubmitOperator):
    """Lets a partial or an inconclusive plan go on. Later tasks read those from the run folder."""

    def execute(self, context: Any) -> None:
        try:
            super().execute(context)
        except Exception as error:
            # The hook gives spark-submit's exit status only in its message.
            if not any(f"Error code is: {own}." in str(error) for own in (PARTIAL, INCONCLUSIVE)):
                raise


def stored(run: str, file: str) -> Any:
    return json.loads((ObjectStoragePath(run) / file).read_bytes())


def wants_check() -> bool:
    return str(Variable.get("lofar_retrain", "false")).lower() == "true"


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
    @task
    def arguments(run: str, config: str, rows: str) -> list[str]:
        last = latest_before(run, GOOD_RUN)
        flags = (["--previous", last] if last else []) + ["--check"] * wants_check()
        return ["--config", config, "--where", rows, "--out", run, *flags]

    job = {"application": "{{ var.value.lofar_jobs }}/plan.py", "name": f"lofar plan {DATE}"}
    job["application_args"] = arguments(RUN, CONFIG, ROWS)
    plan, replan = (PlanOperator(task_id=name, **job) for name in ("plan", "replan"))

    @task.short_circuit(ignore_downstream_trigger_rules=False)
    def is_worth_checking(run: str) -> bool:
        return wants_check() and not stored(run, "selection.json")["doubts"]

    @task(queue="gpu")
    def measure(run: str) -> None:
        """Finds what narrower tables cost, which `replan` then goes by."""
        is_known = (ObjectStoragePath(run) / "rankings" / "measured.parquet").exists()
        can_measure = not stored(run, "run.json")["config"]["refresh"]
        if stored(run, "selection.json")["shrink"] and can_measure and not is_known:
            command("lofar-train", "measure", run)

    @task(queue="gpu")
    def retrain(run: str) -> None:
        command("lofar-train", "retrain", run, "--selection", run, "--repeats", "auto")

    @task(trigger_rule="none_failed")
    def diff(run: str) -> bool:
        last = latest_before(run, GOOD_RUN)
        return last is not None and command("lofar", "diff", last, run, allowed=DRIFT) == DRIFT

    @task
    def sign_or_alert(run: str, has_drifted: bool) -> None:
        """Later weeks compare with a run only if its plan is whole and conclusive."""
        is_partial = stored(run, "run.json")["status"] == "partial"
        plan = stored(run, "selection.json")
        is_unchecked = wants_check() and not (plan["checked"] or plan["inconclusive"])
        flaws = {
            "the plan is inconclusive": plan["inconclusive"],
            "the retrain could not check the plan": is_unchecked,
            "some features failed, and were kept unjudged": is_partial,
        }
        if any(flaws.values()):
            (ObjectStoragePath(run) / GOOD_RUN).unlink(missing_ok=True)
        else:
            (ObjectStoragePath(run) / GOOD_RUN).write_bytes(b"")
        findings = flaws | {"the plan drifted from the last good one": has_drifted}
        if found := [finding for finding, is_found in findings.items() if is_found]:
            text = f"lofar: {'; '.join(found)}. See {run}/report.html"
            log.error("%s", text)
            if url := Variable.get("lofar_alert_url", None):
                httpx.post(url, json={"text": text}).raise_for_status()

    drifted = diff(RUN)
    plan >> is_worth_checking(RUN) >> measure(RUN) >> replan >> retrain(RUN) >> drifted
    sign_or_alert(RUN, drifted)


lofar_weekly()
