"""Settings of `lofar plan`, which are those of the steps that it runs."""

from collections.abc import Mapping

from typing_extensions import Self

from lofar_spark.config.decision import Goal, Prices, SelectConfig, SelectSettings, as_only_goal
from lofar_spark.config.file import Section, load_section, section_keys, validated
from lofar_spark.config.prepare import PrepareConfig
from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import InputError, suggestion

_KEYS = (*RankConfig.model_fields, *SelectSettings.model_fields, "check")


class PlanConfig(Section):
    """`file` is the config, whose `model` and `retrain` sections the training job reads itself."""

    rank: RankConfig
    select: SelectConfig
    prepare: PrepareConfig
    prices: Prices
    check: bool = False
    repeats: str = "auto"
    file: str | None = None

    @classmethod
    def load(cls, file: str | None, flags: Mapping[str, object]) -> Self:
        """Flags beat the `plan` section, and that beats the `rank` and `select` sections."""
        keys = as_only_goal(section_keys(_KEYS, "plan", file, as_only_goal(flags)))
        for name in keys:
            if name not in _KEYS:
                raise InputError(f"unknown key 'plan.{name}'.{suggestion(str(name), _KEYS)}")
        ranking = {name: keys.pop(name) for name in RankConfig.model_fields if name in keys}
        rank = load_section(RankConfig, "rank", file, **ranking)
        check, retrain = keys.pop("check", False), section_keys((), "retrain", file, {})
        choosing = section_keys(SelectConfig.model_fields, "select", file, keys | {"run": rank.out})
        if not any(map(choosing.get, Goal.model_fields)):
            raise InputError("give a limit, such as --max-bytes 10% or --max-loss 0.05%.")
        shrinks = not (choosing.get("budget") or choosing.get("max_loss"))
        steps = {
            "rank": rank,
            "select": validated(SelectConfig, {"shrink": shrinks} | choosing, "plan"),
            "prepare": load_section(PrepareConfig, "prepare", file, run=rank.out),
            "prices": load_section(Prices, "costs", file),
        }
        own = {"check": check, "repeats": str(retrain.get("repeats") or "auto"), "file": file}
        return validated(cls, steps | own, "plan")
