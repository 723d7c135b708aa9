"""Starts the Python workers of a local Spark from the installed PySpark.

Spark puts its zipped copy of PySpark, and a jar, ahead of it. Python cannot cache the bytecode of a
zip, so each worker would compile PySpark anew, and each task would read both archives' indexes.
"""

import sys

if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if not entry.endswith(("pyspark.zip", ".jar"))]
    for entry in [entry for entry in sys.path_importer_cache if entry not in sys.path]:
        del sys.path_importer_cache[entry]

    from pyspark.daemon import manager

    manager()
