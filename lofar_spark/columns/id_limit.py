"""The most IDs that one feature may have in the sample, since one worker holds them all."""

from lofar_spark.errors import InputError

MAX_IDS_PER_FEATURE = 250_000_000


class TooManyIdsError(InputError):
    """One worker would have to hold them all."""


def check_id_count(ids: float, rows: int) -> None:
    if ids > MAX_IDS_PER_FEATURE:
        raise TooManyIdsError(
            f"it has more IDs in the sample than the limit of {MAX_IDS_PER_FEATURE:,}.\n"
            f"Shorten its lists with --list-cap {MAX_IDS_PER_FEATURE // rows}, "
            "or use a smaller --sample."
        )
