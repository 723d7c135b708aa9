"""The `model`, `train_rank` and `retrain` sections. Nothing here needs torch."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any, ClassVar, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    model_validator,
)
from typing_extensions import Self

from lofar_spark.config.file import CommaSeparated, Entries, Section
from lofar_spark.config.rank import count_or
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.migrations.format_1 import model_defaults

MATCH_NETWORK = "match"
FEWEST_SEEDS = 3
"""`--repeats auto` starts with so many, to see how much training varies."""


@dataclass(frozen=True)
class Budget:
    """A number of features, or a share of them such as `42%`."""

    amount: Fraction
    is_share: bool

    @classmethod
    def parse(cls, value: object) -> "Budget":
        if isinstance(value, Budget):
            return value
        match = re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?) ?%", str(value).strip())
        if match is None or Fraction(match[1] or match[2]) == 0:
            raise ValueError(f"{value!r} is neither a count, like 200, nor a share, like 50%")
        return cls(Fraction(match[1] or match[2]), is_share=match[2] is not None)

    def count(self, features: int) -> int:
        """A share is rounded up. Floats would make 7% of 100 come to 8."""
        return math.ceil(self.amount * features / 100 if self.is_share else self.amount)


@dataclass(frozen=True)
class Candidates:
    """The best features of another ranking, written `lofar:200`."""

    method: str
    budget: Budget

    @classmethod
    def parse(cls, value: object) -> "Candidates":
        method, _, budget = str(value).rpartition(":")
        if not method:
            raise ValueError(f"{value!r} should be a method and a budget, like lofar:200")
        return cls(method, Budget.parse(budget))


Budgets = Annotated[tuple[Annotated[Budget, PlainValidator(Budget.parse)], ...], CommaSeparated]
Methods = Annotated[tuple[str, ...], CommaSeparated]
Widths = Annotated[tuple[PositiveInt, ...], CommaSeparated]
Seed = Annotated[NonNegativeInt, Field(lt=2**32)]
Trials = Annotated[
    tuple[dict[str, Any], ...],
    BeforeValidator(lambda value: [value] if isinstance(value, dict) else value),
    Field(min_length=1),
]


class HashedSection(Section):
    """Settings under whose hash results are stored."""

    added_keys: ClassVar[tuple[str, ...]] = ()
    """These enter the hash only when they leave their default, so older results stay valid."""

    def identity(self) -> dict[str, Any]:
        changed = self.model_dump(exclude_defaults=True)
        return self.model_dump(exclude=set(self.added_keys) - changed.keys())


class ModelConfig(HashedSection):
    """The network and how it is trained. `dim` and `pooling` override those of every table."""

    added_keys = ("embedding_optimizer",)

    network: str = MATCH_NETWORK
    dim: PositiveInt | None = None
    pooling: Literal["sum", "mean"] | None = None
    bottom: Widths = (64,)
    top: Widths = (128, 64)
    cross_layers: PositiveInt = 1
    cross_rank: PositiveInt = 32

    batch_size: int = Field(512, ge=2)
    learning_rate: PositiveFloat = 0.002
    embedding_optimizer: Literal["adagrad", "adam"] = "adagrad"
    embedding_learning_rate: PositiveFloat = 0.05
    max_epochs: PositiveFloat = 10
    checks_per_epoch: PositiveInt = 4
    patience: PositiveInt = 3

    @property
    def sees_matches(self) -> bool:
        return self.network == MATCH_NETWORK

    def for_run(self, run: RunFolder) -> Self:
        """A folder keeps the defaults that its stored models have."""
        return self.model_copy(update=model_defaults(run) | self.model_dump(exclude_unset=True))


class TrainRankConfig(Section):
    """`settings` holds each method's own keys. A list of them is tuned at `tuning_budgets`.

    With a `tolerance`, a method that predicts its own NE is swept instead, with no retrain.
    """

    run: str = Field(min_length=1)
    methods: Methods = Field(("shuffle", "bsn", "shufflegate"), min_length=1)
    candidates: Annotated[Candidates, PlainValidator(Candidates.parse)] | None = None
    seed: Seed = 0
    settings: dict[str, Trials] = Field(default_factory=dict)
    tuning_budgets: Budgets = Field((Budget.parse("25%"),), min_length=1)
    tolerance: NonNegativeFloat | None = None
    per: Literal["feature", "dimension"] = "feature"

    @model_validator(mode="after")
    def _only_shufflegate_has_a_gate_for_each_dimension(self) -> Self:
        others = self.candidates or self.tolerance is not None
        if self.per == "dimension" and (set(self.methods) != {"shufflegate"} or others):
            raise ValueError(
                "--per dimension needs --methods shufflegate, and no --candidates or --tolerance"
            )
        return self


class MeasureConfig(Section):
    run: str = Field(min_length=1)
    seed: Seed = 0


class RetrainConfig(Section):
    """With no `methods`, every ranking in the run is retrained, and a random choice."""

    run: str = Field(min_length=1)
    budgets: Budgets = ()
    selection: Entries = ()
    methods: Methods = ()
    repeats: Annotated[int | Literal["auto"], count_or(1000, "auto")] = 1
    seed: Seed = 0

    @model_validator(mode="after")
    def _something_to_retrain(self) -> Self:
        if not self.budgets and not self.selection:
            raise ValueError("give --budgets, like 100,200,50%, or --selection FILE")
        return self
