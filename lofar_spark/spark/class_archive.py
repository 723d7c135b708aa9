"""Has Java store Spark's classes, which later runs map into memory in place of unpacking jars."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from lofar_spark.errors import LofarError
from lofar_spark.progress import log
from lofar_spark.spark.local import class_archive
from lofar_spark.spark.session import end_local_jvm, will_launch_locally

_OPTIONS = "SPARK_SUBMIT_OPTS"


class NoArchiveError(LofarError):
    """Java stored no classes."""


@contextmanager
def recording_classes() -> Iterator[None]:
    """Around a process's only use of Spark. Java writes the archive as it exits."""
    archive, others = class_archive(), os.environ.get(_OPTIONS, "")
    # Java would crash on half an archive, so it gets its name only when it is whole.
    with TemporaryDirectory(dir=archive.parent) as folder:
        staged = Path(folder, "classes.jsa")
        os.environ[_OPTIONS] = f'{others} "-XX:ArchiveClassesAtExit={staged}"'
        try:
            yield
        finally:
            os.environ[_OPTIONS] = others
        log.info("Storing Java's classes in %s, so that Spark starts sooner from now on", archive)
        if end_local_jvm() or not staged.exists():
            raise NoArchiveError(
                "Java stored no classes. It cannot if a folder with files in it, such as Spark's "
                "conf, is on the class path.\nAll else works without them."
            )
        staged.replace(archive)


@contextmanager
def recording_classes_once(master: str | None) -> Iterator[None]:
    """The same, in the first local run after an install. An empty file says that it failed."""
    archive = class_archive()
    is_due = not archive.exists() and os.access(archive.parent, os.W_OK)
    if not (is_due and will_launch_locally(master) and _java_shares_classes()):
        yield
        return
    with suppress(NoArchiveError), recording_classes():
        yield
    archive.touch()


def _java_shares_classes() -> bool:
    """A Java without an archive of its own classes would refuse to start when asked to record."""
    java = Path(home, "bin", "java") if (home := os.environ.get("JAVA_HOME")) else "java"
    with suppress(OSError):
        return not subprocess.run([java, "-Xshare:on", "-version"], capture_output=True).returncode
    return False
