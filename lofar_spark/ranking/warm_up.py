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
from lofar_spark.spark.local import class_archive, has_class_archive

_MASTER = "local[2]"


def warm_up() -> None:
    archive = class_archive()
    if not os.access(archive.parent, os.W_OK):
        raise LofarError(
            f"{archive.parent} cannot be written to.\nSet LOFAR_CLASS_ARCHIVE to a file elsewhere."
        )
    archive.unlink(missing_ok=True)
    with TemporaryDirectory() as folder, recording_classes(_MASTER):
        _, config = demo_logs(DemoConfig(out=f"{folder}/run", rows=20_000, features=8))
        rank(config.model_copy(update={"sample": 10_000, "master": _MASTER}))
    if not has_class_archive():
        raise LofarError(
            "Java stored no classes. It cannot if a folder with files in it, such as Spark's "
            "conf, is on the class path.\nAll else works without them."
        )


if __name__ == "__main__":
    show_progress()
    with plain_exit():
        warm_up()
