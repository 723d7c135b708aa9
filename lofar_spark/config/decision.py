"""Settings of the commands that read a run and decide: `select` and those after it."""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from typing_extensions import Self

from lofar_spark.config.file import Entries, Section
from lofar_spark.config.tables import TablesSource

GB = 10**9

_SIZE = re.compile(r"(?P<number>\d+\.?\d*|\.\d+)\s*(?P<unit>%|b?|[kmgtp]i?b)", re.IGNORECASE)


def bytes_in(size: str, total: int) -> int:
    """The bytes that `40GB`, `1.5GiB`, `4096` or `50%` (of `total`) stands for, rounded down."""
    parts = _SIZE.fullmatch(size.strip().replace("_", ""))
    if parts is None:
        raise ValueError(f"{size!r} is not a size. Write it as 40GB, 512MiB, 4096 or 50%.")
    number, unit = Decimal(parts["number"]), parts["unit"].lower()
    if unit == "%":
        return int(number * total / 100)
    power = "bkmgtp".index(unit[:1] or "b")
    return int(number * (1024 if "i" in unit else 1000) ** power)


def _checked_size(size: str) -> str:
    bytes_in(size, total=0)
    return size


def share_in(percentage: str) -> float:
    """A bare 0.05 could mean 5% or 0.05%, so the sign is required."""
    parts = _SIZE.fullmatch(percentage.strip())
    if not (parts and parts["unit"] == "%" and 0 < float(parts["number"]) < 100):
        raise ValueError(f"{percentage!r} is not a share of NE. Write it with its sign, as 0.05%.")
    return float(parts["number"]) / 100


def _checked_share(percentage: object) -> str:
    share_in(str(percentage))
    return str(percentage)


Size = Annotated[str, AfterValidator(_checked_size)]
Percentage = Annotated[str, BeforeValidator(_checked_share)]
_BlankIsUnset = BeforeValidator(lambda value: None if value == "" else value)


class Goal(Section):
    """What limits a selection. With no limit, it keeps whatever may add something."""

    budget: Annotated[PositiveInt | None, _BlankIsUnset] = None
    max_bytes: Annotated[Size | None, _BlankIsUnset] = None
    max_loss: Annotated[Percentage | None, _BlankIsUnset] = None
    retain_gain: Annotated[Annotated[float, Field(gt=0, le=1)] | None, _BlankIsUnset] = None


class SelectSettings(Goal):
    shrink: bool = False
    serving: bool = False
    method: str | None = None
    keep: Entries = ()
    drop: Entries = ()
    previous: str | None = Field(None, min_length=1)
    tables: TablesSource | None = Field(None, min_length=1)


class SelectConfig(SelectSettings):
    """The `select` section."""

    run: str = Field(min_length=1)

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if sum(getattr(self, goal) is not None for goal in Goal.model_fields) != 1:
            raise ValueError(
                "give exactly one of --budget, --max-bytes, --max-loss and --retain-gain."
            )
        if self.shrink and self.budget:
            raise ValueError("--shrink needs --max-bytes or --retain-gain, and not --budget.")
        if self.serving and not (self.shrink and self.max_bytes):
            raise ValueError("--serving needs --max-bytes and --shrink.")
        if self.shrink and self.max_loss:
            raise ValueError(
                "--max-loss takes no --shrink, since our estimate for shrinking has no interval. "
                "To shrink, give --max-bytes, and check the plan by a retrain."
            )
        return self


def as_only_goal(flags: Mapping[str, object]) -> dict[str, object]:
    """A goal among these flags replaces the file's goal, even one of another kind."""
    if any(map(flags.get, Goal.model_fields)):
        return {**flags, **{goal: flags.get(goal) or "" for goal in Goal.model_fields}}
    return dict(flags)


class Prices(Section):
    """The `costs` section. No price has a default, since any guess would look like a finding."""

    currency: str = "USD"
    refreshes: PositiveInt = 52
    cpu_hour: NonNegativeFloat | None = None
    gpu_hour: NonNegativeFloat | None = None
    train_hour: NonNegativeFloat | None = None
    train_scale: PositiveFloat = 1
    store_gb: NonNegativeFloat | None = None
    serve_gb: NonNegativeFloat | None = None
    serve_feature: NonNegativeFloat | None = None

    @property
    def any_given(self) -> bool:
        hourly = (self.cpu_hour, self.gpu_hour, self.train_hour)
        by_size = (self.store_gb, self.serve_gb, self.serve_feature)
        return any(price is not None for price in (*hourly, *by_size))


class ExplainConfig(Section):
    """The `explain` section."""

    run: str = Field(min_length=1)
    name: str = Field(min_length=1)


class ReportConfig(Section):
    """The `report` section."""

    run: str = Field(min_length=1)


class DiffConfig(Section):
    """The `diff` section."""

    run_a: str = Field(min_length=1)
    run_b: str = Field(min_length=1)
    method: str | None = None
    budget: PositiveInt | None = None
    fail_under: float | None = Field(None, ge=0, le=1)
    max_change: Size | None = None
