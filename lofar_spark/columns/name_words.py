"""What a column's name says that it is. Values alone cannot tell these kinds apart."""

import re


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_TIME = _set_of("at date datetime day ds dt epoch hour t time timestamp ts when")
_CALENDAR = _set_of("minute month quarter week year")
_OF_THE_EVENT = _set_of(
    """action activity auction click client collected collector display event training_data imp
    impression ingest ingestion interaction log logged message occurred p partition received record
    recorded req request row serve served server show shown stamp utc view viewed
    h hourly hr iso micro micros millis min ms nanos ns s sec seconds secs str unix us"""
)
_OF_AN_ENTITY = _set_of(
    """account birth born campaign creative dob end expire expires expiry first install installed
    item join joined last latest launch listed member modified next open opened order prev previous
    product publish published reg register registered registration release released sign signed
    signup since start update updated upload uploaded user video"""
)
_OUTCOMES = _set_of(
    """bought buy cart click clicked clk comment commented conversion convert converted enter
    finish follow followed forward hate hide install installed label like liked order ordered
    purchase purchased share shared target trade view y"""
)
_BESIDE_AN_OUTCOME = _set_of("ad add did flag has is long post profile to valid was")
_OF_AN_ID = _set_of("code guid hash id ids idx index key no sku uid uuid zip")


def may_be_time(name: str) -> bool:
    return not _words(name).isdisjoint(_TIME | _CALENDAR)


def is_event_time(name: str) -> bool:
    """As `ts`, `event_date` and `requestTimeMs` are."""
    words = _words(name)
    return words <= _TIME | _OF_THE_EVENT and not words.isdisjoint(_TIME)


def is_timestamp(name: str) -> bool:
    """Whether even numbers that count from an unknown start are times, unlike in `time`."""
    return not _words(name).isdisjoint({"ts", "timestamp", "epoch"})


def is_attribute(name: str) -> bool:
    """Whether a time belongs to a user or an item, as `signup_time` and `upload_dt` do."""
    return not _words(name).isdisjoint(_OF_AN_ENTITY)


def is_outcome(name: str) -> bool:
    """As `is_like` and `long_view` are, and `liked_before` is not."""
    words = _words(name)
    return words <= _OUTCOMES | _BESIDE_AN_OUTCOME and not words.isdisjoint(_OUTCOMES)


def is_id(name: str) -> bool:
    """As `item_id` and `userid` are, and `bid` is not."""
    return any(word in _OF_AN_ID or re.fullmatch(r".{4,}id", word) for word in _words(name))


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)}
