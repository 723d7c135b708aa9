"""Run once after an install, so that a local Spark starts sooner from then on.

    python -m lofar_spark.ranking.warm_up

It ranks a few generated rows. That compiles the estimator, and Java stores the classes that it
loaded in an archive, which later runs map into memory in place of unpacking Spark's jars.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from lofar_spark.config.rank import DemoConfig
from lofar_spark.errors import LofarError, plain_exit
from lofar_spark.progress import log, show_progress
from lofar_spark.ranking.demo import demo_logs
from lofar_spark.ranking.job import rank
from lofar_spark.spark.local import class_archive
from lofar_spark.spark.session import recording_classes


def warm_up() -> None:
    archive = class_archive()
    if not os.access(archive.parent, os.W_OK):
        raise LofarError(
            f"{archive.parent} cannot be written to.\nSet LOFAR_CLASS_ARCHIVE to a file elsewhere."
        )
    archive.unlink(missing_ok=True)
    with TemporaryDirectory(dir=archive.parent) as folder:
        # Java would crash on half an archive, so it gets its name only when it is whole.
        staged = Path(folder, "classes.jsa")
        with recording_classes(staged):
            _, config = demo_logs(DemoConfig(out=f"{folder}/run", rows=20_000, features=8))
            rank(config.model_copy(update={"sample": 10_000, "master": "local[2]"}))
            log.info("Storing Java's classes")
        staged.replace(archive)
    log.info("Wrote %s", archive)


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        warm_up()
