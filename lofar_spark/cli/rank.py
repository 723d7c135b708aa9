"""`lofar rank`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from lofar_spark.cli import options
from lofar_spark.config.decision import Prices
from lofar_spark.config.file import load_section
from lofar_spark.config.flags import with_flags
from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import Exit

if TYPE_CHECKING:
    from lofar_spark.ranking.job import Outcome

_BY_HEADING = {
    "Which columns are features": options.COLUMNS,
    "Which rows are used, and how they are split": options.ROWS,
    "The method": options.METHOD,
    "Reading the input": options.READING | options.FEEDER,
    "Reading CSV": options.CSV,
}


@with_flags(options.INPUT | options.JOB, _BY_HEADING)
def rank(config: str | None, **flags: object) -> None:
    """Rank features by what each adds to the prediction of the label."""
    from lofar_spark.cli.summary import show_ranking
    from lofar_spark.report.page import write_report

    settings = load_section(RankConfig, "rank", config, **flags)
    prices = load_section(Prices, "costs", config)
    with ranked_locally(settings) as outcome:
        show_ranking(outcome, write_report(outcome.context.run, prices))
    if outcome.record.status == "partial":
        raise typer.Exit(Exit.PARTIAL)


@contextmanager
def ranked_locally(config: RankConfig) -> Iterator["Outcome"]:
    """The job as a command runs it, which is its process's only use of Spark."""
    from lofar_spark.ranking.job import ranked
    from lofar_spark.spark.class_archive import recording_classes

    with recording_classes(config.master), ranked(config) as outcome:
        yield outcome
