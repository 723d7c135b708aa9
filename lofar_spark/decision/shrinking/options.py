"""The sizes that a table can take, and the share of its gain that each is taken to keep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lofar_spark.config.tables import Table
from lofar_spark.estimator.joint.results import ROW_SHARES, RowCurve
from lofar_spark.metrics import Floats, Ints
from lofar_spark.runs.plans import HASHED_ROWS, Size, added_bytes

_ROW_OPTIONS = np.array([1, 3 / 4, 1 / 2, 3 / 8, 1 / 4, 3 / 16, 1 / 8, 1 / 16, 1 / 32, 1 / 64])
_MIN_ROWS = 4 * HASHED_ROWS
_WIDTH_OPTIONS = np.array([1, 1 / 2, 1 / 4, 1 / 8])
_DIM_MULTIPLE = 4  # FBGEMM's kernels take no other widths.
_HALF_PRECISION = 2.0

# Assumptions, since no additive model can measure a width. docs/shrinking.md has their check.
_MIN_ASSUMED_WIDTH = 1 / 4
_ASSUMED_WIDTHS, _ASSUMED_GAINS = (1 / 4, 1 / 2, 1), (0.95, 0.98, 1)
_KEPT_AT_HALF_PRECISION = 0.999
_KEPT_AT_MEASURED_WIDTH = 0.998

_CURVE_POINTS = np.array([0, *reversed(ROW_SHARES), 1])


def kept_by_rows(curve: RowCurve, hot_shares: Floats | float) -> Floats:
    """Interpolates the curve. Past its first point, it rises no more steeply than before that.

    Any cut loses the IDs that training never saw, so the curve may jump at a share of 1.
    """
    half, quarter, *_ = curve = curve or ROW_SHARES
    gains = 0, *reversed(curve), min(half + 2 * (half - quarter), 1)
    return np.where(np.less(hot_shares, 1), np.interp(hot_shares, _CURVE_POINTS, gains), 1.0)


def kept_by_width(shares: Floats | float, needed: Floats | float) -> Floats:
    """`needed` is the share of the width that was measured to matter, and else NaN."""
    measured = np.minimum(shares / np.maximum(needed, 1e-9), 1) * _KEPT_AT_MEASURED_WIDTH ** (
        1 - shares
    )
    return np.where(np.isnan(needed), np.interp(shares, _ASSUMED_WIDTHS, _ASSUMED_GAINS), measured)


def kept_by_precision(is_halved: np.ndarray | bool) -> Floats:
    return np.where(is_halved, _KEPT_AT_HALF_PRECISION, 1.0)


@dataclass(frozen=True)
class Options:
    """The sizes of T tables. Each has the same number of options, of which some may be equal.

    An option is a choice of `rows` [T, R], of `dims` [T, W] and of `value_bytes` [T, P]. The first
    of each is the table's own.
    """

    rows: Ints
    dims: Ints
    value_bytes: Floats
    needed_widths: Floats

    @classmethod
    def of(
        cls, tables: Sequence[Table], can_cut_rows: Sequence[bool], widths: Mapping[str, float]
    ) -> "Options":
        """`widths` has the measured share of its width that a table needs, by its name."""

        def column(values: Sequence[object]) -> np.ndarray:
            return np.array(values).reshape(-1, 1)

        def is_free(measure: str) -> np.ndarray:
            return column([measure not in table.fixed for table in tables])

        rows, dim = column([t.rows for t in tables]), column([t.dim for t in tables])
        value = column([float(table.bytes_per_value) for table in tables])
        needed = column([widths.get(table.name, np.nan) for table in tables])

        fewer = (rows * _ROW_OPTIONS).astype(np.int64)
        may_cut = is_free("rows") & column(can_cut_rows) & (fewer >= _MIN_ROWS)
        shares = np.maximum(_WIDTH_OPTIONS, np.isnan(needed) * _MIN_ASSUMED_WIDTH)
        narrower = (np.ceil(dim * shares / _DIM_MULTIPLE) * _DIM_MULTIPLE).astype(np.int64)
        halved = np.where(is_free("bytes_per_value"), np.minimum(value, _HALF_PRECISION), value)
        return cls(
            rows=np.where(may_cut, fewer, rows),
            dims=np.where(is_free("dim"), np.minimum(narrower, dim), dim),
            value_bytes=np.hstack([value, halved]),
            needed_widths=needed,
        )

    def unchanged(self) -> "Options":
        """Only each table's own size."""
        return Options(
            self.rows[:, :1], self.dims[:, :1], self.value_bytes[:, :1], self.needed_widths
        )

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
        sizes = np.rint(rows * dims * self.value_bytes[:, None, None, :]).astype(np.int64) + more
        return np.asarray(sizes.reshape(len(rows), -1))

    def values(self, of_vectors: Floats, of_matches: Floats) -> Floats:
        """[T, R × W × P], from each table's two kinds of gain at each number of rows."""
        by_width = kept_by_width(self.dims / self.dims[:, :1], self.needed_widths)
        by_precision = kept_by_precision(self.value_bytes < self.value_bytes[:, :1])
        repeated = np.repeat(of_matches, by_width.shape[1] * by_precision.shape[1], axis=1)
        return np.asarray(_outer(of_vectors, by_width, by_precision) + repeated)

    def sizes(self, tables: Ints, options: Ints) -> list[Size]:
        measures = self.rows, self.dims, self.value_bytes
        places = np.unravel_index(options, [measure.shape[1] for measure in measures])
        chosen = (m[tables, own].tolist() for m, own in zip(measures, places, strict=True))
        totals = self.bytes[tables, options].tolist()
        return [
            Size(rows=rows, dim=dim, bytes_per_value=size, bytes=total)
            for rows, dim, size, total in zip(*chosen, totals, strict=True)
        ]


def _outer(rows: np.ndarray, widths: np.ndarray, precisions: np.ndarray) -> Floats:
    products = rows[:, :, None, None] * widths[:, None, :, None] * precisions[:, None, None, :]
    return np.asarray(products.reshape(len(rows), -1))
