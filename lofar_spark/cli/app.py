"""The commands of `lofar`. Each imports its work late, so that only Spark's users wait for it."""

from lofar_spark.cli.decide import diff, explain, report, select
from lofar_spark.cli.inspect import inspect
from lofar_spark.cli.plan import demo, plan
from lofar_spark.cli.prepare import prepare
from lofar_spark.cli.rank import rank
from lofar_spark.config.flags import program
from lofar_spark.errors import plain_exit
from lofar_spark.progress import show_progress

app = program(
    "Find the embedding tables that a model can do without, or shrink. Start with plan.",
    *(plan, demo, inspect, rank, select, prepare, explain, report, diff),
)


def main(arguments: list[str] | None = None) -> None:
    show_progress()
    with plain_exit():
        app(arguments, prog_name="lofar")
