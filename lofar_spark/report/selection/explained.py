"""Makes one selection that serves every label, and says why each feature is where it is."""

from contextlib import suppress
from dataclasses import replace

from lofar_spark.config.decision import Goal, SelectSettings
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.gain_model import GainModel
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection.candidates import Choice
from lofar_spark.decision.selection.frontier import frontier
from lofar_spark.decision.selection.goals import Chooser
from lofar_spark.decision.selection.request import chooser_for
from lofar_spark.errors import InputError
from lofar_spark.report.proposal.findings import cause_of
from lofar_spark.report.proposal.verdict import as_checked
from lofar_spark.report.selection import cautions
from lofar_spark.report.selection.reasons import Reasons
from lofar_spark.report.selection.shrinking import how_they_shrink
from lofar_spark.runs.fingerprints import SELECTION_INPUTS, Fingerprint, Input
from lofar_spark.runs.plans import TablePlan, plan_of
from lofar_spark.runs.rankings import MEASURED, PER_DIMENSION
from lofar_spark.runs.retrains import stored_fingerprint
from lofar_spark.runs.searches import JOINT
from lofar_spark.runs.selection import Cause, LabelShare, Selection

SUGGESTED_RETAINED_GAIN = 0.99
_NEARLY_ALL = 0.9


def select_features(evidence: Evidence, settings: SelectSettings) -> Selection:
    """Writes nothing, so a request that cannot be met leaves the last selection as it was."""
    chooser = chooser_for(evidence, settings)
    scores, candidates = chooser.scores, chooser.candidates
    sizes, features = candidates.sizes, candidates.features
    previous = candidates.previous if settings.previous else None
    model, undecided = chooser.stated, _undecided(evidence, scores, features)
    choice = chooser.choose()
    kept = choice.taken.union(candidates.fixed)
    plan = plan_of(sizes.tables, kept, choice.resized)
    reasons = _reasons(chooser, model, plan, kept, undecided)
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
        labels={label: _share(chooser, model, choice, label) for label in scores.labels},
        warnings=warnings,
        doubts=doubts,
        hurt=hurt,
        causes={feature: cause for feature, (cause, _) in whys.items()},
        reasons={feature: f"{reasons.action(feature)} {why}" for feature, (_, why) in whys.items()},
        plan=_explained(plan, model, kept, {f: why for f, (_, why) in whys.items()}),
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
    causes |= dict.fromkeys(scores.failed, "It failed to score.")
    if (group := evidence.record.columns.group) in features:
        causes[group] = "--group kept its IDs out of the held-out rows."
    doubts = evidence.doubts
    return causes | {f: f"It {cause_of(f, doubts[f])}" for f in features if f in doubts}


def _reasons(
    chooser: Chooser,
    model: GainModel,
    plan: tuple[TablePlan, ...],
    kept: frozenset[str],
    undecided: dict[str, str],
) -> Reasons:
    candidates, settings, on_merit = chooser.candidates, chooser.settings, kept
    if candidates.incumbents:
        with suppress(InputError):
            afresh = replace(chooser, candidates=replace(candidates, previous=())).choose().taken
            # Only a swap between an incumbent and a newcomer is the doing of --previous.
            on_merit = kept - (candidates.incumbents - afresh) | (afresh - candidates.incumbents)
    return Reasons(
        *(model, settings, candidates, {table.name: table for table in plan}, kept, on_merit),
        undecided=undecided,
        smallest=chooser.by_bytes.smallest,
        least=chooser.by_bytes.least if settings.max_bytes else 0,
    )


def _explained(
    plan: tuple[TablePlan, ...], model: GainModel, kept: frozenset[str], whys: dict[str, str]
) -> tuple[TablePlan, ...]:
    """A table that does not shrink has the reason of its best feature. `whys` are best first."""
    sentences, table_of = how_they_shrink(model, plan, kept), model.sizes.table_of
    for feature in sorted(whys, key=lambda feature: feature not in kept):
        table = table_of[feature]
        subject = "" if table.features == (table.name,) else f"For {feature!r}: "
        sentences.setdefault(table.name, subject + whys[feature])
    return tuple(table.model_copy(update={"why": sentences[table.name]}) for table in plan)


def _share(chooser: Chooser, model: GainModel, choice: Choice, label: str) -> LabelShare:
    """Compares the selection with the one that this label alone would make."""
    scores, fixed, alone = chooser.scores, chooser.candidates.fixed, choice
    if len(scores.labels) > 1:
        alone = Choice(frozenset())
        with suppress(InputError):  # None of this label's own tables may fit the limit.
            alone = replace(chooser, scores=scores.only(label)).choose()
    kept, own = choice.taken.union(fixed), alone.taken.union(fixed)
    carried = scores.carried(kept, label)
    return LabelShare(
        **dict(model.cost(label, kept, choice.resized)),
        score_alone=model.cost(label, own, alone.resized).score_kept,
        gives_up=tuple(
            f for f in scores.ranked(label) if f in own and carried.get(f, 0) < _NEARLY_ALL
        ),
    )
