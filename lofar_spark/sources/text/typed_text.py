"""Lists and numbers that were saved as text."""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.errors import InputError
from lofar_spark.sources.arrow_types import plain_type

# What pandas, R, Hive and spreadsheets write in a column of numbers where there is none.
NOT_A_NUMBER = r"(?i)^(na|n/a|#n/a|nan|null|none|\\N|[+-]?inf(inity)?)$"

PLAIN_INTEGER = r"^(0|-?[1-9]\d{0,17})$"

_BOUNDARY = "\x1f"
# NumPy, PyTorch, Scala and R print a name before a list. Braces around a colon are JSON's.
_PRINTED = r"(?:np\.)?array|tensor|(?:frozen)?set|(?:Wrapped)?Array(?:Seq|Buffer)?|List|Vector|c"
_BRACKETED = r"(?s)^(?:{})$".format(
    "|".join(
        [
            rf"(?:{_PRINTED})\([\[{{](.*)[\]}}](?:,\s*\w+=.*)?\)",
            rf"(?:{_PRINTED})?\((.*)\)",
            r"\[(.*)\]",
            r"\{([^:]*)\}",
        ]
    )
)
# Python and JSON put commas between elements. NumPy puts only spaces, and `1.` for a float.
_ELEMENT = r"""\s*(?:{})\s*,?""".format(
    "|".join(
        [
            r"(?:None|null|NULL|nan)(?:\s|,|$)",
            r"""np\.\w+\('?([^')]*)'?\)""",
            r"'([^']*)'",
            r'"([^"]*)"',
            r"(-?\d+)(?:\.0*)?(?:\s|,|$)",
            r"([^,]+)",
        ]
    )
)
_SHORTENED = r"""^(\w+\()?\[.*[\d.'"],?\s+\.\.\.,?\s+[-\d'"]"""
_AMOUNT = r"^\P{Nd}{0,4}[\p{Nd},]+\.\p{Nd}+\P{Nd}{0,8}$"
_VALUES_TO_LOOK_AT = 1000


def number_pattern(decimal_mark: str) -> str:
    return rf"^[+-]?(\d+[{decimal_mark}]?\d*|[{decimal_mark}]\d+)([eE][+-]?\d+)?$"


def numbers_in(texts: pa.Array, decimal_mark: str) -> pa.Array:
    """Floats, and null for any text that is not a number."""
    numbers = pc.if_else(pc.match_substring_regex(texts, number_pattern(decimal_mark)), texts, None)
    return pc.replace_substring(numbers, decimal_mark, ".").cast(pa.float64())


def split_typed_lists(texts: pa.Array, separator: str | None) -> pa.Array:
    """Makes lists of `[1, 2]`, `{1,2}`, `array(['a', 'b'])` and, with a separator, of `a|b`.

    Where there is nothing to split, the texts come back as they are. A value gives the same IDs
    either way, so they never depend on which other values it was read with.
    """
    may_be_list = reduce(pc.or_, (pc.ends_with(texts, bracket) for bracket in "])}"))
    if separator is None and not pc.any(may_be_list).as_py():
        return texts
    if pc.any(pc.match_substring_regex(texts, _SHORTENED)).as_py():
        raise InputError("NumPy has shortened some of its lists to `...`. Save them as real lists.")

    is_list = pc.match_substring_regex(texts, _BRACKETED)
    inside, outside = pc.replace_substring_regex(texts, _BRACKETED, r"\1\2\3\4"), texts
    if separator is not None:
        inside = pc.replace_substring(inside, separator, ",")
        outside = pc.replace_substring(texts, separator, _BOUNDARY)
    elements = pc.replace_substring_regex(inside, _ELEMENT, r"\1\2\3\4\5" + _BOUNDARY)
    lists = pc.split_pattern(pc.if_else(is_list, elements, outside), _BOUNDARY)
    ids = pc.utf8_trim_whitespace(lists.values)
    if separator is None:
        ids = pc.if_else(is_list.take(pc.list_parent_indices(lists)), ids, lists.values)
    return pa.ListArray.from_arrays(lists.offsets, pc.if_else(pc.equal(ids, ""), None, ids))


def looks_like_amounts(column: pa.Array | pa.ChunkedArray) -> bool:
    """Whether most of a text column's first values are decimal numbers, perhaps with a unit."""
    texts = first_texts(column)
    return len(texts) > 0 and pc.mean(pc.match_substring_regex(texts, _AMOUNT)).as_py() > 0.5


def first_texts(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The first values of a text column, and none of any other column."""
    if plain_type(column.type) != pa.string():
        return pa.array([], pa.string())
    first = pc.drop_null(column.cast(pa.large_string()))[:_VALUES_TO_LOOK_AT]
    return pa.array(first.to_pylist(), pa.string())
