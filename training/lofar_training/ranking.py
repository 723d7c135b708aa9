"""`lofar-train rank`: runs each method for each label, and writes the common ranking file."""

from collections.abc import Sequence

from lofar_spark.config.file import validated
from lofar_spark.errors import InputError, Problems, listed, suggestion
from lofar_spark.progress import log
from lofar_spark.runs.current import Results
from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.rankings import PER_DIMENSION, Provenance, Ranking, Stage
from lofar_spark.runs.sample import Split
from lofar_spark.runs.shards import Shards
from lofar_spark.timing import Timing
from lofar_training.choices import ranked_features
from lofar_training.config import ModelConfig, TrainRankConfig
from lofar_training.methods import METHODS
from lofar_training.methods.base import Method
from lofar_training.methods.shufflegate import ShuffleGatePerDimension
from lofar_training.retraining import remove_outdated_rows
from lofar_training.searches import Search, swept, tuned
from lofar_training.task import TRAINER_VERSION, Task, outcomes_of
from lofar_training.workers import Workers


def rank(
    shards: Shards, workers: Workers, model: ModelConfig, config: TrainRankConfig
) -> list[Ranking]:
    trials = _trials(config)
    first_stage, candidates = workers.once(lambda: _candidates(shards, config))
    for label in candidates:
        for split in (Split.TRAIN, Split.VALIDATION):
            outcomes_of(shards, label, split)

    rankings = []
    names = list(dict.fromkeys(config.methods))
    if config.per == "dimension":
        settings_of = (trial.model_dump() for trial in trials["shufflegate"])
        names = [PER_DIMENSION]
        trials[PER_DIMENSION] = list(map(ShuffleGatePerDimension.model_validate, settings_of))
    for name in names:
        method, searches = type(trials[name][0]), {}
        for label, features in candidates.items():
            log.info("%s: ranking %d features by %s", label, len(features), name)
            task = Task(shards, workers, model, label, frozenset(features), config.seed)
            if config.tolerance is not None and method.predicts_ne:
                searches[label] = swept(task, name, trials[name], config.tolerance)
            else:
                searches[label] = tuned(task, name, trials[name], config.tuning_budgets)
            for warning in searches[label].scores.warnings:
                log.warning("%s, label %r: %s", name, label, warning)
        full_name = str(Stage(name, *first_stage)) if first_stage else name
        settings = [trial.identity() for trial in trials[name]], model.identity(), config.seed
        versions = TRAINER_VERSION, method.version
        fingerprint = shards.fingerprint(method.inputs, full_name, versions, settings)
        rankings.append(_ranking(full_name, method, searches, fingerprint))
        workers.once(lambda: shards.run.write_ranking(rankings[-1]))
        workers.once(lambda: remove_outdated_rows(shards, rankings[-1].method))
    return rankings


def _trials(config: TrainRankConfig) -> dict[str, list[Method]]:
    """Each method under each of its settings. All are checked before any is run."""
    problems, trials = Problems(), {}
    for name in [*config.methods, *config.settings]:
        with problems.collecting():
            if name not in METHODS:
                hint = suggestion(name, METHODS) or f" It has {listed(METHODS)}."
                raise InputError(f"lofar-train has no method {name!r}.{hint}")
            place = f"train_rank.settings.{name}"
            settings = config.settings.get(name, ({},))
            trials[name] = [validated(METHODS[name], keys, place) for keys in settings]
    problems.raise_any()
    if config.tolerance is not None and not any(METHODS[m].predicts_ne for m in config.methods):
        able = [name for name, method in METHODS.items() if method.predicts_ne]
        raise InputError(
            "--tolerance needs a method that predicts its own NE.\n"
            f"Add {listed(able)} to --methods, or leave --tolerance out."
        )
    return trials


def _candidates(
    shards: Shards, config: TrainRankConfig
) -> tuple[tuple[str, int] | None, dict[str, Sequence[str]]]:
    """The first stage's method and count, if there is one, and each label's features."""
    labels, stage = shards.record.label_names, config.candidates
    if stage is None:
        return None, dict.fromkeys(labels, shards.features)
    count = min(stage.budget.count(len(shards.features)), len(shards.features))
    orders = ranked_features(Results(shards.run, shards.record), stage.method)
    return (stage.method, count), {label: order[:count] for label, order in orders.items()}


def _ranking(
    name: str, method: type[Method], searches: dict[str, Search], fingerprint: Fingerprint
) -> Ranking:
    provenance = Provenance(
        method=name,
        fingerprint=fingerprint,
        timing=sum((search.timing for search in searches.values()), Timing()),
        hardware=", ".join(sorted({search.hardware for search in searches.values()})),
        interaction_aware=method.interaction_aware,
        needs_training=method.needs_training,
        notes={label: search.scores.notes for label, search in searches.items()},
    )
    return Ranking.in_order(provenance, {label: search.rows for label, search in searches.items()})
