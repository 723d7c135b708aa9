"""The sizes that a table can take, and the share of its gain that each is taken to keep."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lofar_spark.config.tables import Table
from lofar_spark.estimator.joint.results import ROW_SHARES, RowCurve
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.plans import (
    HASHED_ROWS,
    ROUNDING_STEPS,
    Size,
    added_bytes,
    can_be_packed,
    row_bytes,
)
from lofar_spark.runs.widths import WidthCurve

_ROW_OPTIONS = np.array([1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 3 / 16, 1 / 8, 1 / 16, 1 / 32, 1 / 64])
_MIN_ROWS = 4 * HASHED_ROWS
_WIDTH_OPTIONS = np.array([1, 1 / 2, 1 / 4, 1 / 8, 1 / 16])
_DIM_MULTIPLE = 4  # FBGEMM's kernels take no other widths.

_CURVE_POINTS = np.array([0, *reversed(ROW_SHARES), 1])


def kept_by_rows(curve: RowCurve, hot_shares: Floats | float) -> Floats:
    """Interpolates the curve. Past its first point, it rises no more steeply than before that.

    Any cut loses the IDs that training never saw, so the curve may jump at a share of 1.
    """
    half, quarter, *_ = curve = curve or ROW_SHARES
    gains = 0, *reversed(curve), min(half + 2 * (half - quarter), 1)
    return np.where(np.less(hot_shares, 1), np.interp(hot_shares, _CURVE_POINTS, gains), 1.0)


@dataclass(frozen=True)
class Options:
    """The sizes of T tables. Each has the same number of options, of which some may be equal.

    An option is a choice of `rows` [T, R], of `dims` [T, W] and of `value_bytes` [T, P]. The first
    of each is the table's own.
    """

    rows: Ints
    dims: Ints
    value_bytes: Floats
    curves: Sequence[WidthCurve]
    serving: bool = False

    @classmethod
    def of(
        cls,
        tables: Sequence[Table],
        can_cut_rows: Sequence[bool],
        curves: Sequence[WidthCurve],
        serving: bool,
    ) -> "Options":
        """A table is no narrower than its curve reaches, and takes integers only if measured."""

        def column(values: Sequence[object]) -> np.ndarray:
            return np.array(values).reshape(-1, 1)

        def is_free(measure: str) -> np.ndarray:
            return column([measure not in table.fixed for table in tables])

        rows, dim = column([t.rows for t in tables]), column([t.dim for t in tables])
        value = column([float(table.bytes_per_value) for table in tables])

        fewer = (rows * _ROW_OPTIONS).astype(np.int64)
        may_cut = is_free("rows") & column(can_cut_rows) & (fewer >= _MIN_ROWS)
        shares = np.maximum(_WIDTH_OPTIONS, column([curve.shares[0] for curve in curves]))
        narrower = (np.ceil(dim * shares / _DIM_MULTIPLE) * _DIM_MULTIPLE).astype(np.int64)
        sizes = np.array([size for size in ROUNDING_STEPS if size >= 2 or serving])
        sizes = np.maximum(sizes, column([0 if curve.of_rounding else 2 for curve in curves]))
        coarser = np.where(is_free("bytes_per_value"), np.minimum(value, sizes[:, 1:]), value)
        return cls(
            rows=np.where(may_cut, fewer, rows),
            dims=np.where(is_free("dim"), np.minimum(narrower, dim), dim),
            value_bytes=np.hstack([value, coarser]),
            curves=curves,
            serving=serving,
        )

    def unchanged(self) -> "Options":
        """Only each table's own size."""
        return Options(self.rows[:, :1], self.dims[:, :1], self.value_bytes[:, :1], self.curves)

    @property
    def hot_shares(self) -> Floats:
        """[T, R]."""
        before = self.rows[:, :1]
        return np.where(self.rows < before, (self.rows - HASHED_ROWS) / before, 1.0)

    @cached_property
    def bytes(self) -> Ints:
        """[T, R × W × P]."""
        rows, dims = self.rows[:, :, None, None], self.dims[:, None, :, None]
        more = added_bytes(rows[:, :1], dims[:, :, :1], rows < rows[:, :1], dims)
        value_bytes = self.value_bytes[:, None, None, :]
        sizes = np.rint(rows * row_bytes(dims, value_bytes, self.serving)).astype(np.int64) + more
        # What cannot be served is made larger than the whole table, so it is never taken.
        sizes = np.where(
            can_be_packed(dims, value_bytes) | (not self.serving), sizes, sizes[:, :1, :1, :1] + 1
        )
        return np.asarray(sizes.reshape(len(rows), -1))

    def values(self, of_vectors: Floats, of_matches: Floats) -> Floats:
        """[T, R × W × P], from each table's two kinds of gain at each number of rows."""
        values = of_vectors[:, :, None] * self._kept[:, None, :] + of_matches[:, :, None]
        return np.asarray(values.reshape(len(values), -1))

    @cached_property
    def _kept(self) -> Floats:
        """[T, W × P]."""
        own = zip(self.curves, self.dims / self.dims[:, :1], self.value_bytes, strict=True)
        return np.array(
            [curve.kept_at(shares, sizes, sizes[0]).ravel() for curve, shares, sizes in own]
        )

    def sizes(self, tables: Ints, options: Ints) -> list[Size]:
        measures = self.rows, self.dims, self.value_bytes
        places = np.unravel_index(options, [measure.shape[1] for measure in measures])
        chosen = (m[tables, own].tolist() for m, own in zip(measures, places, strict=True))
        totals = self.bytes[tables, options].tolist()
        return [
            Size(rows=rows, dim=dim, bytes_per_value=size, bytes=total)
            for rows, dim, size, total in zip(*chosen, totals, strict=True)
        ]
