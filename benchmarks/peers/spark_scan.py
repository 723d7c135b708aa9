"""Spark reads the features and drops them: the least that the feeder through Spark can cost."""

from benchmarks.peers.assignment import CORES, Assignment
from lofar_spark.ranking.session import Needs, spark_session


def main(assignment: Assignment) -> None:
    with spark_session(f"local[{CORES}]", Needs()) as spark:
        features = spark.read.parquet(*assignment.files).select(*assignment.ks)

        def scan() -> dict[str, float]:
            features.write.format("noop").mode("overwrite").save()
            return {}

        assignment.answer_with(scan)


if __name__ == "__main__":
    main(Assignment.from_arguments())
