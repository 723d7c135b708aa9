"""The first steps of a ranking: opens the input, draws the sample and fills the store."""

import math
import platform
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version

import pyspark
from pyspark.sql import SparkSession

from lofar_spark.columns.fields import Field, Fields
from lofar_spark.columns.value_checks import faults_in_first_rows
from lofar_spark.config.names import is_among
from lofar_spark.config.rank import NO_TIME, RankConfig
from lofar_spark.config.tables import load_tables
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.ranking import binding
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.plan import Plan, choose_feeder, make_plan
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import Audit, InputIdentity, Repeats, RunRecord
from lofar_spark.runs.sample import LostSampleError, Sample, SampleRef, read_sample
from lofar_spark.sampling.checks import sample_warnings, summarize_labels
from lofar_spark.sampling.draw import draw_sample
from lofar_spark.sampling.event_time import find_event_time
from lofar_spark.sampling.folds import folds_of
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sampling.readers import Readers
from lofar_spark.sampling.row_groups import sampled_rows
from lofar_spark.sources.source import Source
from lofar_spark.spark.stages import Stages
from lofar_spark.store.snapshot import LazySource
from lofar_spark.store.store import Store
from lofar_spark.store.survey import Survey, survey_of, to_survey

Opened = tuple[LazySource, InputIdentity]

_IDS_IN_A_SAMPLE, _LEAST_SAMPLE = 30_000_000, 30_000
"""A worker needs about 40 bytes for each ID of a feature, and so stays under 2 GB."""


def set_up(
    spark: SparkSession,
    run: RunFolder,
    config: RankConfig,
    previous: RunRecord | None,
    stages: Stages,
    open_source: Callable[[], Opened],
    is_shared: bool = True,
) -> Context:
    """`is_shared` says that the executors can see the run folder."""
    with stages.timed("check"):
        origin, identity = open_source()
        source = origin.described(spark)
        fields = Fields(source, config)
        config, audit = (config, previous.audit) if previous else _with_time(source, fields, config)
        # Which features a map holds is known only from the sample, so its plan has to wait.
        plan = None if (unknown := to_survey(fields)) else make_plan(source, config, {}, audit)
        keys = plan.keys if plan else RowKeys.resolve(source, fields, config)
        feeder = choose_feeder(source, config.feeder)
        readers = cache(partial(origin.readers, run, config, feeder.name))
        if plan and not previous:
            config = _with_sample_size(config, readers(), plan.columns.features)
    with stages.timed("sample"):
        sample_id = previous.sample_id if previous else binding.sample_id(config, identity)
        sample, is_new = _sample(run, sample_id, readers, plan, config)
        labels = summarize_labels(sample, keys)
        if is_new:
            sample.write(run.sample_file(sample_id))
        if origin.is_open:
            origin.snapshot.write(run, sample_id)
    where = SampleRef(run.sample_file(sample_id) if is_shared else sample)
    if plan is None:
        with stages.timed("survey"):
            survey = partial(_survey, run, sample_id, readers, where)
            plan = make_plan(source, config, {f.name: survey(f) for f in unknown}, audit)

    resolved = {
        "input": identity.location,
        "out": str(run),
        "table_version": identity.version,
        # A Spark Connect address may carry a token.
        "master": config.master and config.master.partition(";")[0],
    }
    record = RunRecord(
        status="running",
        config=config.model_copy(update=resolved),
        input=identity,
        sample_id=sample_id,
        input_rows=sample.facts.input_rows,
        sample_rows=len(sample),
        labels=labels,
        columns=plan.columns,
        tables=plan.tables,
        feeder=feeder,
        audit=audit,
        warnings=(
            *plan.warnings,
            *sample_warnings(sample, labels, config.folds, bool(audit.repeats)),
        ),
        versions=_versions(),
        **({"created_at": previous.created_at, "stages": previous.stages} if previous else {}),
    )
    if not previous:
        run.write_record(record)
    if audit.found_time:
        log.info("Splitting by the time %r", config.time)
    log.info(
        "%s of %s rows; %s features by the %s feeder, since %s",
        *(f"{n:,}" for n in (len(sample), record.input_rows, len(plan.columns.features))),
        *(feeder.name, feeder.reason),
    )

    store = Store(spark, run, record, where, origin, readers, is_shared)
    return Context(run, record, plan, store, stages)


def _with_time(source: Source, fields: Fields, config: RankConfig) -> tuple[RankConfig, Audit]:
    """The settings of a new run, with the time of the event if there plainly is one."""
    if config.time == NO_TIME or config.group or config.split or config.folds:
        return config.model_copy(update={"time": config.time_column}), Audit(moves_columns=True)
    tables = load_tables(config.tables) if config.tables else ()
    named = [feature for table in tables for feature in table.features]
    # A pattern such as `--features '*'` does not say that a time is a feature.
    named += [name for name in (*config.features, *config.dense, *config.trust) if "*" not in name]
    named += [*config.exclude, *config.label]
    named += [own for own in (config.key, config.weight) if isinstance(own, str)]
    found = find_event_time(source, fields, config, lambda name: is_among(name, named))
    audit = Audit(
        found_time=bool(found.column and not config.time),
        other_times=found.passed_over,
        restating_time=found.restating,
        moves_columns=True,
    )
    return config.model_copy(update={"time": found.column, "time_format": found.format}), audit


def with_repeats_together(context: Context, repeats: Repeats) -> Context:
    """Draws the sample again, by a key under which repeated rows share a role."""
    run, record, store = context.run, context.record, context.store
    log.info("Some rows are repeated, so the sample is drawn again with those kept together")
    config = record.config.model_copy(update={"key": repeats.key})
    audit = record.audit.model_copy(update={"repeats": repeats})
    sample_id = binding.sample_id(config, record.input)
    record = record.model_copy(update={"config": config, "audit": audit, "sample_id": sample_id})
    store.origin.snapshot.write(run, sample_id)
    run.write_record(record)
    run.private("columns").delete()
    run.sample_file(context.record.sample_id).delete()
    opened = store.origin, record.input
    return set_up(store.spark, run, config, record, context.stages, lambda: opened, store.is_shared)


def _with_sample_size(config: RankConfig, readers: Readers, features: Sequence[str]) -> RankConfig:
    """By default, a log of long histories gets a sample whose longest one a worker can hold."""
    if "sample" in config.model_fields_set or not isinstance(config.sample, int):
        return config
    longest = max((readers.mean_length(name) for name in features), default=0)
    rows = max(_IDS_IN_A_SAMPLE / max(longest, 1), _LEAST_SAMPLE)
    # Rounded down to one digit, so that next week's logs are likely to get the same size.
    unit = 10 ** int(math.log10(rows))
    return config.model_copy(update={"sample": min(config.sample, int(rows // unit) * unit)})


def _sample(
    run: RunFolder,
    sample_id: str,
    readers: Callable[[], Readers],
    plan: Plan | None,
    config: RankConfig,
) -> tuple[Sample, bool]:
    """The stored sample or, if that is missing or damaged, the same one drawn again."""
    sample = None
    with suppress(LostSampleError):
        sample = read_sample(run.sample_file(sample_id))
    is_new = sample is None
    if sample is None:
        frame, fields = readers().keys.source.frame, readers().fields
        try:
            sample = draw_sample(readers(), config)
        except InputError as error:
            # There is no sample to check, but one message should name all that is wrong.
            faults = faults_in_first_rows(frame, fields, plan.value_checks if plan else {})
            raise InputError("\n".join([str(error), *faults])) from None
    if config.folds:
        folds_of(sample, config.folds)
    return sample, is_new


def _survey(
    run: RunFolder, sample_id: str, readers: Callable[[], Readers], sample: SampleRef, field: Field
) -> Survey:
    parts, key = run.parts("surveys", Survey), part_key(sample_id, field.path)
    if (survey := parts.read([key]).get(key)) is None:
        rows = sampled_rows(readers().keys, sample.load().facts)
        parts.write(key, survey := survey_of(field, rows, partial(readers().of_sample, sample)))
    return survey


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "pyspark": pyspark.__version__}
    return versions | {name: version(name) for name in ("lofar-spark", "pyarrow", "numba", "numpy")}
