"""Learning from every row in Polars: the sample by position, and a group_by for each feature."""

from concurrent.futures import ThreadPoolExecutor

import polars as pl

from benchmarks.peers.assignment import CORES, PLACEHOLDER, Assignment
from benchmarks.peers.from_counts import score_from_counts


def main(assignment: Assignment) -> None:
    split, logs = pl.read_parquet(assignment.split), pl.scan_parquet(assignment.files)

    def sampled_rows(rows: pl.DataFrame) -> pl.DataFrame:
        file = assignment.files[rows["file"][0]]
        return pl.read_parquet(file, columns=list(assignment.ks))[rows["position"]]

    def score_all() -> dict[str, float]:
        with ThreadPoolExecutor(CORES) as pool:
            sample = pl.concat(pool.map(sampled_rows, split.partition_by("file")))
        sample = sample.fill_null(PLACEHOLDER)
        return {name: score(sample[name], k) for name, k in assignment.ks.items()}

    def score(sampled: pl.Series, k: int) -> float:
        counts = (
            logs.group_by(id=sampled.name)
            .agg(n=pl.len().cast(pl.Int64), p=pl.col("click").sum())
            .collect(engine="streaming")
            .with_columns(pl.col("id").fill_null(PLACEHOLDER))
        )
        known = counts.filter(pl.col("id").is_in(sampled.unique().implode())).sort("id")
        columns = [*(column.to_numpy() for column in known), counts["n"].sum(), counts["p"].sum()]
        rows = (column.to_numpy() for column in (sampled, split["role"], split["y"]))
        return score_from_counts(columns, *rows, k)

    assignment.answer_with(score_all)


if __name__ == "__main__":
    main(Assignment.from_arguments())
