"""The process from which a local Spark forks its Python workers. They start with all loaded."""

import gc
import sys
from importlib import import_module
from importlib.machinery import PathFinder


def _prefer_installed_pyspark() -> None:
    """Spark puts a zip of PySpark first, and Python would compile that anew in every process."""
    others = [entry for entry in sys.path if not entry.endswith(("pyspark.zip", ".jar"))]
    if PathFinder.find_spec("pyspark", others):
        sys.path[:] = others
    for entry in [entry for entry in sys.path_importer_cache if entry not in sys.path]:
        del sys.path_importer_cache[entry]


def _load_the_work() -> None:
    import pyspark.worker  # noqa: F401

    # By name, since this package lies below the one whose tasks it runs.
    import_module("lofar_spark.ranking.score_task").load_kernels()


if __name__ == "__main__":
    # All that is loaded here stays. Spark collects garbage after each task, which would walk it
    # and so copy its pages into every worker.
    gc.disable()
    _prefer_installed_pyspark()
    _load_the_work()
    gc.freeze()
    gc.enable()

    from pyspark.daemon import manager

    manager()
