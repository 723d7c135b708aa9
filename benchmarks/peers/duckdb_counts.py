"""Learning from every row in DuckDB: one scan for the sample, and a GROUP BY for each feature."""

import duckdb
import numpy as np

from benchmarks.peers.assignment import CORES, PLACEHOLDER, Assignment
from benchmarks.peers.from_counts import score_from_counts


def main(assignment: Assignment) -> None:
    database = duckdb.connect(config={"threads": CORES, "preserve_insertion_order": False})
    database.execute("SET parquet_metadata_cache = true")
    database.read_parquet(assignment.files).create_view("logs")

    def score_all() -> dict[str, float]:
        ids = ", ".join(f'coalesce("{name}", {PLACEHOLDER}) AS "{name}"' for name in assignment.ks)
        database.execute(
            f"""CREATE TABLE sample AS SELECT role, y, {ids}
            FROM read_parquet(?) logs JOIN read_parquet(?) split
            ON logs.file_index = split.file AND logs.file_row_number = split.position""",
            [assignment.files, assignment.split],
        )
        sample = database.table("sample").fetchnumpy()
        (totals,) = database.sql("SELECT count(*), sum(click) FROM logs").fetchall()
        return {name: score(name, k, sample, totals) for name, k in assignment.ks.items()}

    def score(name: str, k: int, sample: dict[str, np.ndarray], totals: tuple[int, int]) -> float:
        counts = database.sql(
            f"""SELECT coalesce(id, {PLACEHOLDER}) AS id, n, p::BIGINT AS p
            FROM (SELECT "{name}" AS id, count(*) AS n, sum(click) AS p FROM logs GROUP BY 1)
            WHERE coalesce(id, {PLACEHOLDER}) IN (SELECT "{name}" FROM sample) ORDER BY 1"""
        ).fetchnumpy()
        rows = sample[name], sample["role"], sample["y"]
        return score_from_counts([*counts.values(), *totals], *rows, k)

    assignment.answer_with(score_all)


if __name__ == "__main__":
    main(Assignment.from_arguments())
