"""Arguments that several commands share."""

from typing import Annotated

import typer

ConfigFile = Annotated[
    str | None,
    typer.Option("--config", metavar="FILE", help="YAML with a section for each command."),
]
Run = Annotated[
    str | None,
    typer.Argument(metavar="RUN", help="A run folder made by `lofar rank`.", show_default=False),
]
