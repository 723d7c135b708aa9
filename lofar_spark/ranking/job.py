"""`lofar rank`: from an input to the rankings in a run folder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from pyspark.sql import DataFrame

from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import InputError, listed, suggestion
from lofar_spark.ranking import binding
from lofar_spark.ranking.auditing import amended, job_warnings, settled
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.first_look import stored_and_audited
from lofar_spark.ranking.history import history_table, merge_history
from lofar_spark.ranking.methods import METHODS
from lofar_spark.ranking.scoring import ScoredColumns, score_columns
from lofar_spark.ranking.setup import Opened, set_up
from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.rankings import Provenance, Ranking
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.searches import INCREMENTAL
from lofar_spark.sources.inputs import catalog_rows, open_frame, open_input
from lofar_spark.sources.listing import DATAFRAME, Listing
from lofar_spark.spark.failures import explained
from lofar_spark.spark.local import start_workers_early
from lofar_spark.spark.session import Needs, query_settings, spark_session
from lofar_spark.spark.stages import Stages, time_of
from lofar_spark.store.reopening import (
    check_same_input,
    forget_converted_input,
    input_changed,
    lazy_source,
)
from lofar_spark.store.snapshot import LazySource


@dataclass(frozen=True)
class Outcome:
    """`failed_methods` gives the cause for each method that has no ranking from this job."""

    context: Context
    record: RunRecord
    scores: ScoredColumns
    failed_methods: dict[str, Exception]


def rank(config: RankConfig) -> Outcome:
    with ranked(config) as outcome:
        return outcome


@contextmanager
def ranked(config: RankConfig) -> Iterator[Outcome]:
    """Spark and the outcome's store stay open, so that a later step can use them."""
    run = RunFolder.at(config.out)
    _check_methods(config)
    with run.started(), explained(), ExitStack() as stack:
        stack.callback(forget_converted_input, run, config)
        previous = run.read_record() if run.exists() else None
        config = binding.resolved(run, previous, config)
        listing, snapshot = binding.bound_input(run, previous, config)
        if listing.would_take_in(run.root / "rankings" / "lofar.parquet"):
            raise InputError(
                f"--out lies inside the input, {listing.name}. Give a folder outside it."
            )

        stages = Stages(previous.stages if previous else {})
        with stages.timed("start"):
            needs = Needs.of(
                listing, config.feeder, config.history, snapshot.max_rows if snapshot else None
            )
            stages.spark = spark = stack.enter_context(spark_session(config.master, needs))
            start_workers_early(spark)

        def open_source() -> Opened:
            where = config.where
            if previous and snapshot:
                # A Delta table in the catalog is bound by its version, and so has no count of rows.
                rows = None if config.query else previous.input.rows
                if rows is not None and catalog_rows(spark, listing, where) not in (None, rows):
                    raise input_changed(run, previous)
                return lazy_source(spark, run, previous, config, listing, snapshot), previous.input
            source, identity = open_input(spark, listing, config, where, run.private("input"))
            if previous:
                check_same_input(run, previous, identity)
            return LazySource.opened(listing, source), identity

        yield _rank(set_up(spark, run, config, previous, stages, open_source))


@contextmanager
def ranked_frame(
    frame: DataFrame, config: RankConfig, is_kept: bool, is_shared: bool
) -> Iterator[Outcome]:
    """The same job on a DataFrame, whose run folder may be a temporary one."""
    run, spark = RunFolder.at(config.out), frame.sparkSession
    _check_methods(config)
    with run.started(), explained(), query_settings(spark):
        previous = run.read_record() if run.exists() else None
        config = binding.resolved(run, previous, config)

        def open_source() -> Opened:
            source, identity = open_frame(frame, config.where, is_kept)
            if previous:
                check_same_input(run, previous, identity)
            return LazySource.opened(Listing(DATAFRAME, DATAFRAME), source), identity

        stages = Stages(previous.stages if previous else {})
        stages.spark = spark
        yield _rank(set_up(spark, run, config, previous, stages, open_source, is_shared))


def _rank(context: Context) -> Outcome:
    run, config, spark = context.run, context.record.config, context.store.spark
    history = config.history and history_table(spark, config.history)
    names = _methods_to_run(run, config)
    context = stored_and_audited(context)
    context, scores = settled(context, score_columns(context))

    failed: dict[str, Exception] = {}
    for name in names:
        if not METHODS[name].is_search:
            _write_ranking(context, scores, name)
            continue
        # What is finished can be used while a search runs, and if that fails or is killed.
        _write_record(context, scores, "running", failed)
        try:
            with explained():
                context = _write_ranking(context, scores, name)
        except Exception as error:
            failed[name] = error
    record = _write_record(
        context, scores, "partial" if scores.failed or failed else "done", failed
    )
    if history:
        with context.stages.timed("history"):
            merge_history(spark, history, run, record)
    return Outcome(context, record, scores, failed)


def _check_methods(config: RankConfig) -> None:
    for name in config.methods:
        if name not in METHODS:
            hint = suggestion(name, METHODS) or f" The methods are {listed(METHODS)}."
            raise InputError(f"rank.methods names {name!r}, but there is no such method.{hint}")
    if INCREMENTAL in config.methods and not config.base_score:
        raise InputError(
            f"{INCREMENTAL} needs --base-score, the column of your model's predictions."
        )


def _methods_to_run(run: RunFolder, config: RankConfig) -> Sequence[str]:
    """A ranking that an earlier command asked for would go stale if it were left as it is."""
    names = {*config.methods, *run.methods(), *[INCREMENTAL] * bool(config.base_score)}
    if any(METHODS[name].is_search for name in names if name in METHODS):
        # Decisions take flags and vocabularies from `lofar`, which a search has paid for anyway.
        names |= {"lofar", "coverage"}
    return [name for name in METHODS if name in names]


def _write_ranking(context: Context, scores: ScoredColumns, name: str) -> Context:
    """Returns the context with any doubts that the method has raised."""
    method = METHODS[name]
    fingerprint = Fingerprint.of(context.record, method.inputs, name, method.version)
    ranked = method.rank(context, scores, fingerprint)
    provenance = Provenance(
        method=name,
        fingerprint=fingerprint,
        timing=time_of(name, context.stages.totals(bool(scores.fresh))),
        interaction_aware=method.is_search,
        notes=ranked.notes,
    )
    failed = [
        {"feature": feature, "error": scored.error, "flags": [], "seconds": scored.seconds}
        for feature, scored in sorted(scores.by_feature.items())
        if scored.error
    ]
    rows = {label: [*own, *failed] for label, own in ranked.rows.items()}
    _check_still_ours(context)
    context.run.write_ranking(Ranking.in_order(provenance, rows, method.columns))
    return amended(context, {}, {"doubts": context.record.audit.doubts | dict(ranked.doubts)})


def _write_record(
    context: Context, scores: ScoredColumns, status: str, failed: dict[str, Exception]
) -> RunRecord:
    record, background = context.record, context.background
    learned = background.totals.rows if background else {}
    labels = [
        x.model_copy(update={"background_rows": learned.get(x.name, 0)}) for x in record.labels
    ]
    found = {
        "status": status,
        "labels": tuple(labels),
        "unread_rows": context.unread_rows,
        "warnings": (*job_warnings(context, scores, failed), *record.warnings),
        "stages": context.stages.totals(bool(scores.fresh)),
    }
    _check_still_ours(context)
    context.run.write_record(record := record.model_copy(update=found))
    return record


def _check_still_ours(context: Context) -> None:
    """An object store has no lock, so another run may have taken the folder in the meantime."""
    current = context.run.read_record()
    binding.check_same_settings(context.run, current, context.record.config)
    check_same_input(context.run, current, context.record.input)
