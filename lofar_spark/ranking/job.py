"""`lofar rank`: from an input to the rankings in a run folder."""

import platform
from collections.abc import Mapping
from contextlib import ExitStack
from importlib.metadata import version

import pyspark

from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import InputError
from lofar_spark.progress import log
from lofar_spark.ranking import binding, diagnostics
from lofar_spark.ranking.history import history_table, merge_history
from lofar_spark.ranking.methods import METHODS, joint, lofar
from lofar_spark.ranking.plan import Plan, choose_feeder, make_feeder, make_plan
from lofar_spark.ranking.score_task import Scored
from lofar_spark.ranking.scoring import Scores, score_features
from lofar_spark.runs.folder import SCORES, RunFolder
from lofar_spark.runs.rankings import Provenance
from lofar_spark.runs.record import InputIdentity, RunRecord
from lofar_spark.runs.sample import SampleRef, read_sample
from lofar_spark.runs.searches import INCREMENTAL, JOINT, read_searches
from lofar_spark.sources.inputs import open_input
from lofar_spark.sources.listing import Listing, list_input
from lofar_spark.spark.failures import explained
from lofar_spark.spark.session import Needs, spark_session, start_workers_early
from lofar_spark.spark.stages import Stages, time_of
from lofar_spark.store.feeders import Feeder


def rank(config: RankConfig) -> tuple[RunRecord, Scores]:
    run, listing = RunFolder.at(config.out), list_input(config)
    _refuse_run_inside_input(run, listing)
    with run.started(), explained(), ExitStack() as stack:
        previous = run.read_record() if run.exists() else None
        if previous:
            config = _with_base_score(
                run, previous, binding.resumed(run, previous, config, listing)
            )

        stages = Stages()
        with stages.timed("start"):
            needs = Needs.of(listing, config.feeder, config.history)
            stages.spark = spark = stack.enter_context(spark_session(config.master, needs))
        with stages.timed("check"):
            if not previous:
                start_workers_early(spark)
            source, identity = open_input(
                spark, listing, config, config.where, run.private("input")
            )
            if previous:
                binding.check_same_input(run, previous, identity)
            plan = make_plan(source, config, config.base_score)
            history = config.history and history_table(spark, config.history)
        with stages.timed("sample"):
            record = _sampled(run, config, plan, identity, previous)
        with stages.timed("score"):
            sample = SampleRef(run.sample_file(record.sample_id))
            feeder = make_feeder(record.feeder, plan.keys, plan.fields, sample)
            store = run.parts(SCORES, Scored), record.sample_id
            scores = score_features(feeder, sample, record.columns.features, config, store)
        features = [name for name in record.columns.features if name not in scores.failed]
        search_keys = _searched(run, record, plan, feeder, features, stages)
        for file in listing.files.values():
            file.check_unchanged()
        record = _finished(run, record, plan, scores, search_keys, stages)
        if history:
            with stages.timed("history"):
                merge_history(spark, history, run, record)
    return record, scores


def _refuse_run_inside_input(run: RunFolder, listing: Listing) -> None:
    if listing.would_take_in(run.root / "rankings" / "lofar.parquet"):
        raise InputError(f"--out lies inside the input, {listing.name}. Give a folder outside it.")


def _with_base_score(run: RunFolder, previous: RunRecord, config: RankConfig) -> RankConfig:
    """Once forgotten, a base score would pass for a dense input, and `incremental` go stale."""
    if config.base_score or INCREMENTAL not in run.methods():
        return config
    return config.model_copy(update={"base_score": previous.config.base_score})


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
    labels = diagnostics.summarize_labels(sample, plan.keys)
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
        warnings=(
            *plan.warnings(config),
            *diagnostics.sample_warnings(sample, labels, config.folds),
        ),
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


def _methods(run: RunFolder, record: RunRecord) -> set[str]:
    """A ranking that an earlier command asked for would go stale if it were left as it is."""
    methods = {*record.config.methods, *run.methods()}
    # Decisions take flags and vocabularies from `lofar`, which a search has paid for anyway.
    return methods | {"lofar"} if JOINT in methods or record.config.base_score else methods


def _searched(
    run: RunFolder,
    record: RunRecord,
    plan: Plan,
    feeder: Feeder,
    features: list[str],
    stages: Stages,
) -> dict[str, dict[str, str]]:
    """The keys of the searches behind `joint` and `incremental`, if the run has those."""
    questions: dict[str, Mapping[str, str | None]] = {}
    if JOINT in _methods(run, record):
        questions[JOINT] = dict.fromkeys(record.label_names)
    if plan.base_scores:
        questions[INCREMENTAL] = plan.base_scores
    if not questions:
        return {}
    # Imported here, since it loads the compiler.
    from lofar_spark.ranking.joint import JointJob

    spark = plan.keys.source.frame.sparkSession
    return JointJob(spark, run, record, feeder, features, stages).answer(questions)


def _finished(
    run: RunFolder,
    record: RunRecord,
    plan: Plan,
    scores: Scores,
    search_keys: Mapping[str, Mapping[str, str]],
    stages: Stages,
) -> RunRecord:
    # An object store has no lock, so another run may have taken the folder in the meantime.
    current = run.read_record()
    binding.check_same_settings(run, current, record.config)
    binding.check_same_input(run, current, record.input)

    found, labels = scores.by_feature, record.label_names
    stages.add_executor_cpu("score", sum(found[name].cpu_seconds for name in scores.fresh))
    timings = stages.after(record.stages, bool(scores.fresh))
    for method in _methods(run, record).intersection(METHODS):
        provenance = Provenance(method=method, timing=time_of(method, timings))
        run.write_ranking(METHODS[method](provenance, labels, found))
    searches = {method: read_searches(run, keys) for method, keys in search_keys.items()}
    for method, keys in search_keys.items():
        run.write_ranking(joint(method, time_of(method, timings), keys, searches[method], found))

    sample = read_sample(run.sample_file(record.sample_id))
    flagged = lofar(Provenance(method="lofar"), labels, found)
    warnings = (
        *diagnostics.ranking_warnings(flagged, found, sample, plan.keys),
        *diagnostics.dense_warnings(flagged, searches.get(JOINT, {})),
        *record.warnings,
    )
    status = "partial" if scores.failed else "done"
    record = record.model_copy(update={"status": status, "warnings": warnings, "stages": timings})
    run.write_record(record)
    return record


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "pyspark": pyspark.__version__}
    return versions | {name: version(name) for name in ("lofar-spark", "pyarrow", "numba", "numpy")}
