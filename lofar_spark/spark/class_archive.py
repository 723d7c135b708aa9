"""Has Java store Spark's classes, which later runs map into memory in place of unpacking jars.

Java does this by itself, with `-XX:+AutoCreateSharedArchive`, only from version 19 on.
"""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from lofar_spark.progress import log
from lofar_spark.spark.local import class_archive
from lofar_spark.spark.session import end_local_jvm, will_launch_locally

_OPTIONS = "SPARK_SUBMIT_OPTS"


@contextmanager
def recording_classes(master: str | None) -> Iterator[None]:
    """Goes around a process's only use of Spark, and records if there is no archive yet.

    Java writes the archive as it exits. An empty file says that it failed to.
    """
    archive, others = class_archive(), os.environ.get(_OPTIONS, "")
    is_due = not archive.exists() and os.access(archive.parent, os.W_OK)
    if not (is_due and will_launch_locally(master) and _java_shares_classes()):
        yield
        return
    # Java would crash on half an archive, so it gets its name only when it is whole.
    with TemporaryDirectory(dir=archive.parent) as folder:
        staged = Path(folder, "classes.jsa")
        os.environ[_OPTIONS] = f'{others} "-XX:ArchiveClassesAtExit={staged}"'
        try:
            yield
        finally:
            os.environ[_OPTIONS] = others
        log.info("Storing Java's classes in %s, so that Spark starts sooner from now on", archive)
        if end_local_jvm() == 0 and staged.exists():
            staged.replace(archive)
    archive.touch()


def _java_shares_classes() -> bool:
    """A Java without an archive of its own classes would refuse to start when asked to record."""
    java = Path(home, "bin", "java") if (home := os.environ.get("JAVA_HOME")) else "java"
    with suppress(OSError):
        return not subprocess.run([java, "-Xshare:on", "-version"], capture_output=True).returncode
    return False
