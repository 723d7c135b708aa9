"""`lofar rank`: from an input to the rankings in a run folder."""

import platform
from contextlib import ExitStack
from importlib.metadata import version

import pyspark

from lofar_spark.config.rank import RankConfig
from lofar_spark.data.inputs import open_input
from lofar_spark.data.listing import Listing, list_input
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.ranking import binding, cautions
from lofar_spark.ranking.failures import explained
from lofar_spark.ranking.history import history_table, merge_history
from lofar_spark.ranking.methods import METHODS, lofar
from lofar_spark.ranking.plan import Plan, choose_feeder, make_feeder, make_plan
from lofar_spark.ranking.score_task import Scored
from lofar_spark.ranking.scoring import Scores, score_features
from lofar_spark.ranking.session import Needs, spark_session, start_workers_early
from lofar_spark.ranking.stages import Stages
from lofar_spark.runs.folder import SCORES, RunFolder
from lofar_spark.runs.rankings import Provenance
from lofar_spark.runs.record import InputIdentity, RunRecord
from lofar_spark.runs.sample import SampleRef, read_sample
from lofar_spark.timing import Timing


def rank(config: RankConfig) -> tuple[RunRecord, Scores]:
    run, listing = RunFolder.at(config.out), list_input(config)
    _refuse_run_inside_input(run, listing)
    with run.started(), explained(), ExitStack() as stack:
        previous = run.read_record() if run.exists() else None
        if previous:
            config = binding.resumed(run, previous, config, listing)

        stages = Stages()
        with stages.timed("start"):
            needs = Needs.of(listing, config.feeder, config.history)
            stages.spark = spark = stack.enter_context(spark_session(config.master, needs))
        with stages.timed("check"):
            source, identity = open_input(
                spark, listing, config, config.where, run.private("input")
            )
            if previous:
                binding.check_same_input(run, previous, identity)
            plan = make_plan(source, config)
            history = config.history and history_table(spark, config.history)
        with stages.timed("sample"):
            if not previous:
                start_workers_early(spark)
            record = _sampled(run, config, plan, identity, previous)
        with stages.timed("score"):
            scores = _scored(run, record, plan)
            for file in listing.files.values():
                file.check_unchanged()
        record = _finished(run, record, plan, scores, stages)
        if history:
            with stages.timed("history"):
                merge_history(spark, history, run, record)
    return record, scores


def _refuse_run_inside_input(run: RunFolder, listing: Listing) -> None:
    if listing.would_take_in(run.root / "rankings" / "lofar.parquet"):
        raise InputError(f"--out lies inside the input, {listing.name}. Give a folder outside it.")


def _sampled(
    run: RunFolder,
    config: RankConfig,
    plan: Plan,
    identity: InputIdentity,
    previous: RunRecord | None,
) -> RunRecord:
    """Draws the sample, unless the folder has it, and records that the run has begun."""
    feeder = choose_feeder(plan.keys.source, config.feeder)
    sample_id = previous.sample_id if previous else binding.sample_id(config, identity)
    file = run.sample_file(sample_id)
    is_stored = file.exists()
    sample = plan.checked_sample(config, read_sample(file) if is_stored else None)
    labels = cautions.summarize_labels(sample, plan.keys)
    if not is_stored:
        sample.write(file)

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
        tables=plan.choice.tables,
        feeder=feeder,
        warnings=(*plan.warnings(config), *cautions.sample_warnings(sample, labels)),
        versions=_versions(),
    )
    if previous:
        record = record.model_copy(
            update={"created_at": previous.created_at, "stages": previous.stages}
        )
    else:
        run.write_record(record)
    log.info(
        "%s of %s rows; %s features by the %s feeder, since %s",
        *(f"{n:,}" for n in (len(sample), record.input_rows, len(plan.columns.features))),
        *(feeder.name, feeder.reason),
    )
    return record


def _scored(run: RunFolder, record: RunRecord, plan: Plan) -> Scores:
    sample = SampleRef(run.sample_file(record.sample_id))
    feeder = make_feeder(record.feeder, plan.keys, plan.fields, sample)
    store = run.parts(SCORES, Scored), record.sample_id
    return score_features(feeder, sample, record.columns.features, record.config, store)


def _finished(
    run: RunFolder, record: RunRecord, plan: Plan, scores: Scores, stages: Stages
) -> RunRecord:
    # An object store has no lock, so another run may have taken the folder in the meantime.
    current = run.read_record()
    binding.check_same_settings(run, current, record.config)
    binding.check_same_input(run, current, record.input)

    found, labels = scores.by_feature, record.label_names
    stages.add_executor_cpu("score", sum(found[name].cpu_seconds for name in scores.fresh))
    timings = (
        stages.on_top_of(record.stages) if scores.fresh or not record.stages else record.stages
    )
    total = sum(timings.values(), Timing())
    # A ranking that an earlier command asked for would go stale if it were left as it is.
    for method in {*record.config.methods, *run.methods()}.intersection(METHODS):
        run.write_ranking(METHODS[method](Provenance(method=method, timing=total), labels, found))

    sample = read_sample(run.sample_file(record.sample_id))
    flagged = lofar(Provenance(method="lofar"), labels, found)
    warnings = (*cautions.ranking_warnings(flagged, found, sample, plan.keys), *record.warnings)
    status = "partial" if scores.failed else "done"
    record = record.model_copy(update={"status": status, "warnings": warnings, "stages": timings})
    run.write_record(record)
    return record


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "pyspark": pyspark.__version__}
    return versions | {name: version(name) for name in ("lofar-spark", "pyarrow", "numba", "numpy")}
