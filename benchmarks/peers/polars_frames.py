"""The estimator in Polars, a feature at a time."""

import math

import polars as pl

from benchmarks.peers.assignment import FIT, PLACEHOLDER, SCORE, Assignment

N, P, Y = pl.col("n"), pl.col("p"), pl.col("y")


def exploded(rows: pl.DataFrame, lists: pl.Series) -> pl.LazyFrame:
    occurrences = rows.with_columns(id=lists).lazy().explode("id", empty_as_null=True)
    return occurrences.with_columns(pl.col("id").fill_null(PLACEHOLDER))


def pooled_rates(counts: pl.DataFrame, k: int) -> pl.DataFrame:
    """For each frequency, the rate of the K nearest IDs, which lie side by side once sorted."""
    levels = counts.group_by("n").agg(all_n=N.sum(), all_p=P.sum()).sort("n")
    frequencies, k = counts["n"].sort(), min(k, len(counts))
    n = pl.concat([pl.Series("n", [0]), levels["n"]])
    first = (frequencies.head(len(counts) - k) + frequencies.slice(k)).search_sorted(2 * n)
    reach = {"down": n - frequencies.gather(first), "up": frequencies.gather(first + k - 1) - n}
    radius = pl.DataFrame(reach).max_horizontal()
    low = levels["n"].search_sorted(n - radius, "left")
    high = levels["n"].search_sorted(n + radius, "right")
    totals = pl.concat([levels.clear(1).fill_null(0), levels]).select(pl.all().cum_sum())
    within = totals[high] - totals[low]
    return pl.DataFrame({"n": n, "r": within["all_p"] / within["all_n"]})


def rates(counts: pl.DataFrame, k: int) -> pl.DataFrame:
    """The ID null stands for all that are unseen."""
    prior, places = counts["p"].sum() / counts["n"].sum(), N.clip(lower_bound=k)
    rate, half = (P + (places - N) * pl.col("r")) / places, 0.5 / places
    clipped = rate.clip(half.clip(upper_bound=prior), 1 - half.clip(upper_bound=1 - prior))
    with_unseen = pl.concat([counts, counts.clear(1).with_columns(N.fill_null(0), P.fill_null(0))])
    return with_unseen.join(pooled_rates(counts, k), "n").select("id", s=clipped)


def main(assignment: Assignment) -> None:
    split = pl.read_parquet(assignment.split, columns=["role", "y"])
    is_fit, is_held_out = split["role"] == FIT, split["role"] == SCORE
    fit, held_out = split.select(Y).filter(is_fit), split.select(Y).filter(is_held_out)
    held_out = held_out.with_row_index("row")
    before, now = fit["y"].mean(), held_out["y"].mean()
    reference, entropy = (-now * math.log(q) - (1 - now) * math.log1p(-q) for q in (before, now))
    logs = pl.scan_parquet(assignment.files)

    def score(feature: str, k: int) -> float:
        lists = logs.select(feature).collect().to_series()
        counts = exploded(fit, lists.filter(is_fit)).group_by("id").agg(n=pl.len(), p=Y.sum())
        known = rates(counts.collect(engine="streaming").cast(pl.Int64), k)
        unseen = known.filter(pl.col("id").is_null())["s"].item()
        loss = (
            exploded(held_out, lists.filter(is_held_out))
            .join(known.lazy(), "id", "left", maintain_order="left")
            .set_sorted("row")
            .group_by("row")
            .agg(Y.first(), q=pl.col("s").fill_null(unseen).mean())
            .select(-(1 - Y - pl.col("q")).abs().log().mean())
        )
        return (reference - loss.collect().item()) / entropy

    assignment.answer_by_feature(score)


if __name__ == "__main__":
    main(Assignment.from_arguments())
