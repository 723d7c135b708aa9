"""Two kinds of command: one with headings in its help, and one with hidden options of others."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup

from lofar_spark.cli.options import BORROWED
from lofar_spark.cli.rank import HEADINGS


class WithHeadings(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        heading = "Arguments"
        for parameter in self.get_params(ctx):
            heading = HEADINGS.get(str(parameter.name), heading)
            if record := parameter.get_help_record(ctx):
                own = "Options" if parameter.name == "help" else heading
                sections.setdefault(own, []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def borrow_options(group: TyperGroup, command: str, *lenders: str) -> None:
    """Lets a command take the lenders' options, so that advice which names one can be followed."""

    def remember(context: Any, option: Any, value: object) -> None:
        context.meta.setdefault(BORROWED, {})[option.name] = value

    parameters = group.commands[command].params
    for lender in lenders:
        known = {"run", *(parameter.name for parameter in parameters)}
        for option in map(copy, group.commands[lender].params):
            if option.name not in known:
                vars(option).update(hidden=True, expose_value=False, callback=remember)
                parameters.append(option)
