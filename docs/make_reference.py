"""Writes reference/commands.md from the code. Run it as `python docs/make_reference.py`."""

import inspect
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from typer.models import OptionInfo

from lofar_spark.cli.app import app as lofar
from lofar_spark.config import decision, prepare, rank
from lofar_spark.config.columns import ListFormat
from lofar_spark.config.tables import Table
from lofar_spark.ranking.methods import METHODS
from lofar_spark.runs.plans import Size, TablePlan
from lofar_spark.runs.rankings import COMMON_COLUMNS
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.retrains import RETRAIN_COLUMNS
from lofar_spark.runs.selection import LabelShare, Rise, Selection
from lofar_training import config as training
from lofar_training.cli import app as lofar_train

PAGE = Path(__file__).with_name("reference") / "commands.md"

INTRODUCTION = """\
# Commands, config keys and output files

`python docs/make_reference.py` writes this page from the code.

Each flag is also a key, with `_` for `-`, in its command's section of the YAML file that `--config`
names. A flag beats the file. `lofar plan` takes all flags of `lofar rank` and `lofar select`. It
reads the section `plan`, and then those of its steps. `lofar-train rank` reads `train_rank`.

Results go to standard output, and progress and warnings to standard error. A local Spark's own log
is hidden unless `LOFAR_SPARK_LOG=1` is set, and `SPARK_DRIVER_MEMORY` changes its heap from 3 GB.
[The cluster guide](../guides/cluster.md#exit-status) lists the exit statuses."""

# Each section's settings, and the page that explains the keys that the code does not describe.
SECTIONS: dict[str, tuple[type[BaseModel], str]] = {
    "rank": (rank.RankConfig, "ranking.md"),
    "rank.columns.NAME": (ListFormat, "inputs.md#settings-for-a-column"),
    "rank.tables[]": (Table, "selecting.md#table-sizes"),
    "prepare": (prepare.PrepareConfig, "training.md#preparing"),
    "model": (training.ModelConfig, "training.md#the-model"),
    "train_rank": (training.TrainRankConfig, "training.md#ranking"),
    "costs": (decision.Prices, "selecting.md#time-and-money"),
}
RECORDS: dict[str, type[BaseModel]] = {
    "`selection.json`": Selection,
    "An entry of its `plan`": TablePlan,
    "A size, `before` or `after`": Size,
    "An entry of its `labels`": LabelShare,
    "An `ne_rise`, or a label's entry in `feature_costs` or `table_costs`": Rise,
    "`run.json`": RunRecord,
}


def page() -> str:
    commands = {
        f"{program} {own.callback.__name__}": own.callback
        for program, app in {"lofar": lofar, "lofar-train": lofar_train}.items()
        for own in app.registered_commands
    }
    flags = {key for command in commands.values() for key in inspect.signature(command).parameters}
    parts = [INTRODUCTION]
    parts += (part for name, command in commands.items() for part in _command(name, command))
    parts += ["## Keys that have no flag", *_sections(flags), "## Output files", *_files()]
    return "\n\n".join(parts) + "\n"


def _command(name: str, command: Any) -> Iterator[str]:
    yield f"## {name}"
    yield " ".join(command.__doc__.split())
    rows = []
    for key, parameter in inspect.signature(command).parameters.items():
        (own,) = parameter.annotation.__metadata__
        # In an annotation, Typer takes an option's name for its default.
        usage = f"{own.default} {own.metavar}" if isinstance(own, OptionInfo) else own.metavar
        if not own.hidden and key != "config":
            rows.append([f"`{usage.strip()}`", " ".join(own.help.split())])
    yield _table(["Argument", "Meaning"], rows)


def _sections(flags: set[str]) -> Iterator[str]:
    for name, (settings, link) in SECTIONS.items():
        meanings, fields = _meanings(settings), settings.model_fields
        is_of_a_command = "out" in fields or "run" in fields
        keys = [key for key in fields if not (is_of_a_command and key in flags)]
        columns = {
            "Key": [f"`{key.rstrip('_')}`" for key in keys],
            "Default": [_default(fields[key]) for key in keys],
            "Meaning": [meanings.get(key, "") for key in keys],
        }
        filled = {title: cells for title, cells in columns.items() if any(cells)}
        yield f"### `{name}`"
        yield f"[{link.partition('.')[0].title()}]({link}) explains these."
        yield _table(list(filled), zip(*filled.values(), strict=True))


def _meanings(settings: type[BaseModel]) -> dict[str, str]:
    """The docstring that follows each field."""
    source = "".join(inspect.getsource(own) for own in settings.mro() if "lofar" in own.__module__)
    return dict(re.findall(r'^    (\w+):.*\n    """(.*)"""', source, re.MULTILINE))


def _default(field: Any) -> str:
    if field.is_required():
        return "Needed"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel):
        return ", ".join(f"`{key}: {own}`" for key, own in value)
    if isinstance(value, tuple):
        value = ",".join(
            f"{v.amount}%" if isinstance(v, training.Budget) else str(v) for v in value
        )
    return f"`{value}`" if value else ""


def _files() -> Iterator[str]:
    yield "[The run folder](ranking.md#the-run-folder) says what each file is for."
    for title, record in RECORDS.items():
        yield f"### {title}"
        yield f"It has {_names(record.model_fields)}."
        yield " ".join(inspect.cleandoc(record.__doc__ or "").split())
    yield "### `rankings/METHOD.parquet`"
    yield f"Every ranking has {_names(COMMON_COLUMNS.names)}."
    yield _table(
        ["Method", "Further columns"],
        ([f"`{m}`", _names(own.columns)] for m, own in METHODS.items()),
    )
    yield "### `retrains.parquet`"
    yield f"It has {_names(RETRAIN_COLUMNS.names)}."
    yield "[Training](training.md#retraining) explains them."


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: list[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(c.replace("|", r"\|") for c in line) + " |" for line in lines
    )


if __name__ == "__main__":
    PAGE.write_text(page())
