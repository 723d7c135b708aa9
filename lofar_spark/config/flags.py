"""Makes Typer's commands from tables of flags. The settings convert and check the values."""

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

Flags = dict[str, str]
"""The help of each flag, by its usage.

`RUN` is an argument, `--budget N` takes a value, `--keep A,B ...` may be repeated, and `--check`
and `--shrink/--no-shrink` are switches. Each is also a key in the command's section of the config.
"""

Work = TypeVar("Work", bound=Callable[..., None])

CONFIG = {"--config FILE": "YAML with a section for each command."}
HIDDEN = ""
"""The flags under this heading are taken, but the help does not list them."""


def key_of(usage: str) -> str:
    return usage.split()[0].partition("/")[0].removeprefix("--").replace("-", "_").lower()


def with_flags(main: Flags, headed: Mapping[str, Flags] | None = None) -> Callable[[Work], Work]:
    """The function gets `config` and each flag as a keyword, which is None if it was not given."""

    def declare(work: Work) -> Work:
        parameters: dict[str, Parameter] = {}
        for heading, flags in {"Options": main | CONFIG, **(headed or {})}.items():
            for usage, description in flags.items():
                parameters.setdefault(key_of(usage), _parameter(usage, description, heading))
        vars(work).update(__signature__=Signature(list(parameters.values())))
        work.__annotations__ = {name: own.annotation for name, own in parameters.items()}
        return work

    return declare


def _parameter(usage: str, description: str, heading: str) -> Parameter:
    name, *value = usage.split()
    kind: Any = list[str] if "..." in value else str
    shown: dict[str, Any] = {"help": description, "show_default": False}
    if name.startswith("--"):
        kind, metavar = (kind, value[0]) if value else (bool, "")
        shown |= {"rich_help_panel": heading, "hidden": heading == HIDDEN}
        declared = typer.Option(name, metavar=metavar, **shown)
    else:
        declared = typer.Argument(metavar=name, **shown)
    annotation = Annotated[kind | None, declared]
    return Parameter(key_of(usage), Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


class _WithHeadings(TyperCommand):
    """Typer's plain help would list all options under one heading."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            usual = f"{parameter.param_type_name.title()}s"
            if record := parameter.get_help_record(ctx):
                heading = getattr(parameter, "rich_help_panel", None) or usual
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def program(description: str, *commands: Callable[..., None]) -> typer.Typer:
    app = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for command in commands:
        app.command(cls=_WithHeadings)(command)
    return app
