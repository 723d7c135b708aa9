"""The columns of `retrains.parquet`: one row for each label, method, budget and seed."""

import pyarrow as pa

from lofar_spark.runs.record import FORMAT_VERSION

DENSE_ONLY = "dense_only"
ALL_FEATURES = "all_features"
RANDOM = "random"
SELECTION = "selection"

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
    },
    metadata={"format_version": str(FORMAT_VERSION)},
)
