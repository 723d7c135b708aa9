"""Turns GroupLens's MovieLens-1M archive into the file that the studies of it read.

python -m benchmarks.ml1m ml-1m.zip ml1m.parquet
"""

import html
import re
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import typer

from lofar_spark.errors import InputError, plain_exit

SPLIT_SEED = 43  # That of the published comparison.
_COLUMNS = {
    "ratings": {"user_id": int, "movie_id": int, "rating": int, "timestamp": int},
    "users": {"user_id": int, "gender": str, "age": int, "occupation": int, "zip": str},
    "movies": {"movie_id": int, "title": str, "genres": str},
}


def convert(archive: Path, out: Path) -> None:
    try:
        with ZipFile(archive) as files:
            ratings, users, movies = (_read(files, name) for name in _COLUMNS)
    except (OSError, BadZipFile, KeyError, ValueError) as error:
        raise InputError(
            f"{archive} cannot be read as MovieLens-1M: {error}.\n"
            "Give ml-1m.zip from https://grouplens.org/datasets/movielens/1m/"
        ) from None
    movies["genre_list"] = movies["genres"].str.split("|")
    movies["title_tokens"] = movies["title"].map(_words)
    rows = ratings.merge(users, "left", "user_id").merge(movies, "left", "movie_id")
    rows["label"] = (rows.pop("rating") > 3).astype(np.int8)
    rows["split"] = _splits(rows)
    rows.to_parquet(out, index=False)
    print(f"Wrote {len(rows):,} rows to {out}")


def _read(files: ZipFile, name: str) -> pd.DataFrame:
    # Titles hold commas, quotes and single colons, and a CSV reader gains nothing here.
    lines = files.read(f"ml-1m/{name}.dat").splitlines()
    rows = [line.decode("latin-1").split("::") for line in lines]
    return pd.DataFrame(rows, columns=list(_COLUMNS[name])).astype(_COLUMNS[name])


def _words(title: str) -> list[str]:
    without_year = re.sub(r"\(\d{4}\)$", "", html.unescape(title))
    return re.findall(r"\w+(?:'\w+)*", without_year.lower())


def _splits(rows: pd.DataFrame) -> np.ndarray:
    """80% train, 10% validation and 10% test, in the order of pandas's own shuffle."""
    places = rows.sample(frac=1, random_state=SPLIT_SEED).index.argsort()
    ends = [int(0.8 * len(rows)), int(0.9 * len(rows))]
    return np.array(["train", "validation", "test"])[np.digitize(places, ends)]


if __name__ == "__main__":
    with plain_exit():
        typer.run(convert)
