"""`lofar plan`: the steps from logs to a checked plan, which an orchestrator can also run."""

import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec

from lofar_spark.config.plan import PlanConfig
from lofar_spark.decision.blind_spots import rows_for_a_check
from lofar_spark.decision.evidence import Evidence
from lofar_spark.errors import Exit, InputError, LofarError
from lofar_spark.preparing.job import write_shards
from lofar_spark.progress import log
from lofar_spark.ranking.api import log_warnings
from lofar_spark.ranking.job import Outcome
from lofar_spark.report.first_screen import bring_up_to_date
from lofar_spark.report.page import write_report
from lofar_spark.report.proposal.findings import undecided_sentences
from lofar_spark.report.proposal.summary import Proposal
from lofar_spark.report.selection.explained import select_features
from lofar_spark.report.selection.export import select_and_export
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import MEASURED, MODEL_MEASURED
from lofar_spark.runs.record import lack_for_retrain
from lofar_spark.runs.selection import Selection
from lofar_spark.runs.shards import Shards

_ROWS_FOR_A_CHECK = 4_000_000
"""With these come the source's held-out rows, and seeds vary less than on the sample alone."""


@dataclass(frozen=True)
class Planned:
    """`next_step` has the arguments of a `lofar-train` that is still to be run."""

    proposal: Proposal
    status: Exit | None
    next_step: list[str] | None


def plan(config: PlanConfig, ranking: AbstractContextManager[Outcome], can_train: bool) -> Planned:
    """Ranks, selects and reports. A plan that is inconclusive already is not worth a retrain."""
    run = RunFolder.at(config.rank.out)
    if config.check and can_train:
        _require_training()
    with ranking as outcome:
        undecided = list(undecided_sentences(outcome.record.audit.doubts))
        log_warnings(outcome, but=undecided)
        try:
            selection = _selected(config, outcome, can_train)
        except InputError as error:
            report = write_report(run, config.prices)
            stored = f"The ranking is stored, and shown in {report}."
            raise InputError("\n".join([str(error), *undecided, stored])) from None
        if is_due := config.check and not selection.doubts:
            _prepare(config, outcome, selection)
    if is_due and can_train:
        _train(_retrain_arguments(config))
    proposal = bring_up_to_date(run, config.prices)
    assert proposal is not None
    status = Exit.PARTIAL if outcome.record.status == "partial" else None
    if proposal.alarms or (is_due and can_train and not proposal.check.is_complete):
        status = Exit.INCONCLUSIVE
    is_left = is_due and not can_train and not proposal.check.is_complete
    return Planned(proposal, status, _retrain_arguments(config) if is_left else None)


def _selected(config: PlanConfig, outcome: Outcome, can_train: bool) -> Selection:
    """A check first measures the sizes, with as many rows as a draft of the plan needs."""
    run, settings = outcome.context.run, config.select
    evidence = Evidence.read(run)
    is_known = (
        outcome.record.config.refresh or {MEASURED, MODEL_MEASURED} & evidence.rankings.keys()
    )
    if config.check and can_train and settings.shrink and not is_known:
        draft = select_features(evidence, settings.model_copy(update={"serving": False}))
        if (draft.resized or settings.serving) and not (
            draft.doubts or lack_for_retrain(outcome.record.labels)
        ):
            _prepare(config, outcome, draft)
            _train(["measure", config.rank.out, *_config_arguments(config)])
    return select_and_export(run, settings)[0]


def _require_training() -> None:
    if missing := [name for name in ("torch", "torchrec", "fbgemm_gpu") if not find_spec(name)]:
        raise InputError(
            f"--check retrains with TorchRec, and this Python lacks {', '.join(missing)}.\n"
            "In a checkout, run: make setup. For pip, see docs/reference/training.md."
        )


def _prepare(config: PlanConfig, outcome: Outcome, selection: Selection) -> None:
    """Starts from the rows that are prepared already, and adds more until a check can see."""
    run, settings = outcome.context.run, config.prepare
    if lack := lack_for_retrain(outcome.record.labels):
        raise InputError(lack)
    shards = Evidence.read(run).results.shards
    if shards and shards.manifest.mixed and not settings.rows:
        settings = settings.model_copy(update={"rows": shards.manifest.mixed.wanted})
    elif outcome.record.config.held_out and outcome.context.background and not settings.rows:
        enough = max(_ROWS_FOR_A_CHECK, 2 * outcome.record.sample_rows)
        settings = settings.model_copy(update={"rows": enough})
    log.info("Preparing training shards")
    while True:
        write_shards(settings, nullcontext(outcome.context.store))
        rows = rows_for_a_check(Evidence.read(run), selection, Shards.of(run))
        if rows is None or config.prepare.rows or rows == settings.rows:
            return
        log.info("To learn the IDs that the plan cuts, the check needs %s training rows", rows)
        settings = settings.model_copy(update={"rows": rows})


def _retrain_arguments(config: PlanConfig) -> list[str]:
    run, repeats = config.rank.out, config.repeats
    return ["retrain", run, "--selection", run, "--repeats", repeats, *_config_arguments(config)]


def _config_arguments(config: PlanConfig) -> list[str]:
    return ["--config", config.file] if config.file else []


def _train(arguments: list[str]) -> None:
    """The training job is a process of its own, so that Spark's side never loads torch."""
    command = [sys.executable, "-m", "lofar_training", *arguments]
    if status := subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        raise (InputError if status == Exit.BAD_INPUT else LofarError)(
            f"lofar-train {arguments[0]} failed, so the plan is not checked.\n"
            "What had finished is stored, so the same command goes on from there."
        )
