"""What the run found out about the log, in sentences: its time, its repeats, and each doubt."""

import math
import shlex
from collections.abc import Iterator, Mapping

import yaml

from lofar_spark.decision.units import format_share
from lofar_spark.errors import listed
from lofar_spark.estimator.flags import Flag
from lofar_spark.runs.record import Doubt, RunRecord

_NAMED = 4
_TRUST = "list it under rank.trust in the --config file"


def how_it_was_read(record: RunRecord) -> Iterator[str]:
    config, audit = record.config, record.audit
    if audit.found_time:
        yield f"We learned from the earlier rows and tested on the later ones, by {config.time!r}."
    if config.refresh:
        yield f"Features are judged for a model that learns again every {config.refresh}."
    if not (config.time or config.group or config.split):
        way = "If the log has a time, give it with --time."
        if audit.other_times:
            way = f"If {listed(audit.other_times)} is the time of the event, give it with --time."
        yield f"The rows were split at random, which flatters short-lived IDs like sessions. {way}"
    if audit.repeats:
        yield (
            f"About {format_share(min(audit.repeats.share, 1))} of the rows repeat another in "
            "every input, so each is kept on the same side of the split as its twin."
        )
    if audit.amounts:
        yield (
            f"The numbers in {listed(audit.amounts, _NAMED)} predict by their order, as amounts "
            "do, so they are dense inputs. If they are IDs, list them in rank.trust."
        )
    if audit.float_ids:
        yield (
            f"The floats in {listed(audit.float_ids, _NAMED)} are whole numbers, so they are read "
            "as IDs. If they are amounts, name them in --dense."
        )


def undecided_sentences(doubts: Mapping[str, Doubt]) -> Iterator[str]:
    """One sentence for all the columns that are undecided for the same cause."""
    alike: dict[str, list[str]] = {}
    for name, doubt in doubts.items():
        alike.setdefault(doubt.model_dump_json(), []).append(name)
    for names in alike.values():
        subject = f"{listed(names)} {'are undecided. Each' if names[1:] else 'is undecided. It'}"
        yield f"{subject} {cause_of(names[0], doubts[names[0]])}"


def cause_of(name: str, doubt: Doubt) -> str:
    """What follows "It" in a feature's reason: the finding, and the setting that would decide."""
    fair = (
        f" To judge it, rank into a new folder with {where_flag(doubt.where)}."
        if doubt.where
        else ""
    )
    when = f" at {doubt.when}" if doubt.when else ""
    match doubt.flag:
        case Flag.LEAK:
            label = f"the label {doubt.label!r}" if doubt.label else "the label"
            return (
                f"may leak {label}. If it is known only after the outcome, take it out of your "
                f"model and name it in --exclude. If it is known in time, {_TRUST}."
            )
        case Flag.MISREAD:
            return f"{_misreading(name, doubt.settings)} If it was read rightly, {_TRUST}."
        case Flag.IDS_CHANGED:
            return f"had its IDs replaced{when}, as by a new spelling or a new salt.{fair}"
        case Flag.COVERAGE_SHIFT:
            fair = fair or " To judge it, choose a span of steady coverage with --where."
            return f"is logged in a very different share of the early and the late rows.{fair}"
        case Flag.SHORT_LIVED:
            return (
                "has IDs that come and go, so a model that learns each hour would gain far more "
                "from it than this run can measure. To judge it, rank into a new folder with how "
                f"often your model learns, as --refresh 1h. If it seldom does, {_TRUST}."
            )
        case Flag.UNSEEN_IDS:
            return (
                "has IDs that were hardly seen in the rows that were read. To judge it, rank into "
                "a new folder with --learn-from all."
            )
        case _:
            return (
                "predicts more by the size of its weights than by its IDs. If it is a map of "
                "numeric inputs, as {price: 3.2} is, say `values: features` for it in rank.columns."
            )


def segment_in_words(name: str) -> str:
    if name.startswith("cold "):
        return f"rows whose {name.removeprefix('cold ')!r} was seen at most once in training"
    return f"the segment {name!r}"


def where_flag(condition: str) -> str:
    is_plain = not set(condition) & set('"$`\\!')
    return "--where " + (f'"{condition}"' if is_plain else shlex.quote(condition))


def _misreading(name: str, settings: Mapping[str, str]) -> str:
    if not settings:
        return "holds text that looks like amounts. If so, mend it into numbers."
    finding, flag = "IDs with weights, each of which was read as one ID", ""
    if settings.keys() == {"separator"}:
        finding = "lists, each of which was read as one ID"
        if settings["separator"].isprintable():
            flag = f"--list-separator {shlex.quote(settings['separator'])}, or "
    elif settings.keys() == {"padding"}:
        finding = f"lists padded with {settings['padding']}, which was read as an ID"
        flag = f"--padding {settings['padding']}, or "
    entry = yaml.safe_dump({name: dict(settings)}, default_flow_style=True, width=math.inf).strip()
    return f"seems to hold {finding}. If so, give {flag}rank.columns: {entry}."
