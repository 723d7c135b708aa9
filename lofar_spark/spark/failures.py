"""Turns what Spark throws, with its pages of stack, into one message that names the cause."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from py4j.protocol import Py4JError
from pyspark.errors import PySparkException

from lofar_spark.errors import InputError, LofarError
from lofar_spark.spark.session import delta_package, iceberg_package

_RAISED_BY_US = re.compile(r"^lofar_spark\.[\w.]+\.(\w+Error): (.*(?:\n[A-Z].*)*)", re.MULTILINE)
_OS_ERROR = re.compile(r"^\w*Error: (\[Errno \d+\].*)", re.MULTILINE)
_MISSING_PACKAGE = re.compile(r"No module named '(\w+)|\[PACKAGE_NOT_INSTALLED\] (\w+)")
_BAD_VALUE = re.compile(
    r"(?:Arithmetic|ArrayIndexOutOfBounds|DateTime|IllegalArgument|NumberFormat|SparkRuntime)"
    r"Exception: \[([A-Z_.]+)\]"
)
_UNREADABLE_FILE = re.compile(r"while reading file (\S+?)\.?\s|File (\S+) does not exist")
_MISSING_CONNECTOR = re.compile(
    r'No FileSystem for scheme:? "?(\w+)|GoogleHadoopFileSystem not found'
)
_CONNECT_DETAILS = re.compile(r'^\s+details = "(.*)"', re.MULTILINE)
_NO_ICEBERG_JAR = "Its runtime jar exists for Spark 3.5, 4.0 and 4.1: install one of those."
_RESUME = "What had finished is stored, so the same command goes on from there."


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (PySparkException, Py4JError, ConnectionError) as error:
        raise _explanation(_text_of(error)) from error


def _text_of(error: Exception) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except (Py4JError, ConnectionError):
        return "Spark's JVM has stopped."


def _explanation(text: str) -> LofarError:
    if ours := _RAISED_BY_US.search(text):
        return (LofarError if ours[1] == "LofarError" else InputError)(ours[2])
    if missing := _MISSING_PACKAGE.search(text):
        return LofarError(
            f"an executor's Python lacks the package {missing[1] or missing[2]!r}.\n"
            "Install lofar-spark on the executors, or send them the archive that `make dist` "
            "builds: see docs/guides/cluster.md."
        )
    if re.search(r"DeltaCatalog|data source: delta|io\.delta\.sql", text) and "Found" in text:
        return LofarError(f"Spark lacks Delta. Give spark-submit --packages {delta_package()}")
    if "S3AFileSystem not found" in text:
        return LofarError(
            "Spark lacks hadoop-aws, which reads S3: see docs/reference/platforms.md."
        )
    if scheme := _MISSING_CONNECTOR.search(text):
        return LofarError(
            f"Spark has no Hadoop connector for {scheme[1] or 'gs'}: paths.\n"
            "Run the job by spark-submit, on a Spark that has one: see docs/reference/platforms.md."
        )
    if "data source: iceberg" in text:
        package = iceberg_package()
        way = f"Give spark-submit --packages {package}" if package else _NO_ICEBERG_JAR
        return LofarError(f"Spark lacks Iceberg. {way}")
    if "DirectByteBuffer.<init>(long, int) not available" in text:
        return LofarError(
            "Spark 3.5's Arrow fails on Java 21 or later. Point JAVA_HOME at Java 17."
        )
    if bad := _BAD_VALUE.search(text):
        # Spark's own message quotes the value.
        return InputError(
            f"a label or --where fails on some rows, with Spark's error {bad[1]}.\n"
            "Guard it with try_cast, try_divide or if."
        )
    if file := _UNREADABLE_FILE.search(text):
        return InputError(
            f"Spark cannot read {file[1] or file[2]}: it is damaged, changed or gone."
        )
    if failed := _OS_ERROR.search(text):
        return LofarError(f"an executor failed: {failed[1]}\n{_RESUME}")
    if refused := _CONNECT_DETAILS.search(text):
        return LofarError(f"the Spark Connect server answered: {refused[1][:500]}\n{_RESUME}")
    lines = [line.strip(" :") for line in text.splitlines() if not line.startswith(("\t", " "))]
    cause = next((line for line in lines[::-1] if re.search("Error|Exception", line)), text)
    return LofarError(
        f"Spark failed: {cause[:500]}\n{_RESUME} LOFAR_SPARK_LOG=1 shows a local Spark's log."
    )
