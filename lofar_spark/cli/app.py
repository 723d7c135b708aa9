"""The commands of `lofar`. Each imports its work late, so that only Spark's users wait for it."""

import typer

from lofar_spark.cli import decide, inspect, prepare, rank
from lofar_spark.errors import plain_exit
from lofar_spark.progress import show_progress

app = typer.Typer(
    help="Find the sparse features that a model can do without.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    *(rank.demo, inspect.inspect, rank.rank, prepare.prepare),
    *(decide.select, decide.explain, decide.report, decide.diff),
):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    show_progress()
    with plain_exit():
        app(arguments, prog_name="lofar")
