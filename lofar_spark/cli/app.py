"""The commands of `lofar`. Each imports its work late, so that only Spark's users wait for it."""

import typer

from lofar_spark.cli import decide, inspect, plan, prepare, rank
from lofar_spark.cli.commands import WithHeadings, borrow_options
from lofar_spark.errors import plain_exit
from lofar_spark.progress import show_progress

app = typer.Typer(
    help="Find the embedding tables that a model can do without, or shrink. Start with plan.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(plan.plan)
app.command()(plan.demo)
app.command()(inspect.inspect)
app.command(cls=WithHeadings)(rank.rank)
for command in (decide.select, prepare.prepare, decide.explain, decide.report, decide.diff):
    app.command()(command)


def main(arguments: list[str] | None = None) -> None:
    commands = typer.main.get_group(app)
    borrow_options(commands, "plan", "rank", "select")
    show_progress()
    with plain_exit():
        commands(arguments, prog_name="lofar")
