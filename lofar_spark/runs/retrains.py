"""The columns of `retrains.parquet`: one row for each label, method, set of features and seed."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from lofar_spark.runs.fingerprints import Fingerprint
from lofar_spark.runs.record import FORMAT_VERSION

DENSE_ONLY = "dense_only"
ALL_FEATURES = "all_features"
RANDOM = "random"
SELECTION = "selection"
UNRANKED_METHODS = (DENSE_ONLY, ALL_FEATURES, RANDOM, SELECTION)
"""The values of `method` whose features come from no ranking."""

_FINGERPRINT = b"fingerprint"

_OF_A_SEGMENT = ("share", "gain", "ne_vs_all", "ne_vs_all_se", "calibration")
_OF_A_RESIZE = ("hot_share", "width_share", "bytes_per_value")
_SEGMENT = {"name": pa.string(), **dict.fromkeys(_OF_A_SEGMENT, pa.float64())}
_RESIZE = {"features": pa.list_(pa.string()), **dict.fromkeys(_OF_A_RESIZE, pa.float64())}

# `ne_vs_all` is this model's NE minus that of all features under the same seed, and each `_se`
# is the paired standard error over rows of that difference. Figures are on test rows, unless
# their name says validation.
RETRAIN_COLUMNS = pa.schema(
    {
        "label": pa.string(),
        "method": pa.string(),
        "budget": pa.int32(),
        "seed": pa.int64(),
        "features": pa.list_(pa.string()),
        "ne": pa.float64(),
        "delta_ne": pa.float64(),
        "auc": pa.float64(),
        "log_loss": pa.float64(),
        "ne_vs_all": pa.float64(),
        "ne_vs_all_se": pa.float64(),
        "validation_ne": pa.float64(),
        "validation_ne_vs_all_se": pa.float64(),
        "embedding_bytes": pa.int64(),
        "seconds": pa.float64(),
        "gpu_seconds": pa.float64(),
        "calibration": pa.float64(),
        "segments": pa.list_(pa.struct(_SEGMENT)),
        "selection": pa.string(),
        "resizes": pa.list_(pa.struct(_RESIZE)),
    },
    metadata={"format_version": str(FORMAT_VERSION)},
)


def with_fingerprint(retrains: pa.Table, fingerprint: Fingerprint) -> pa.Table:
    """The table as it is stored. One fingerprint covers it, as every sweep rebuilds all rows."""
    metadata = RETRAIN_COLUMNS.metadata | {_FINGERPRINT: fingerprint.model_dump_json()}
    return retrains.replace_schema_metadata(metadata)


def stored_fingerprint(retrains: pa.Table) -> Fingerprint | None:
    stored = (retrains.schema.metadata or {}).get(_FINGERPRINT)
    return Fingerprint.model_validate_json(stored) if stored else None


def retrain_command(rows: Iterable[Mapping[str, Any]], run: str) -> str:
    """The command that makes these rows again."""
    rows = list(rows)
    pruned = (row for row in rows if row["method"] not in (DENSE_ONLY, ALL_FEATURES, SELECTION))
    flags = []
    if budgets := sorted({row["budget"] for row in pruned}):
        flags.append(f"--budgets {','.join(map(str, budgets))}")
    if any(row["method"] == SELECTION for row in rows):
        flags.append(f"--selection {run}/selection.json")
    flags = flags or ["--budgets 25%,50%"]
    if (seeds := len({row["seed"] for row in rows})) > 1:
        flags.append(f"--repeats {seeds}")
    return f"lofar-train retrain {run} {' '.join(flags)}"
