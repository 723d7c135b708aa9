"""`lofar rank` and `lofar demo`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from lofar_spark.cli import options
from lofar_spark.cli.options import flag
from lofar_spark.config.decision import Prices
from lofar_spark.config.file import load_section
from lofar_spark.config.rank import DemoConfig, RankConfig
from lofar_spark.errors import Exit

if TYPE_CHECKING:
    from lofar_spark.ranking.job import Outcome

Text = str | None
Texts = list[str] | None


def rank(
    context: typer.Context,
    input: options.Input = None,
    label: Annotated[
        Texts, flag("LABEL", "A column, NAME=SQL, NAME=share(A, B) or NAME=amount(A).")
    ] = None,
    out: Annotated[Text, flag("RUN", "The run folder. Running again resumes.")] = None,
    features: Annotated[Texts, flag("A,B*", "The candidates.  [default: by type]")] = None,
    exclude: Annotated[Texts, flag("A,B*", "Columns that are no input.")] = None,
    dense: Annotated[Texts, flag("A,B*", "More dense inputs, beside floats and booleans.")] = None,
    tables: Annotated[Text, flag("FILE", "Your embedding tables and their features.")] = None,
    segment: Annotated[Texts, flag("NAME=SQL", "Rows whose gain is also given apart.")] = None,
    where: Annotated[Text, flag("SQL", "Which rows to use.")] = None,
    key: Annotated[Text, flag("COL", "Identifies a row, however it is stored.")] = None,
    weight: Annotated[Text, flag("COL", "Row weights, for downsampled logs.")] = None,
    time: Annotated[Text, flag("COL", "Split by time.")] = None,
    group: Annotated[Text, flag("COL", "Keep rows with one value together.")] = None,
    split: Annotated[Text, flag("COL", "Take the roles from this column.")] = None,
    sample: Annotated[Text, flag("ROWS|all", "Rows to draw.  [default: 1000000]")] = None,
    sample_by: Annotated[Text, flag("row|row_group", "What is drawn.  [default: row]")] = None,
    learn_from: Annotated[
        Text, flag("all|sample|ROWS", "The rows that IDs are counted in.  [default: all]")
    ] = None,
    seed: Annotated[Text, flag("N", "Of the sample and the split.  [default: 0]")] = None,
    methods: Annotated[
        Text, flag("A,B", "joint is the best, and lofar the quickest.  [default: lofar,coverage]")
    ] = None,
    base_score: Annotated[
        Texts, flag("[LABEL=]COL", "Your model's probabilities. Ranks what to add to it.")
    ] = None,
    k: Annotated[Text, flag("N|auto", "Rarer IDs back off.  [default: auto]", "--k")] = None,
    neighbors: Annotated[Text, flag("frequency|id", "What makes IDs near.")] = None,
    aggregate: Annotated[Text, flag("mean|median|max", "Over a list.  [default: mean]")] = None,
    folds: Annotated[Text, flag("N", "Score all training rows, each out of fold.")] = None,
    list_cap: Annotated[Text, flag("N|-N", "Use only a list's first, or last, N IDs.")] = None,
    padding: Annotated[Text, flag("ID", "The ID that fills lists to one length.")] = None,
    feeder: Annotated[Text, flag("auto|direct|spark", "How columns reach workers.")] = None,
    history: Annotated[Text, flag("TABLE", "A Delta table to merge rankings into.")] = None,
    master: options.Master = None,
    list_separator: options.ListSeparator = None,
    query: options.Query = None,
    format: options.Format = None,
    table_version: options.TableVersion = None,
    delimiter: options.Delimiter = None,
    quote: options.Quote = None,
    escape: options.Escape = None,
    skip_rows: options.SkipRows = None,
    header: options.Header = None,
    column_names: options.ColumnNames = None,
    encoding: options.Encoding = None,
    decimal_mark: options.DecimalMark = None,
    config: options.ConfigFile = None,
) -> None:
    """Rank features by how well they predict the label, each alone or all jointly."""
    from lofar_spark.cli.summary import show_ranking
    from lofar_spark.report.page import write_report

    settings = load_section(RankConfig, "rank", config, **options.flags_of(context))
    prices = load_section(Prices, "costs", config)
    with _ranked(settings) as outcome:
        show_ranking(outcome, write_report(outcome.context.run, prices))


def demo(
    context: typer.Context,
    out: Annotated[Text, flag("RUN", "The run folder.  [default: runs/demo]")] = None,
    rows: Annotated[Text, flag("N", "Rows to generate.  [default: 200000]")] = None,
    features: Annotated[Text, flag("N", "Features to generate.  [default: 40]")] = None,
    seed: Annotated[Text, flag("N", "Of the generated logs.  [default: 0]")] = None,
    config: options.ConfigFile = None,
) -> None:
    """Rank generated ad logs, compare that with what was planted, and choose a plan."""
    from lofar_spark.cli.demo_output import show_demo
    from lofar_spark.ranking.demo import demo_logs

    truth, settings = demo_logs(
        load_section(DemoConfig, "demo", config, **options.flags_of(context))
    )
    prices = load_section(Prices, "costs", config)
    with _ranked(settings) as outcome:
        show_demo(outcome, truth, prices)


@contextmanager
def _ranked(config: RankConfig) -> Iterator["Outcome"]:
    from lofar_spark.ranking.job import rank
    from lofar_spark.spark.class_archive import recording_classes_once

    with recording_classes_once(config.master):
        yield (outcome := rank(config))
    if outcome.record.status == "partial":
        raise typer.Exit(Exit.PARTIAL)
