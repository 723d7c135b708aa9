"""Makes one selection that serves every label, and says why each feature is where it is."""

from contextlib import suppress
from dataclasses import replace

from lofar_spark.config.decision import Goal, SelectSettings
from lofar_spark.config.names import Names
from lofar_spark.config.tables import load_tables
from lofar_spark.decision.estimate import Estimate
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.proposal.findings import cause_of
from lofar_spark.decision.proposal.verdict import as_checked
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection import cautions
from lofar_spark.decision.selection.frontier import frontier
from lofar_spark.decision.selection.goals import Chooser
from lofar_spark.decision.selection.pool import Choice, Pool
from lofar_spark.decision.selection.reasons import Reasons
from lofar_spark.decision.shrinking.wording import how_they_shrink
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.errors import InputError, Problems, listed
from lofar_spark.estimator.flags import SPOILING
from lofar_spark.runs.fingerprints import SELECTION_INPUTS, Fingerprint, Input
from lofar_spark.runs.plans import TablePlan, plan_of
from lofar_spark.runs.rankings import PER_DIMENSION
from lofar_spark.runs.retrains import stored_fingerprint
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.runs.selection import Cause, LabelShare, Selection, read_kept_names

SUGGESTED_RETAINED_GAIN = 0.99
_NEARLY_ALL = 0.9


def select_features(evidence: Evidence, settings: SelectSettings) -> Selection:
    """Writes nothing, so a request that cannot be met leaves the last selection as it was."""
    spoiling = [name for name, doubt in evidence.doubts.items() if doubt.flag in SPOILING]
    scores = evidence.scores(settings.method).without(spoiling)
    if scores.method == INCREMENTAL:
        raise InputError(
            f"{INCREMENTAL} says only what is worth adding: the features that your model has gain "
            "nothing in it.\nRead it in the report, and prune by another --method."
        )
    tables = load_tables(settings.tables) if settings.tables else evidence.record.tables
    sizes = TableSizes.of(evidence, tables)
    features = list(dict.fromkeys([*scores.order(), *sizes.table_of]))
    previous = None
    if settings.previous:
        previous = read_kept_names(settings.previous, "--previous", features).names
    undecided = _undecided(evidence, scores, features)
    pool = _pool(evidence, scores, sizes, features, undecided, frozenset(previous or ()), settings)

    chooser, estimate = Chooser(evidence, settings, scores, pool), Estimate(evidence, scores, sizes)
    choice = chooser.choose()
    kept = choice.taken.union(pool.fixed)
    plan = plan_of(sizes.tables, kept, choice.resized)
    reasons = _reasons(chooser, estimate, plan, kept, undecided)
    whys = {feature: reasons.why(feature) for feature in features}

    lost = {f for f, (cause, _) in whys.items() if f not in kept and cause is not Cause.REPLACED}
    hurt = tuple(cautions.segment_warnings(evidence, scores.method, lost))
    doubts = (*cautions.doubts_about(evidence, scores, bool(settings.retain_gain)), *choice.doubts)
    warnings = (
        *(*doubts, *hurt),
        *(*cautions.lesser_warnings(evidence, scores, pool, kept), *choice.warnings),
        *(chooser.by_bytes.warnings(choice) if settings.max_bytes else ()),
        *sizes.warnings(evidence),
    )
    keep = tuple(feature for feature in features if feature in kept)
    limit = settings.max_bytes
    selection = Selection(
        method=scores.method,
        goal=Goal(**{name: getattr(settings, name) for name in Goal.model_fields}),
        shrink=settings.shrink,
        keep=keep,
        drop=tuple(feature for feature in features if feature not in kept),
        undecided=pool.undecided,
        bytes_kept=sizes.bytes_of(keep, choice.resized),
        bytes_total=sizes.total,
        inconclusive=bool(doubts),
        entered=None if previous is None else tuple(f for f in keep if f not in pool.incumbents),
        left=None if previous is None else tuple(f for f in previous if f not in kept),
        labels={label: _share(chooser, estimate, choice, label) for label in scores.labels},
        warnings=warnings,
        doubts=doubts,
        hurt=hurt,
        causes={feature: cause for feature, (cause, _) in whys.items()},
        reasons={feature: f"{reasons.action(feature)} {why}" for feature, (_, why) in whys.items()},
        plan=_explained(plan, estimate, kept, {f: why for f, (_, why) in whys.items()}),
        frontier=frontier(chooser.by_bytes, estimate, {limit: choice}) if limit else (),
        ranking_id=scores.id,
        fingerprint=_fingerprint(evidence, scores.method, settings),
        tables=sizes.tables,
        estimated_tables=sizes.estimated,
    )
    return as_checked(selection, evidence)


def stored_or_suggested(evidence: Evidence) -> Selection:
    """A suggestion goes by the retrains if they are conclusive, and else by the noise floor."""
    if stored := evidence.selection.current:
        return as_checked(stored, evidence)
    with suppress(InputError):
        by_gain = select_features(evidence, SelectSettings(retain_gain=SUGGESTED_RETAINED_GAIN))
        if by_gain.drop and not by_gain.inconclusive:
            return by_gain
    by_noise = select_features(evidence, SelectSettings())
    kept = (label.score_kept for label in by_noise.labels.values() if label.score_kept is not None)
    if by_noise.inconclusive or min(kept, default=1) >= _NEARLY_ALL:
        return by_noise
    doubt = (
        "The choice is inconclusive: much of the gain lies under the noise floor, and may be real. "
        "Rank with a larger --sample."
    )
    return by_noise.model_copy(update={"inconclusive": True, "doubts": (doubt,)})


def _pool(
    evidence: Evidence,
    scores: Scores,
    sizes: TableSizes,
    features: list[str],
    undecided: dict[str, str],
    incumbents: frozenset[str],
    settings: SelectSettings,
) -> Pool:
    pinned, banned = _pins(Names(features, "feature"), settings)
    named = {*pinned, *banned}
    free = frozenset(features).difference(named, undecided)
    # An incumbent needs only one standard error, so that a weak feature does not come and go.
    signal = evidence.with_signal(scores) | incumbents.intersection(scores.with_signal(errors=1))
    return Pool(
        sizes=sizes,
        pinned=tuple(pinned),
        undecided=tuple(f for f in features if f in undecided and f not in named),
        free=free,
        incumbents=incumbents,
        # If all is noise, the selection is a best guess, and says so.
        noise=evidence.constant | (free - signal if signal else frozenset()),
        unjudged=frozenset(undecided),
    )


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
    sources = [evidence.rankings[method].provenance.fingerprint]
    if settings.shrink:
        also = filter(None, map(evidence.rankings.get, (JOINT, PER_DIMENSION)))
        sources += (ranking.provenance.fingerprint for ranking in also)
    if settings.retain_gain is not None:
        sources.append(stored_fingerprint(evidence.results.retrains.current))
    used = [source for source in sources if source]
    inputs = {*SELECTION_INPUTS, *(input for source in used for input in source.inputs)}
    if not settings.tables:
        inputs.add(Input.TABLES)
    request = settings.model_dump(include={*Goal.model_fields, "keep", "drop"})
    fingerprint = Fingerprint.of(evidence.record, inputs, "selection", method, request)
    shards = next((source.shards for source in used if source.shards), None)
    return fingerprint.model_copy(update={"shards": shards})


def _undecided(evidence: Evidence, scores: Scores, features: list[str]) -> dict[str, str]:
    """The features that the run could not judge, each with the cause."""
    unranked = set(features) - set(scores.features)
    causes = dict.fromkeys(unranked, f"{scores.method} has not ranked it.")
    causes |= dict.fromkeys(scores.failed, "It failed to score.")
    if (group := evidence.record.columns.group) in features:
        causes[group] = "--group kept its IDs out of the held-out rows."
    doubts = evidence.doubts
    return causes | {f: f"It {cause_of(f, doubts[f])}" for f in features if f in doubts}


def _reasons(
    chooser: Chooser,
    estimate: Estimate,
    plan: tuple[TablePlan, ...],
    kept: frozenset[str],
    undecided: dict[str, str],
) -> Reasons:
    pool, settings, on_merit = chooser.pool, chooser.settings, kept
    if pool.incumbents:
        with suppress(InputError):
            afresh = replace(chooser, pool=replace(pool, incumbents=frozenset())).choose().taken
            # Only a swap between an incumbent and a newcomer is the doing of --previous.
            on_merit = kept - (pool.incumbents - afresh) | (afresh - pool.incumbents)
    return Reasons(
        *(estimate, settings, pool, {table.name: table for table in plan}, kept, on_merit),
        undecided=undecided,
        smallest=chooser.by_bytes.smallest,
        least=chooser.by_bytes.least if settings.max_bytes else 0,
    )


def _explained(
    plan: tuple[TablePlan, ...], estimate: Estimate, kept: frozenset[str], whys: dict[str, str]
) -> tuple[TablePlan, ...]:
    """A table that does not shrink has the reason of its best feature. `whys` are best first."""
    sentences, table_of = how_they_shrink(estimate, plan, kept), estimate.sizes.table_of
    for feature in sorted(whys, key=lambda feature: feature not in kept):
        table = table_of[feature]
        subject = "" if table.features == (table.name,) else f"For {feature!r}: "
        sentences.setdefault(table.name, subject + whys[feature])
    return tuple(table.model_copy(update={"why": sentences[table.name]}) for table in plan)


def _share(chooser: Chooser, estimate: Estimate, choice: Choice, label: str) -> LabelShare:
    """Compares the selection with the one that this label alone would make."""
    scores, fixed, alone = chooser.scores, chooser.pool.fixed, choice
    if len(scores.labels) > 1:
        alone = Choice(frozenset())
        with suppress(InputError):  # None of this label's own tables may fit the limit.
            alone = replace(chooser, scores=scores.only(label)).choose()
    kept, own = choice.taken.union(fixed), alone.taken.union(fixed)
    carried = scores.carried(kept, label)
    return LabelShare(
        score_kept=estimate.share_kept(label, kept, choice.resized),
        score_alone=estimate.share_kept(label, own, alone.resized),
        gives_up=tuple(
            f for f in scores.ranked(label) if f in own and carried.get(f, 0) < _NEARLY_ALL
        ),
    )
