"""What `compress` did to each table, what that costs, and how the simple alternatives compare."""

import os
from collections.abc import Iterator

import torch

from lofar_spark.config.decision import Goal, share_in
from lofar_spark.decision.units import counted, format_bytes, format_share, format_size
from lofar_spark.report.proposal.verdict import rise_in_words
from lofar_spark.runs.plans import TablePlan, training_bytes
from lofar_spark.runs.record import FORMAT_VERSION, Record, read_versioned
from lofar_spark.runs.selection import Rise
from lofar_spark.storage import Location

_DTYPES = {
    4: torch.float32,
    2: torch.float16,
    1: torch.qint8,
    0.5: torch.quint4x2,
    0.25: torch.quint2x4,
}
_SHOWN = 8


class Alternative(Record):
    """A plan that treats all tables alike. It has no `rise` if even its smallest is too large."""

    name: str
    bytes: int
    rise: Rise | None


class CompressedPlan(Record):
    """`rise` is that of the loss with no fine-tuning, on batches that did not choose the plan.

    `unused_rows` counts, by table, the rows that none of the `input_examples` looked up.
    """

    format_version: int = FORMAT_VERSION
    goal: Goal
    serving: bool
    tables: tuple[TablePlan, ...]
    bytes_before: int
    bytes: int
    rise: Rise
    alternatives: tuple[Alternative, ...]
    unused_rows: dict[str, int]
    input_examples: int

    @property
    def inconclusive(self) -> bool:
        """Whether the batches that did not choose it fail to show that it keeps to `max_loss`."""
        limit, interval = self.goal.max_loss, self.rise.interval
        return bool(limit and interval and interval[1] > share_in(limit))

    @property
    def weight_dtypes(self) -> dict[str, torch.dtype]:
        """The `per_table_weight_dtype` of TorchRec's `quantize_inference_model`."""
        return {own.name: _DTYPES[own.after.bytes_per_value] for own in self.tables if own.after}

    @property
    def training_bytes(self) -> int:
        """Those of the sharded tables, with their optimizer's state."""
        return training_bytes(self.tables)

    def save(self, path: str | os.PathLike[str]) -> None:
        Location.parse(path).write_bytes(self.model_dump_json(indent=2).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "CompressedPlan":
        return read_versioned(Location.parse(path), cls, "Run compress again.")

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        if self.inconclusive:
            yield (
                f"Inconclusive: the held-out batches cannot show that the loss rises by under "
                f"{self.goal.max_loss}. Give more of them, or a higher limit."
            )
        share = format_share(self.bytes / self.bytes_before)
        use = "served" if self.serving else "saved"
        yield (
            f"The tables go from {format_bytes(self.bytes_before)} to {format_bytes(self.bytes)} "
            f"({share}) when {use}, and take {format_bytes(self.training_bytes)} to train."
        )
        yield f"With no fine-tuning, {rise_in_words(self.rise, 'the loss')}."
        changed = [own for own in self.tables if own.action != "keep"]
        for own in changed[:_SHOWN]:
            yield f"  {own.name!r}: from {format_size(own.before)} to {format_size(own.after)}"
        if changed[_SHOWN:]:
            yield f"  and {counted(len(changed[_SHOWN:]), 'more table')}"
        if unused := sum(self.unused_rows.values()):
            rows = sum(own.before.rows for own in self.tables)
            yield (
                f"{unused:,} of {rows:,} rows were never looked up in the {self.input_examples:,} "
                "examples of `inputs`. If such a row is cut, its ID shares a row from then on."
            )
        yield "Other plans:"
        for other in self.alternatives:
            cost = rise_in_words(other.rise, "the loss") if other.rise else "too large"
            yield f"  {other.name}, in {format_bytes(other.bytes)}: {cost}"
