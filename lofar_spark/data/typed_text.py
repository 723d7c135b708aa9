"""Lists and numbers that were saved as text."""

import pyarrow as pa
import pyarrow.compute as pc

# What pandas, R, Hive and spreadsheets write in a column of numbers where there is none.
NOT_A_NUMBER = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|[+-]?inf(inity)?)$"

_BOUNDARY = "\x1f"
_BRACKETED = r"(?s)^\[(.*)\]$"
_LIST_OR_RANGE = r"^[\[(]"
_ELEMENT = r"""\s*(?:(?:None|null|NULL|nan)\s*(?:,|$)|'([^']*)'|"([^"]*)"|(-?\d+)\s|([^,]+))\s*,?"""
_USUAL_SEPARATORS = "|;, "
_VALUES_TO_LOOK_AT = 1000


def number_pattern(decimal_mark: str) -> str:
    return rf"^[+-]?(\d+[{decimal_mark}]?\d*|[{decimal_mark}]\d+)([eE][+-]?\d+)?$"


def numbers_in(texts: pa.Array, decimal_mark: str) -> pa.Array:
    """Floats, and null for any text that is not a number."""
    numbers = pc.if_else(pc.match_substring_regex(texts, number_pattern(decimal_mark)), texts, None)
    return pc.replace_substring(numbers, decimal_mark, ".").cast(pa.float64())


def split_typed_lists(texts: pa.Array, separator: str | None) -> pa.Array:
    """Makes lists of `[1, 2]`, of `['a', 'b']` and, with a separator, of `a|b`.

    Where there is nothing to split, the texts come back as they are.
    """
    if separator is None and not pc.any(pc.starts_with(texts, "[")).as_py():
        return texts
    inside = pc.replace_substring_regex(texts, _BRACKETED, r"\1")
    marked = pc.if_else(
        pc.match_substring_regex(texts, _BRACKETED),
        pc.replace_substring_regex(inside, _ELEMENT, r"\1\2\3\4" + _BOUNDARY),
        texts if separator is None else pc.replace_substring(texts, separator, _BOUNDARY),
    )
    lists = pc.split_pattern(marked, _BOUNDARY)
    ids = pc.utf8_trim_whitespace(lists.values)
    return pa.ListArray.from_arrays(lists.offsets, pc.if_else(pc.equal(ids, ""), None, ids))


def apparent_separator(column: pa.Array | pa.ChunkedArray) -> str | None:
    """The mark that a tenth or more of a text column's first values hold, if there is one."""
    if column.type not in (pa.string(), pa.large_string()):
        return None
    texts = column.slice(0, _VALUES_TO_LOOK_AT).drop_null()
    texts = texts.filter(pc.invert(pc.match_substring_regex(texts, _LIST_OR_RANGE)))
    for mark in _USUAL_SEPARATORS:
        if len(texts) and pc.mean(pc.match_substring(texts, mark)).as_py() >= 0.1:
            return mark
    return None
