"""Makes one selection that serves every label, and says why each feature is where it is."""

from contextlib import suppress
from dataclasses import replace

from lofar_spark.config.decision import Goal, SelectSettings
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection.candidates import Choice
from lofar_spark.decision.selection.frontier import frontier
from lofar_spark.decision.selection.goals import Chooser
from lofar_spark.decision.selection.request import chooser_for
from lofar_spark.errors import InputError
from lofar_spark.report.proposal.findings import cause_of
from lofar_spark.report.proposal.verdict import as_checked
from lofar_spark.report.selection import cautions
from lofar_spark.report.selection.figures import Figures
from lofar_spark.report.selection.reasons import Reasons
from lofar_spark.report.selection.shrinking import how_it_shrinks
from lofar_spark.runs.fingerprints import SELECTION_INPUTS, Fingerprint, Input
from lofar_spark.runs.plans import TablePlan, plan_of
from lofar_spark.runs.rankings import MEASURED, PER_DIMENSION
from lofar_spark.runs.retrains import stored_fingerprint
from lofar_spark.runs.searches import JOINT
from lofar_spark.runs.selection import Cause, LabelShare, Selection

SUGGESTED_RETAINED_GAIN = 0.99


def select_features(evidence: Evidence, settings: SelectSettings) -> Selection:
    """Writes nothing, so a request that cannot be met leaves the last selection as it was."""
    chooser = chooser_for(evidence, settings)
    scores, candidates = chooser.scores, chooser.candidates
    sizes, features = candidates.sizes, candidates.features
    previous = candidates.previous if settings.previous else None
    model, choice = chooser.stated, chooser.choose()
    kept = choice.taken.union(candidates.fixed)
    plan = plan_of(sizes.tables, kept, choice.resized)
    figures = Figures(model, plan, kept, choice.resized, candidates.unjudged)
    undecided = _undecided(evidence, scores, features)
    reasons = Reasons(chooser, figures, _on_merit(chooser, kept), undecided)
    whys = {feature: reasons.why(feature) for feature in features}

    lost = {f for f, (cause, _) in whys.items() if f not in kept and cause is not Cause.REPLACED}
    hurt = tuple(cautions.segment_warnings(evidence, scores.method, lost))
    doubts = (*cautions.doubts_about(evidence, scores, bool(settings.retain_gain)), *choice.doubts)
    warnings = (
        *(*doubts, *hurt),
        *(*cautions.lesser_warnings(evidence, scores, candidates, kept), *choice.warnings),
        *(chooser.by_bytes.warnings(choice) if settings.max_bytes else ()),
        *sizes.warnings(evidence),
    )
    keep = tuple(feature for feature in features if feature in kept)
    limit = settings.max_bytes
    selection = Selection(
        method=scores.method,
        goal=Goal(**{name: getattr(settings, name) for name in Goal.model_fields}),
        shrink=settings.shrink,
        serving=settings.serving,
        keep=keep,
        drop=tuple(feature for feature in features if feature not in kept),
        undecided=candidates.undecided,
        bytes_kept=sizes.bytes_of(keep, choice.resized),
        bytes_total=sizes.total,
        inconclusive=bool(doubts),
        entered=None
        if previous is None
        else tuple(f for f in keep if f not in candidates.incumbents),
        left=None if previous is None else tuple(f for f in previous if f not in kept),
        labels={label: _share(reasons, choice, label) for label in scores.labels},
        warnings=warnings,
        doubts=doubts,
        hurt=hurt,
        causes={feature: cause for feature, (cause, _) in whys.items()},
        reasons={
            feature: _joined(reasons.action(feature), why, figures.sentence_on_feature(feature))
            for feature, (_, why) in whys.items()
        },
        plan=_explained(reasons),
        feature_costs=figures.of_features,
        table_costs=figures.of_tables,
        frontier=frontier(chooser.by_bytes, model, {limit: choice}) if limit else (),
        ranking_id=scores.id,
        fingerprint=_fingerprint(evidence, scores.method, settings),
        tables=sizes.tables,
        estimated_tables=sizes.estimated,
    )
    return as_checked(selection, evidence)


def stored_or_suggested(evidence: Evidence) -> Selection:
    """A suggestion follows conclusive retrains, and else keeps all that may help."""
    if stored := evidence.selection.current:
        return as_checked(stored, evidence)
    with suppress(InputError):
        by_gain = select_features(evidence, SelectSettings(retain_gain=SUGGESTED_RETAINED_GAIN))
        if by_gain.drop and not by_gain.inconclusive:
            return by_gain
    return select_features(evidence, SelectSettings())


def _fingerprint(evidence: Evidence, method: str, settings: SelectSettings) -> Fingerprint:
    """A selection has the inputs of its ranking, its flags and sizes, and any retrains it used."""
    sources = [evidence.rankings[method].provenance.fingerprint]
    if settings.shrink:
        also = filter(None, map(evidence.rankings.get, (JOINT, MEASURED, PER_DIMENSION)))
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
    errors = {f: evidence.failures.get(f, "its score is no number") for f in scores.failed}
    causes |= {f: f"It failed to score: {error[:300].rstrip('.')}." for f, error in errors.items()}
    if (group := evidence.record.columns.group) in features:
        causes[group] = "--group kept its IDs out of the held-out rows."
    doubts = evidence.doubts
    return causes | {f: f"It {cause_of(f, doubts[f])}" for f in features if f in doubts}


def _on_merit(chooser: Chooser, kept: frozenset[str]) -> frozenset[str]:
    """What would be kept without `--previous`."""
    candidates = chooser.candidates
    if candidates.incumbents:
        with suppress(InputError):
            afresh = replace(chooser, candidates=replace(candidates, previous=())).choose().taken
            # Only a swap between an incumbent and a newcomer is the doing of --previous.
            return kept - (candidates.incumbents - afresh) | (afresh - candidates.incumbents)
    return kept


def _explained(reasons: Reasons) -> tuple[TablePlan, ...]:
    """A table that does not shrink has the reason of its best feature."""
    figures, candidates = reasons.figures, reasons.chooser.candidates
    order = sorted(candidates.features, key=lambda feature: feature not in figures.kept)
    best = {candidates.sizes.table_of[feature].name: feature for feature in reversed(order)}

    def why(plan: TablePlan) -> str:
        features = candidates.sizes.table_of[best[plan.name]].features
        figure = figures.sentence_on_table(plan, features)
        if plan.action == "shrink":
            return _joined(*how_it_shrinks(plan, figure, figures.model.widths[plan.name]))
        it = "it" if features == (plan.name,) else repr(best[plan.name])
        start = f"Of its {len(features):,} features, {it} ranks highest." * (len(features) > 1)
        return _joined(start * (not plan.after), reasons.why(best[plan.name], it)[1], figure)

    return tuple(plan.model_copy(update={"why": why(plan)}) for plan in figures.plan)


def _share(reasons: Reasons, choice: Choice, label: str) -> LabelShare:
    """Compares the selection with the one that this label alone would make."""
    chooser, figures, alone = reasons.chooser, reasons.figures, choice
    if len(chooser.scores.labels) > 1:
        alone = Choice(frozenset())
        with suppress(InputError):  # None of this label's own tables may fit the limit.
            alone = replace(chooser, scores=chooser.scores.only(label)).choose()
    own = alone.taken.union(chooser.candidates.fixed)

    def is_given_up(feature: str) -> bool:
        cost = figures.of_features.get(feature, {}).get(label)
        return reasons.why(feature)[0] is Cause.OUTRANKED and (not cost or cost.is_clear)

    lacking = (f for f in chooser.scores.ranked(label) if f in own and f not in figures.kept)
    return LabelShare(
        **dict(figures.model.cost(label, figures.kept, choice.resized)),
        score_alone=figures.model.cost(label, own, alone.resized).score_kept,
        gives_up=tuple(filter(is_given_up, lacking)),
    )


def _joined(*sentences: str) -> str:
    return " ".join(filter(None, sentences))
