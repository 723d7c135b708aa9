"""`lofar rank`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from lofar_spark.cli import options
from lofar_spark.cli.options import flag
from lofar_spark.config.decision import Prices
from lofar_spark.config.file import load_section
from lofar_spark.config.rank import RankConfig
from lofar_spark.errors import Exit

if TYPE_CHECKING:
    from lofar_spark.ranking.job import Outcome

Text = str | None
Texts = list[str] | None


HEADINGS = {
    "label": "Options",
    "features": "Which columns are features",
    "where": "Which rows are used, and how they are split",
    "methods": "The method",
    "query": "Reading the input",
    "delimiter": "Reading CSV",
}
"""In the help, each heading starts at this option."""


def rank(
    context: typer.Context,
    input: options.Input = None,
    label: options.Label = None,
    out: options.Out = None,
    config: options.ConfigFile = None,
    master: options.Master = None,
    history: Annotated[Text, flag("TABLE", "A Delta table to merge rankings into.")] = None,
    features: Annotated[Texts, flag("A,B*", "The candidates.  [default: by type]")] = None,
    exclude: options.Exclude = None,
    dense: Annotated[Texts, flag("A,B*", "More dense inputs, beside floats and booleans.")] = None,
    tables: options.Tables = None,
    list_separator: options.ListSeparator = None,
    list_cap: Annotated[Text, flag("N|-N", "Use only a list's first, or last, N IDs.")] = None,
    padding: Annotated[Text, flag("ID", "The ID that fills lists to one length.")] = None,
    where: options.Where = None,
    time: options.Time = None,
    group: options.Group = None,
    split: Annotated[Text, flag("COL", "Take the roles from this column.")] = None,
    key: Annotated[Text, flag("COL", "Identifies a row, however it is stored.")] = None,
    weight: Annotated[Text, flag("COL", "Row weights, for downsampled logs.")] = None,
    segment: Annotated[Texts, flag("NAME=SQL", "Rows whose gain is also given apart.")] = None,
    sample: Annotated[Text, flag("ROWS|all", "Rows to draw.  [default: 1000000]")] = None,
    sample_by: Annotated[Text, flag("row|row_group", "What is drawn.  [default: row]")] = None,
    learn_from: Annotated[
        Text, flag("all|sample|ROWS", "The rows that IDs are counted in.  [default: all]")
    ] = None,
    seed: Annotated[Text, flag("N", "Of the sample and the split.  [default: 0]")] = None,
    methods: Annotated[
        Text, flag("A,B", "lofar alone is the paper's method, and quicker.  [default: joint]")
    ] = None,
    base_score: Annotated[
        Texts, flag("[LABEL=]COL", "Your model's probabilities. Ranks what to add to it.")
    ] = None,
    k: Annotated[Text, flag("N|auto", "Rarer IDs back off.  [default: auto]", "--k")] = None,
    neighbors: Annotated[Text, flag("frequency|id", "What makes IDs near.")] = None,
    aggregate: Annotated[Text, flag("mean|median|max", "Over a list.  [default: mean]")] = None,
    folds: Annotated[Text, flag("N", "Score all training rows, each out of fold.")] = None,
    query: options.Query = None,
    format: options.Format = None,
    table_version: options.TableVersion = None,
    feeder: Annotated[Text, flag("auto|direct|spark", "How columns reach workers.")] = None,
    delimiter: options.Delimiter = None,
    quote: options.Quote = None,
    escape: options.Escape = None,
    skip_rows: options.SkipRows = None,
    header: options.Header = None,
    column_names: options.ColumnNames = None,
    encoding: options.Encoding = None,
    decimal_mark: options.DecimalMark = None,
) -> None:
    """Rank features by what each adds to the prediction of the label."""
    from lofar_spark.cli.summary import show_ranking
    from lofar_spark.report.page import write_report

    settings = load_section(RankConfig, "rank", config, **options.flags_of(context))
    prices = load_section(Prices, "costs", config)
    with ranked_locally(settings) as outcome:
        show_ranking(outcome, write_report(outcome.context.run, prices))
    if outcome.record.status == "partial":
        raise typer.Exit(Exit.PARTIAL)


@contextmanager
def ranked_locally(config: RankConfig) -> Iterator["Outcome"]:
    """The job as a command runs it, which is its process's only use of Spark."""
    from lofar_spark.ranking.job import ranked
    from lofar_spark.spark.class_archive import recording_classes_once

    with recording_classes_once(config.master), ranked(config) as outcome:
        yield outcome
