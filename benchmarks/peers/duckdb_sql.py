"""The estimator as one DuckDB query for each feature."""

from functools import cache
from threading import get_ident

import duckdb

from benchmarks.peers.assignment import FIT, PLACEHOLDER, SCORE, Assignment

_SCORE = f"""
WITH lists AS MATERIALIZED (
    SELECT split.rowid AS row, role, y, "{{feature}}" AS ids
    FROM logs POSITIONAL JOIN split WHERE role <= {SCORE}
), counts AS MATERIALIZED (
    SELECT id, count(*) AS n, sum(y) AS p
    FROM (SELECT unnest(ids) AS id, y FROM lists WHERE role = {FIT})
    GROUP BY id
    UNION ALL
    SELECT {PLACEHOLDER}, count(*), sum(y) FROM lists WHERE role = {FIT} AND len(ids) = 0
    HAVING count(*) > 0
), levels AS MATERIALIZED (
    SELECT n, count(*) AS ids, sum(n)::DOUBLE AS all_n, sum(p)::DOUBLE AS all_p,
        sum(count(*)) OVER (ORDER BY n)::BIGINT AS ids_so_far
    FROM counts GROUP BY n
), totals AS (
    SELECT least($k, sum(ids))::BIGINT AS k, sum(all_p) / sum(all_n) AS prior FROM levels
), windows AS (
    SELECT first.n AS low, last.n AS high
    FROM (SELECT n, ids_so_far - ids + k AS needed FROM levels, totals) first
    ASOF JOIN levels last ON first.needed <= last.ids_so_far
), radii AS (
    SELECT n, min(greatest(n - low, high - n)) AS radius
    FROM (SELECT n FROM levels WHERE n < $k UNION ALL SELECT 0), windows GROUP BY n
), pooled AS (
    SELECT radii.n, sum(all_p) / sum(all_n) AS r
    FROM radii JOIN levels ON abs(levels.n - radii.n) <= radius GROUP BY radii.n
), rates AS MATERIALIZED (
    SELECT id, greatest(n, $k) AS m, least(
        greatest((p::DOUBLE + coalesce(($k - n) * r, 0)) / m, least(prior, 0.5 / m)),
        1 - least(1 - prior, 0.5 / m)
    ) AS s
    FROM (FROM counts UNION ALL SELECT NULL, 0, 0) LEFT JOIN pooled USING (n), totals
), predictions AS (
    SELECT any_value(y) AS y, avg(coalesce(s, (SELECT s FROM rates WHERE id IS NULL))) AS q
    FROM (
        SELECT row, y, unnest(ids) AS id FROM lists WHERE role = {SCORE}
        UNION ALL
        SELECT row, y, {PLACEHOLDER} FROM lists WHERE role = {SCORE} AND len(ids) = 0
    ) LEFT JOIN rates USING (id)
    GROUP BY row
)
SELECT (any_value(reference) + avg(ln(if(y = 1, q, 1 - q)))) / any_value(entropy)
FROM predictions, base
"""
_BASE = f"""
CREATE TABLE base AS
SELECT -(s * ln(f) + (1 - s) * ln(1 - f)) AS reference,
    -(s * ln(s) + (1 - s) * ln(1 - s)) AS entropy
FROM (SELECT avg(y) FILTER (role = {FIT}) AS f, avg(y) FILTER (role = {SCORE}) AS s FROM split)
"""


def main(assignment: Assignment) -> None:
    @cache
    def connection(thread: int) -> duckdb.DuckDBPyConnection:
        database = duckdb.connect(config={"threads": 1})
        database.execute("SET parquet_metadata_cache = true")
        database.execute(
            "CREATE TABLE split AS SELECT role, y FROM read_parquet(?)", [assignment.split]
        )
        database.read_parquet(assignment.files).create_view("logs")
        return database.execute(_BASE)

    def score(feature: str, k: int) -> float:
        query = _SCORE.format(feature=feature)
        return connection(get_ident()).execute(query, {"k": k}).fetchall()[0][0]

    assignment.answer_by_feature(score)


if __name__ == "__main__":
    main(Assignment.from_arguments())
