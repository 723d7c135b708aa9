"""The ways to choose features: by count, by bytes, by retained gain, or by signal alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from lofar_spark.config.decision import Goal, bytes_in
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.retrained import Loss, RetrainedSet, Retrains
from lofar_spark.decision.scores import Scores
from lofar_spark.decision.selection.byte_budget import ByteBudget
from lofar_spark.decision.selection.knapsack import best_fit
from lofar_spark.decision.selection.signals import Signals
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.decision.units import counted, format_bytes, format_share
from lofar_spark.errors import InputError, listed
from lofar_spark.estimator.joint.results import JointResult
from lofar_spark.runs.retrains import ALL_FEATURES
from lofar_spark.runs.searches import searches_behind


@dataclass(frozen=True)
class Pool:
    """The candidates. `fixed` features are always kept, and a goal chooses among the `free`."""

    sizes: TableSizes
    pinned: tuple[str, ...]
    undecided: tuple[str, ...]
    free: frozenset[str]
    incumbents: frozenset[str]

    @property
    def fixed(self) -> list[str]:
        return [*self.pinned, *self.undecided]

    def too_much_is_fixed(self, limit: str, need: str) -> InputError:
        lines = [f"{limit} is less than the {need} that must be kept."]
        if self.pinned:
            lines.append(f"--keep names {listed(self.pinned)}.")
        if self.undecided:
            lines.append(f"The run could not judge {listed(self.undecided)}.")
        return InputError("\n".join([*lines, "Raise the limit, or let some go with --drop."]))


@dataclass(frozen=True)
class Choice:
    """The free features taken, and the reason to give for those taken and for the others."""

    taken: frozenset[str]
    why_taken: str
    why_not: str
    warnings: list[str] = field(default_factory=list)
    inconclusive: bool = False


def chooser(goal: Goal, evidence: Evidence) -> Callable[[Scores, Pool], Choice]:
    def choose(scores: Scores, pool: Pool) -> Choice:
        favoured, allowed = pool.incumbents.union(pool.fixed), pool.free.union(pool.fixed)
        scores = scores.with_substitutes(favoured, allowed)
        if goal.budget is not None:
            return by_count(scores, pool, goal.budget)
        if goal.max_bytes is not None:
            searches = searches_behind(evidence.run, scores.provenance)
            return by_bytes(scores, pool, goal.max_bytes, searches)
        if goal.retain_gain is not None:
            # With a set missing, the smallest one that is left may not be the smallest that does.
            stale = evidence.results.retrains.left_out.get("retrains")
            if stale and (not evidence.retrains.sets or scores.method in stale.methods):
                raise InputError(f"--retain-gain needs retrains. {stale.sentence(evidence.run)}")
            choice = by_retained_gain(scores, pool, evidence.retrains, goal.retain_gain)
            if unlike := pool.sizes.unlike_the_retrains(evidence):
                choice.warnings.append(
                    f"--retain-gain rests on retrains with other tables than {listed(unlike)} of "
                    "--tables. Give that file to lofar rank, then prepare and retrain again."
                )
            return choice
        return by_signal(scores, pool)

    return choose


def by_count(scores: Scores, pool: Pool, budget: int) -> Choice:
    places = budget - len(pool.fixed)
    if places < 0:
        raise pool.too_much_is_fixed(f"--budget {budget}", counted(len(pool.fixed), "feature"))
    order = [feature for feature in scores.order(pool.incumbents) if feature in pool.free]
    return Choice(frozenset(order[:places]), "within the budget", "outside the budget")


def by_bytes(
    scores: Scores, pool: Pool, max_bytes: str, searches: Mapping[str, JointResult]
) -> Choice:
    """With a joint ranking's `searches`, a signal is paid for once. Else the scores are summed."""
    sizes = pool.sizes
    limit, paid = bytes_in(max_bytes, sizes.total), sizes.bytes_of(pool.fixed)
    option = f"--max-bytes {max_bytes} ({limit:,} bytes)"
    if paid > limit:
        raise pool.too_much_is_fixed(option, f"{paid:,} bytes")

    worth = scores.worth(pool.incumbents).to_dict()
    offers = sizes.pruned(feature for feature in pool.free if worth[feature] > 0)
    paid_for = {sizes.table_of[feature].name for feature in pool.fixed}
    prices = [0 if table.name in paid_for else table.bytes for table in offers]
    warnings = []
    if searches:
        signals = [Signals.of(searches[label], pool.incumbents) for label in scores.labels]
        taken = ByteBudget(signals, sizes, limit, pool.fixed, pool.free).best_set()
    else:
        worths = [sum(worth[feature] for feature in table.features) for table in offers]
        bought = [offers[index] for index in best_fit(prices, worths, limit - paid)]
        taken = frozenset(feature for table in bought for feature in table.features)
        if not scores.provenance.interaction_aware and len(bought) < len(offers):
            warnings.append(
                f"{scores.method} scores each feature alone, so --max-bytes may buy several cheap "
                "copies of one signal and drop a large table that nothing replaces. Rank with "
                "--methods joint, or retrain to check."
            )

    if not pool.fixed and not taken:
        if offers and min(prices) > limit:
            raise InputError(
                f"{option} holds no table that has a positive score.\n"
                f"The smallest takes {min(prices):,} bytes."
            )
        raise InputError(
            f"--max-bytes has nothing to buy: no feature has a positive {scores.method} score"
            + (" that fits and is worth its bytes" if offers else "")
            + ".\nSelect with --budget, which goes by rank."
        )
    within = f"within {format_bytes(limit)}"
    return Choice(taken, f"worth its bytes {within}", f"not worth its bytes {within}", warnings)


def by_retained_gain(scores: Scores, pool: Pool, retrains: Retrains, share: float) -> Choice:
    """The union of each label's smallest retrained set that keeps `share` of the full gain."""
    taken: set[str] = set()
    warnings, inconclusive = [], False
    for label in scores.labels:
        sets = _comparable_sets(retrains, scores.method, label)
        place = next(i for i, (retrained, _) in enumerate(sets) if retrained.retains(share))
        chosen, loss = sets[place]
        taken |= chosen.features
        if ALL_FEATURES in chosen.methods and place > 0:
            warnings.append(
                f"For {label!r}, no smaller retrained set keeps {format_share(share)} of the "
                "gain, so all features stay. Retrain larger budgets to find one that does."
            )
            # The full model has no error against itself: the doubt is in the last set refused.
            loss = sets[place - 1][1]
        if len(chosen.gains) == 1:
            warnings.append(
                f"The choice for {label!r} rests on one seed, so its error leaves out how much "
                "training varies. Retrain with --repeats 3."
            )
        if doubt := _doubt(loss, share):
            warnings.append(f"The choice for {label!r} is inconclusive: {doubt}")
            inconclusive = True
    if pool.incumbents:
        warnings.append("--previous does not sway --retain-gain, which takes whole retrained sets.")
    kind = f"smallest retrained set that keeps {format_share(share)} of the gain"
    why_taken, why_not = f"in a label's {kind}", f"in no label's {kind}"
    return Choice(pool.free & taken, why_taken, why_not, warnings, inconclusive)


def by_signal(scores: Scores, pool: Pool) -> Choice:
    taken = pool.free.intersection(scores.with_signal())
    floor = "above the noise floor" if scores.has_errors else "scored above 0"
    return Choice(taken, floor, f"not {floor}")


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


def _doubt(loss: Loss, share: float) -> str | None:
    if loss.full_gain <= 0:
        return "on validation rows, all features together do no better than none."
    if loss.error > loss.allowed(share):
        return (
            f"the error on validation rows ({loss.error / loss.full_gain:.2%} of the gain) exceeds "
            f"the loss allowed ({1 - share:.2%}). Use more rows or seeds, or a lower --retain-gain."
        )
    return None
