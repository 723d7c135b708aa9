"""`--retain-gain`: the least that a retrain has shown to keep a share of the gain."""

from dataclasses import replace

from lofar_spark.decision.blind_spots import unlearned, unseen_matches, with_lost_ids
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import Loss, RetrainedSet, Retrains
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection.candidates import Candidates, Choice
from lofar_spark.decision.units import format_share
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.retrains import ALL_FEATURES


def by_retained_gain(
    evidence: Evidence, scores: Scores, candidates: Candidates, share: float, shrink: bool
) -> Choice:
    # With a set missing, the smallest one that is left may not be the smallest that does.
    stale = evidence.results.retrains.left_out.get("retrains")
    if stale and (not evidence.retrains.sets or scores.method in stale.methods):
        raise InputError(f"--retain-gain needs retrains. {stale.sentence(evidence.run)}")
    if shrink:
        choice = _smallest_plan(evidence, scores.labels, candidates, share)
    else:
        choice = _smallest_sets(evidence.retrains, scores, share)
    if candidates.incumbents:
        choice.warnings.append(
            "--previous does not sway --retain-gain, which takes whole retrained sets."
        )
    if unlike := candidates.sizes.unlike_the_retrains(evidence):
        choice.warnings.append(
            f"--retain-gain rests on retrains with other tables than {listed(unlike)} of "
            "--tables. Give that file to lofar rank, then prepare and retrain again."
        )
    return replace(choice, taken=choice.taken & candidates.free)


def _smallest_sets(retrains: Retrains, scores: Scores, share: float) -> Choice:
    """The union of each label's smallest retrained set that keeps `share` of the full gain."""
    choice = Choice(frozenset())
    for label in scores.labels:
        sets = _comparable_sets(retrains, scores.method, label)
        place = next(i for i, (retrained, _) in enumerate(sets) if retrained.retains(share))
        chosen, loss = sets[place]
        choice = replace(choice, taken=choice.taken | chosen.features)
        if ALL_FEATURES in chosen.methods and place > 0:
            choice.warnings.append(
                f"For {label!r}, no smaller retrained set keeps {format_share(share)} of the "
                "gain, so all features stay. Retrain larger budgets to find one that does."
            )
            # The full model has no error against itself: the doubt is in the last set refused.
            loss = sets[place - 1][1]
        _add_caveats(choice, chosen, loss, share)
    return choice


def _smallest_plan(
    evidence: Evidence, labels: list[str], candidates: Candidates, share: float
) -> Choice:
    """Of all that was retrained for every label, the fewest bytes that keep `share` for each."""
    retrains, sizes = evidence.retrains, candidates.sizes
    plans = [
        [s for s in sets if s and s.validation]
        for one in retrains.sets
        if one.label == labels[0] and one.features
        for sets in [[retrains.exactly(one.features, label, one.resizes) for label in labels]]
    ]
    plans = [sets for sets in plans if len(sets) == len(labels)]
    if not any(sets[0].resizes for sets in plans):
        raise InputError(
            "--retain-gain with --shrink chooses among retrained plans, and the run has none.\n"
            "For each of a few limits, run: lofar select RUN --max-bytes 10% --shrink\n"
            "and then: lofar-train retrain RUN --selection RUN --repeats auto"
        )
    plans.sort(key=lambda sets: sizes.bytes_of(sets[0].features, sizes.resized_by(sets[0].resizes)))
    for sets in plans:
        if _is_allowed(evidence, candidates, sets[0]) and all(
            own.retains(share) and _is_checked(evidence, own) for own in sets
        ):
            choice = Choice(sets[0].features, sizes.resized_by(sets[0].resizes))
            for own in sets:
                assert own.validation
                _add_caveats(choice, own, own.validation, share)
            if ALL_FEATURES not in sets[0].methods:
                return choice
            break
    warning = (
        f"No checked plan keeps {format_share(share)} of every label's gain and obeys --keep, "
        "--drop and --tables, so nothing is cut. Retrain a plan with a larger limit."
    )
    return Choice(candidates.free, warnings=[warning])


def _is_allowed(evidence: Evidence, candidates: Candidates, retrained: RetrainedSet) -> bool:
    resized = candidates.sizes.resized_by(retrained.resizes)
    return (
        retrained.features.issuperset(set(candidates.fixed).intersection(evidence.trainable))
        and retrained.features.issubset(candidates.free.union(candidates.fixed))
        and all(
            getattr(resized.get(table.name, table), measure) == getattr(table, measure)
            for table in candidates.sizes.tables
            for measure in table.fixed
        )
    )


def _is_checked(evidence: Evidence, retrained: RetrainedSet) -> bool:
    cut = with_lost_ids(evidence, retrained)
    return not (unlearned(evidence, retrained) or unseen_matches(evidence, cut, retrained.label))


def _comparable_sets(
    retrains: Retrains, method: str, label: str
) -> list[tuple[RetrainedSet, Loss]]:
    """The method's sets with their losses on validation rows, smallest first, then the full set."""
    pruned, full = (
        [(s, s.validation) for s in retrains.by(name, label) if s.validation is not None]
        for name in (method, ALL_FEATURES)
    )
    if not pruned or not full:
        others = [name for name in retrains.methods if name != method]
        raise InputError(
            f"--retain-gain needs retrains of {method!r} for {label!r}, and the run has none"
            + (f" (it has some of {listed(others)}: see --method)" if others else "")
            + ".\nMake them with: lofar-train retrain RUN --budgets 10%,21%,42%"
            + "\nOr select with --budget or --max-bytes, which need none."
        )
    return [entry for entry in pruned if ALL_FEATURES not in entry[0].methods] + full


def _add_caveats(choice: Choice, chosen: RetrainedSet, loss: Loss, share: float) -> None:
    if len(chosen.gains) == 1:
        choice.warnings.append(
            f"The choice for {chosen.label!r} rests on one seed, so its error leaves out how much "
            "training varies. Retrain with --repeats auto."
        )
    start = f"The choice for {chosen.label!r} is inconclusive:"
    if loss.full_gain <= 0:
        choice.doubts.append(
            f"{start} on validation rows, all features together do no better than none."
        )
    elif loss.error > loss.allowed(share):
        choice.doubts.append(
            f"{start} the error on validation rows ({loss.error / loss.full_gain:.2%} of the gain) "
            f"exceeds the loss allowed ({1 - share:.2%}). Use more rows or seeds, or a lower "
            "--retain-gain."
        )
