"""Brings a `run.json` of an earlier release up to date."""

from itertools import product

from lofar_spark.estimator.flags import Flag
from lofar_spark.runs.record import Audit, Doubt, RunRecord

_DENSE_LEAK = "The dense input {!r} may leak label {!r}"


def upgraded(record: RunRecord) -> RunRecord:
    """Before runs had an audit, only a warning said that a dense input may leak a label."""
    if "audit" in record.model_fields_set:
        return record
    starts = {warning.partition(": alone it scores")[0] for warning in record.warnings}
    doubts = {
        name: Doubt(flag=Flag.LEAK, label=label)
        for name, label in product(record.columns.dense, record.label_names)
        if _DENSE_LEAK.format(name, label) in starts
    }
    return record.model_copy(update={"audit": Audit(doubts=doubts)})
