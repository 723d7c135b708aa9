"""Finds the settings that a column seems to need. They are proposed, and never applied unasked."""

import re
from statistics import fmean

import numpy as np
import pyarrow as pa

from lofar_spark.config.columns import ListFormat
from lofar_spark.estimator.lists import IdLists
from lofar_spark.sources.text.typed_text import first_texts, looks_like_amounts, split_typed_lists

# Prose holds the last two as well, so they need more evidence.
_MARKS = ("|", ";", "^", *map(chr, range(1, 32)), ",", " ")
_PROSE_MARKS = ", \n\r"
_NO_LIST = re.compile(
    r"\[[^,]+,[^,]+\)|\([^,]+,[^,]+\]"  # A range.
    r"|.*\b\d\d?:\d\d:\d\d.*|\d{1,4}[-/.]\d\d?[-/.]\d{1,4}\b[ ,T]+\d\d?:.*"  # A date and time.
    r"|Mozilla/.*"  # A user agent.
)
_ID_LIKE = re.compile(r"(?=.*\d)[\w:.-]+")
_WEIGHTED = re.compile(r"[^:]+:[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_SOME, _NEARLY_ALL = 0.1, 0.9
_ROWS_TO_LOOK_AT = 10_000
_USUAL_PADDING = (0, -1)


def missing_settings(column: pa.ChunkedArray, lists: IdLists, format: ListFormat) -> dict[str, str]:
    """Keys and values for `rank.columns`. `lists` are the column's, as `format` reads them."""
    if looks_like_amounts(column):
        return {}
    texts, found = first_texts(column), {}
    if len(texts) and not format.separator and (separator := apparent_separator(texts)):
        found["separator"] = separator
    separator = found.get("separator", format.separator)
    if len(texts) and not format.weight_separator and _has_weights(texts, separator):
        found["weight_separator"] = ":"
    if format.padding is None and (padding := apparent_padding(lists)) is not None:
        found["padding"] = str(padding)
    return found


def apparent_separator(texts: pa.Array) -> str | None:
    """The mark that a tenth or more of these values hold, if the pieces between look like IDs."""
    is_bracketed = all(text.startswith("[") and text.endswith("]") for text in texts.to_pylist())
    values = [value for value in _ids(texts, None) if not _NO_LIST.fullmatch(value)]
    joined = "".join(values)
    for mark in (mark for mark in _MARKS if mark in joined):
        if fmean(mark in value for value in values) >= _SOME and (
            mark not in _PROSE_MARKS or is_bracketed or _is_made_of_ids(values, mark)
        ):
            return mark
    return None


def apparent_padding(lists: IdLists) -> int | None:
    """The ID that fills lists of one length from either end, if that is 0 or -1."""
    offsets = lists.offsets[: _ROWS_TO_LOOK_AT + 1]
    lengths = np.diff(offsets)
    if (longest := lengths.max()) < 3 or np.mean(lengths[lengths > 0] == longest) < _NEARLY_ALL:
        return None
    rows = lists.ids[offsets[:-1][lengths == longest, None] + np.arange(longest)]
    for padding in _USUAL_PADDING:
        for is_padding in (rows == padding, rows[:, ::-1] == padding):
            is_only_at_end = (is_padding[:, 1:] >= is_padding[:, :-1]).all(axis=1)
            if is_only_at_end.mean() >= _NEARLY_ALL and is_padding[:, -2].mean() >= _SOME:
                return padding
    return None


def _ids(texts: pa.Array, separator: str | None) -> list[str]:
    split = split_typed_lists(texts, separator)
    ids = split.flatten() if pa.types.is_list(split.type) else split
    return list(ids.drop_null().to_pylist())


def _is_made_of_ids(values: list[str], mark: str) -> bool:
    """Whether the pieces are codes, or a few words in many combinations. Titles are neither."""
    rows = [[piece.strip() for piece in value.split(mark) if piece.strip()] for value in values]
    pieces = [piece for row in rows for piece in row]
    if not pieces or fmean(bool(_ID_LIKE.fullmatch(piece)) for piece in pieces) >= _NEARLY_ALL:
        return bool(pieces)
    return len(set(map(len, rows))) > 1 and 2 * len(set(pieces)) < len(set(values))


def _has_weights(texts: pa.Array, separator: str | None) -> bool:
    """Times of day and keys such as `site:7` look alike, but have no fractions."""
    ids = _ids(texts, separator)
    weighted = [text for text in ids if _WEIGHTED.fullmatch(text)]
    has_fractions = any("." in text.rpartition(":")[2] for text in weighted)
    return has_fractions and len(weighted) >= _NEARLY_ALL * len(ids)
