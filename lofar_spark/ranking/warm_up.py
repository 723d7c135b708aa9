"""Does ahead of time what the first run after an install would, as when building an image.

    python -m lofar_spark.ranking.warm_up

It ranks a few generated rows, which compiles the estimator and has Java store Spark's classes.
"""

import os
from tempfile import TemporaryDirectory

from lofar_spark.config.rank import DemoConfig
from lofar_spark.errors import LofarError, plain_exit
from lofar_spark.progress import show_progress
from lofar_spark.ranking.demo import demo_logs
from lofar_spark.ranking.job import rank
from lofar_spark.spark.class_archive import recording_classes
from lofar_spark.spark.local import class_archive


def warm_up() -> None:
    archive = class_archive()
    if not os.access(archive.parent, os.W_OK):
        raise LofarError(
            f"{archive.parent} cannot be written to.\nSet LOFAR_CLASS_ARCHIVE to a file elsewhere."
        )
    archive.unlink(missing_ok=True)
    with TemporaryDirectory() as folder, recording_classes():
        _, config = demo_logs(DemoConfig(out=f"{folder}/run", rows=20_000, features=8))
        rank(config.model_copy(update={"sample": 10_000, "master": "local[2]"}))


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        warm_up()
