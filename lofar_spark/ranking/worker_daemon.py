"""The process from which a local Spark forks its Python workers. They start with all loaded."""

import gc
import sys


def _prefer_installed_pyspark() -> None:
    """Spark puts a zip of PySpark first, and Python would compile that anew in every process."""
    sys.path[:] = [entry for entry in sys.path if not entry.endswith(("pyspark.zip", ".jar"))]
    for entry in [entry for entry in sys.path_importer_cache if entry not in sys.path]:
        del sys.path_importer_cache[entry]


def _load_estimator() -> None:
    import numpy as np
    import pyarrow as pa
    import pyspark.worker  # noqa: F401

    from lofar_spark.config.rank import RankSettings
    from lofar_spark.ranking.score_task import ScoreTask
    from lofar_spark.runs.sample import Sample, SampleFacts, SampleRef

    labels, roles = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], np.int8)
    facts = SampleFacts(input_rows=4, unlabelled={}, cutoffs={})
    sample = SampleRef(Sample(facts, {"label": labels}, roles, fingerprints=np.arange(4)))
    task = ScoreTask(sample, RankSettings(label=("label",)), None, "")
    task(("feature",), lambda _: pa.chunked_array([[1, 2, 1, 2]]))


if __name__ == "__main__":
    # All that is loaded here stays. Spark collects garbage after each task, which would walk it
    # and so copy its pages into every worker.
    gc.disable()
    _prefer_installed_pyspark()
    _load_estimator()
    gc.freeze()
    gc.enable()

    from pyspark.daemon import manager

    manager()
