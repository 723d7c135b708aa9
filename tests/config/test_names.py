import pytest

from lofar_spark.config.names import Names
from lofar_spark.errors import InputError


def test_every_unknown_name_is_reported_and_only_the_first_get_a_suggestion():
    names = Names(f"feature_{number}" for number in range(50))
    with pytest.raises(InputError) as refusal:
        names.many([f"feture_{number}" for number in range(50)], "--features")
    assert str(refusal.value).count("no such column") == 50
    assert str(refusal.value).count("Did you mean") == 10


def test_a_name_that_two_columns_share_apart_from_case_must_be_exact():
    names = Names(["ad", "AD"])
    assert names.find("AD") == "AD"
    with pytest.raises(InputError, match="exact name"):
        names.find("Ad")
