"""A column's sampled rows, as every task gets them. They are decoded to IDs only once."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.arrays import Arrays, narrowed

if TYPE_CHECKING:
    from lofar_spark.estimator.background import Background
    from lofar_spark.estimator.lists import IdLists

Unit = tuple[str, ...]
"""The columns that one call of a task needs."""


@dataclass(frozen=True)
class Column:
    """`arrays` are those of its file in the store:

    - `ids`, and the `codes` that index them, with `lengths` unless each row has one;
    - `weights` and `peaks` if the lists are weighted, and `is_null` if it holds single integers;
    - or else `numbers`;
    - and for text, its first `texts`, by which a missing separator shows.

    `background` has its counts in the rows outside the sample, and `vocabulary` about how many
    distinct IDs all the rows that were read hold.
    """

    arrays: Arrays
    background: "Background | None" = None
    vocabulary: int | None = None

    @classmethod
    def of_lists(cls, lists: "IdLists", **more: np.ndarray) -> "Column":
        coded, lengths = lists.coded, np.diff(lists.offsets)
        arrays = {
            "ids": coded.ids,
            "codes": narrowed(coded.codes),
            "hashed": np.array([lists.hashed]),
        }
        arrays |= {} if (lengths == 1).all() else {"lengths": narrowed(lengths)}
        weights = {"weights": lists.weights, "peaks": lists.peaks}
        column = cls(arrays | {n: own for n, own in weights.items() if own is not None} | more)
        vars(column)["lists"] = lists
        return column

    @cached_property
    def lists(self) -> "IdLists":
        # Imported here, since the driver has no use for the compiler.
        from lofar_spark.columns.id_lists import id_lists
        from lofar_spark.estimator.lists import CodedLists, IdLists

        if "numbers" in (arrays := self.arrays):
            return id_lists(self.values)
        codes, weights = arrays["codes"].astype(np.int32), arrays.get("weights")
        coded = CodedLists(self._offsets, codes, arrays["ids"], weights)
        hashed, peaks = bool(arrays["hashed"][0]), arrays.get("peaks")
        lists = IdLists(coded.offsets, coded.ids[codes], hashed, weights, peaks)
        vars(lists)["coded"] = coded
        return lists

    def lists_in(self, rows: Ints) -> "IdLists":
        """The raw IDs of some rows, with no weights."""
        from lofar_spark.columns.id_lists import id_lists
        from lofar_spark.estimator.lists import IdLists

        if "numbers" in self.arrays:
            return id_lists(self.values.take(rows))
        own = pa.ListArray.from_arrays(self._offsets, self.arrays["codes"]).take(rows)
        return IdLists(own.offsets.to_numpy(), self.arrays["ids"][own.values.to_numpy()])

    @property
    def numbers(self) -> Floats:
        """Its values as a dense input, with NaN where one is missing."""
        if "numbers" in self.arrays:
            return self.arrays["numbers"].astype(np.float64)
        return np.where(self.arrays["is_null"], np.nan, self.arrays["ids"][self.arrays["codes"]])

    @cached_property
    def values(self) -> pa.ChunkedArray:
        """As they were stored: all of a column of numbers, the first of a text, and else none."""
        if "texts" in (arrays := self.arrays):
            return pa.chunked_array([pa.array(arrays["texts"], pa.string())])
        if "numbers" in arrays:
            return pa.chunked_array([pa.array(arrays["numbers"], from_pandas=True)])
        if "is_null" in arrays:
            return pa.chunked_array([pa.array(self.lists.ids, mask=arrays["is_null"])])
        return pa.chunked_array([], pa.null())

    @property
    def _offsets(self) -> Ints:
        if (lengths := self.arrays.get("lengths")) is None:
            return np.arange(len(self.arrays["codes"]) + 1, dtype=np.int32)
        offsets = np.zeros(len(lengths) + 1, np.int32)
        lengths.cumsum(dtype=np.int32, out=offsets[1:])
        return offsets


Read = Callable[[str], Column]
"""Gives a column's sampled rows, in the sample's order. It raises the error of one that failed."""
