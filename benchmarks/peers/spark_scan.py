"""Spark reads the features and drops them: all at once or, given a width, so many at a time."""

import sys

from benchmarks.peers.assignment import CORES, Assignment
from lofar_spark.spark.session import Needs, spark_session


def main(assignment: Assignment, width: int | None = None) -> None:
    names = list(assignment.ks)
    width = width or len(names)
    with spark_session(f"local[{CORES}]", Needs()) as spark:
        logs = spark.read.parquet(*assignment.files)

        def scan() -> dict[str, float]:
            for first in range(0, len(names), width):
                logs.select(names[first : first + width]).write.save(format="noop", mode="append")
            return {}

        assignment.answer_with(scan)


if __name__ == "__main__":
    main(Assignment.from_arguments(), *map(int, sys.argv[3:]))
