"""Makes one selection that serves every label, and says why each feature is where it is."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from lofar_spark.config.decision import Goal, SelectSettings
from lofar_spark.config.names import Names
from lofar_spark.config.tables import load_tables
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection.goals import Choice, Pool, chooser
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.estimator.flags import Flag
from lofar_spark.runs.fingerprints import SELECTION_INPUTS, Fingerprint, Input
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.searches import INCREMENTAL
from lofar_spark.runs.selection import LabelShare, Selection, read_kept_names

_NEARLY_ALL = 0.9


def select_features(evidence: Evidence, settings: SelectSettings) -> Selection:
    """Writes nothing, so a request that cannot be met leaves the last selection as it was."""
    scores = evidence.scores(settings.method)
    if scores.method == INCREMENTAL:
        raise InputError(
            f"{INCREMENTAL} says only what is worth adding: the features that your model has gain "
            "nothing in it.\nRead it in the report, and prune by another --method."
        )
    tables = load_tables(settings.tables) if settings.tables else evidence.record.tables
    sizes = TableSizes.of(evidence, tables)
    features = list(dict.fromkeys([*scores.order(), *sizes.table_of]))
    pinned, banned = _pins(Names(features, "feature"), settings)
    previous = None
    if settings.previous:
        previous = read_kept_names(settings.previous, "--previous", features).names

    named = dict.fromkeys(pinned, "named by --keep") | dict.fromkeys(banned, "named by --drop")
    doubts = _doubts(evidence, scores, features)
    settled = {feature: f"undecided: {doubt}" for feature, doubt in doubts.items()} | named
    pool = Pool(
        sizes=sizes,
        pinned=tuple(pinned),
        undecided=tuple(f for f in features if f in doubts and f not in named),
        free=frozenset(features) - settled.keys(),
        incumbents=frozenset(previous or ()),
    )
    choose = chooser(settings, evidence)
    choice = choose(scores, pool)
    kept = choice.taken.union(pool.fixed)
    keep = tuple(feature for feature in features if feature in kept)

    reasons = _reasons(choose, choice, scores, pool)
    reasons |= {f: f"{reasons[f]}; {why}" for f, why in _partner_reasons(scores, kept).items()}
    reasons |= settled
    return Selection(
        method=scores.method,
        goal=Goal(**{name: getattr(settings, name) for name in Goal.model_fields}),
        keep=keep,
        drop=tuple(feature for feature in features if feature not in kept),
        undecided=pool.undecided,
        bytes_kept=sizes.bytes_of(keep),
        bytes_total=sizes.total,
        inconclusive=choice.inconclusive,
        entered=None if previous is None else tuple(f for f in keep if f not in pool.incumbents),
        left=None if previous is None else tuple(f for f in previous if f not in kept),
        labels={label: _share(choose, scores.only(label), pool, kept) for label in scores.labels},
        warnings=tuple(_warnings(evidence, scores, pool, choice)),
        reasons={feature: reasons[feature] for feature in features},
        ranking_id=scores.id,
        fingerprint=_fingerprint(evidence, scores.method, settings),
        tables=sizes.tables,
        estimated_tables=sizes.estimated,
    )


def leak_warnings(evidence: Evidence, kept: Collection[str]) -> list[str]:
    """One warning, to show ahead of everything else, or none."""
    leaks = [feature for feature in evidence.flagged(Flag.LEAK) if feature in kept]
    warning = (
        f"Possible label leak among the kept features: {listed(leaks)}. A feature that is not "
        "known when the model predicts must go: name it in --drop, or rank with --exclude."
    )
    return [warning] if leaks else []


def _pins(names: Names, settings: SelectSettings) -> tuple[list[str], list[str]]:
    problems = Problems()
    pinned: list[str] = []
    banned: list[str] = []
    with problems.collecting():
        pinned = names.many(settings.keep, "--keep")
    with problems.collecting():
        banned = names.many(settings.drop, "--drop")
    if both := sorted(set(pinned) & set(banned)):
        problems.add(f"--keep and --drop both name {listed(both)}. Take each out of one.")
    problems.raise_any()
    return pinned, banned


def _fingerprint(evidence: Evidence, method: str, settings: SelectSettings) -> Fingerprint:
    """A selection has the inputs of its ranking, its flags and sizes, and any retrains it used."""
    results = evidence.results
    sources = [results.ranking_fingerprint(evidence.rankings[method])]
    if settings.retain_gain is not None:
        sources.append(results.retrains_fingerprint(results.retrains.current))
    used = [source for source in sources if source]
    inputs = {*SELECTION_INPUTS, *(input for source in used for input in source.inputs)}
    if not settings.tables:
        inputs.add(Input.TABLES)
    request = settings.model_dump(include={*Goal.model_fields, "keep", "drop"})
    fingerprint = Fingerprint.of(evidence.record, inputs, "selection", method, request)
    shards = next((source.shards for source in used if source.shards), None)
    return fingerprint.model_copy(update={"shards": shards})


def _doubts(evidence: Evidence, scores: Scores, features: list[str]) -> dict[str, str]:
    """The features that the run could not judge, each with the cause."""
    unranked = set(features) - set(scores.features)
    doubts = dict.fromkeys(unranked, f"{scores.method} has not ranked it")
    doubts |= dict.fromkeys(evidence.flagged(Flag.COVERAGE_SHIFT), "its coverage shifted")
    unseen = "most of its IDs were not seen in the rows that were read"
    doubts |= dict.fromkeys(evidence.flagged(Flag.UNSEEN_IDS), unseen)
    sized = "its signal is in the size of its weights, which a score does not see"
    doubts |= dict.fromkeys(evidence.flagged(Flag.WEIGHT_SIZE), sized)
    if (group := evidence.record.columns.group) in features:
        doubts[group] = "--group kept its IDs out of the held-out rows"
    return doubts | dict.fromkeys(scores.failed, "it failed to score")


def _reasons(
    choose: Callable[[Scores, Pool], Choice], choice: Choice, scores: Scores, pool: Pool
) -> dict[str, str]:
    on_merit = choose(scores, replace(pool, incumbents=frozenset())) if pool.incumbents else choice
    verdicts = {
        (True, True): choice.why_taken,
        (False, False): choice.why_not,
        (True, False): "kept from --previous: no newcomer is clearly better",
        (False, True): "not clearly better than a feature of --previous",
    }
    ranks = scores.ranks.dropna(how="all")
    return {
        feature: f"rank {rank:.0f} for {label}, "
        + verdicts[feature in choice.taken, feature in on_merit.taken]
        for feature, rank, label in zip(
            ranks.index, ranks.min(axis=1), ranks.idxmin(axis=1), strict=True
        )
    }


def _partner_reasons(scores: Scores, kept: Collection[str]) -> dict[str, str]:
    """For each kept feature, its best interaction with another that is kept."""
    found = [
        (i, label) for label in scores.labels for i in interactions_of(scores.provenance, label)
    ]
    return {
        feature: f"{pair.phrase}, which gains {pair.score:.4f} NE for {label} only if both are kept"
        for pair, label in sorted(found, key=lambda entry: entry[0].score)
        if all(feature in kept for feature in pair.features)
        for feature in pair.features
    }


def _share(
    choose: Callable[[Scores, Pool], Choice], scores: Scores, pool: Pool, kept: Collection[str]
) -> LabelShare:
    """Compares the selection with the one that the single label in `scores` would make."""
    [label] = scores.labels
    try:
        alone = choose(scores, pool).taken.union(pool.fixed)
    except InputError:  # None of this label's own tables fits the limit.
        alone = frozenset()
    carried = scores.carried(kept, label)
    return LabelShare(
        score_kept=scores.share_held(kept, label),
        score_alone=scores.share_held(alone, label),
        gives_up=tuple(
            f for f in scores.ranked(label) if f in alone and carried.get(f, 0) < _NEARLY_ALL
        ),
    )


def _warnings(evidence: Evidence, scores: Scores, pool: Pool, choice: Choice) -> list[str]:
    kept = choice.taken.union(pool.fixed)
    warnings = leak_warnings(evidence, kept)
    if not kept:
        warnings.append("No feature is kept, so the model would have only its dense inputs.")
    if unserved := [label for label in evidence.record.label_names if label not in scores.labels]:
        warnings.append(
            f"{scores.method} has no ranking for {listed(unserved)}, which this selection ignores."
        )
    if pool.incumbents and pool.incumbents.isdisjoint(pool.sizes.table_of):
        warnings.append("--previous names none of this run's features.")
    elif pool.incumbents and not scores.has_errors:
        warnings.append(f"{scores.method} has no standard errors, so --previous only breaks ties.")
    warnings += _relation_warnings(scores, pool, kept)
    return [*warnings, *choice.warnings, *pool.sizes.warnings(evidence)]


def _relation_warnings(scores: Scores, pool: Pool, kept: Collection[str]) -> Iterator[str]:
    dropped = set(scores.features).difference(pool.free, pool.fixed)
    relations = scores.relations.values()
    if covers := sorted(dropped.intersection(c for r in relations for c in r.covered_by.values())):
        yield (
            f"{scores.method} ranked other features lower because of {listed(covers)}, which "
            "--drop removes. For an exact order without, rank again with --exclude."
        )
    pairs = {pair for own in relations for pair in own.pairs}
    split = sorted(
        (a, b) for pair in pairs for a, b in (pair, pair[::-1]) if a in kept and b not in kept
    )
    if split:
        one, other = split[0]
        also = f" In all, {len(split):,} pairs are split." * (len(split) > 1)
        yield f"{one!r} is kept without {other!r}, so what the two gain as a pair is lost.{also}"
