"""Maps the estimator over the features. Each score is stored by its worker as it finishes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from threading import Event, Thread

from lofar_spark.config.rank import EstimatorSettings, RankSettings
from lofar_spark.estimator.results import ESTIMATOR_VERSION
from lofar_spark.progress import Advance, steps
from lofar_spark.ranking.score_task import Scored, ScoreTask
from lofar_spark.runs.parts import Parts, part_key
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sources.listing import InputChangedError
from lofar_spark.store.feeders import Feeder

_SECONDS_BETWEEN_LOOKS = 1.0
_SETTINGS = {*EstimatorSettings.model_fields, "list_separator", "list_cap", "folds"}


@dataclass(frozen=True)
class Scores:
    """`fresh` names the features that were scored now, and not found in the store."""

    by_feature: dict[str, Scored]
    fresh: tuple[str, ...]

    @property
    def failed(self) -> dict[str, str]:
        return {name: scored.error for name, scored in self.by_feature.items() if scored.error}

    @property
    def counts(self) -> dict[str, int]:
        return {
            "scored": len(self.fresh) - len(self.failed),
            "reused": len(self.by_feature) - len(self.fresh),
            "failed": len(self.failed),
        }


def score_features(
    feeder: Feeder,
    sample: SampleRef,
    features: Sequence[str],
    settings: RankSettings,
    store: tuple[Parts[Scored], str] | None = None,
) -> Scores:
    """`store` is where scores are kept, with the ID of the sample that they are scores on."""
    parts, sample_id = store or (None, "")
    recipe = part_key(sample_id, settings.model_dump(include=_SETTINGS), ESTIMATOR_VERSION)
    keys = {feature: part_key(recipe, feature) for feature in features}
    stored = parts.read(keys.values()) if parts else {}
    missing = {feature: key for feature, key in keys.items() if key not in stored}

    task = ScoreTask(sample, settings, parts, recipe)
    with steps("Scoring features", len(missing)) as advance, _watching(parts, missing, advance):
        fresh = feeder.map(task, [(feature,) for feature in missing])
    if len(fresh) != len(missing):
        raise InputChangedError("the input had none of the sampled rows when it was read again.")
    found = {scored.feature: scored for scored in [*stored.values(), *fresh]}
    return Scores({feature: found[feature] for feature in features}, tuple(missing))


@contextmanager
def _watching(
    parts: Parts[Scored] | None, keys: Mapping[str, str], advance: Advance
) -> Iterator[None]:
    """Counts stored scores, which works where there is no listener, as under Spark Connect."""
    is_over = Event()

    def watch(parts: Parts[Scored]) -> None:
        seen: set[str] = set()
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            with suppress(OSError):
                stored = parts.stored_keys()
                new = [name for name, key in keys.items() if key in stored and name not in seen]
                seen.update(new)
                if new:
                    advance(len(seen), new[-1])

    watcher = Thread(target=watch, args=(parts,), daemon=True)
    if parts:
        watcher.start()
    try:
        yield
    finally:
        is_over.set()
        if parts:
            watcher.join()
    advance(len(keys), "")
