"""Arguments that several commands share."""

from typing import Annotated, Any

import typer

BORROWED = "lofar.borrowed"
"""Where a context holds the values of options that its command took over from another."""

ConfigFile = Annotated[
    str | None,
    typer.Option("--config", metavar="FILE", help="YAML with a section for each command."),
]
Run = Annotated[
    str | None,
    typer.Argument(metavar="RUN", help="A run folder made by `lofar rank`.", show_default=False),
]


def flag(metavar: str, description: str, *names: str) -> Any:
    """An option whose default lies in the settings, so that a config file can stand in for it."""
    return typer.Option(*names, metavar=metavar, help=description, show_default=False)


Input = Annotated[
    str | None,
    typer.Argument(
        metavar="INPUT",
        help="A file, folder or glob of Parquet, ORC, CSV, JSON Lines or TFRecord; the path of a "
        "Delta or Iceberg table; or a catalog table as database.name.",
        show_default=False,
    ),
]
Label = Annotated[
    list[str] | None, flag("LABEL", "A column, NAME=SQL, NAME=share(A, B) or NAME=amount(A).")
]
Out = Annotated[str | None, flag("RUN", "The run folder. Running again resumes.")]
Tables = Annotated[str | None, flag("FILE", "Your embedding tables and their features.")]
Exclude = Annotated[list[str] | None, flag("A,B*", "Columns that are no input.")]
Where = Annotated[str | None, flag("SQL", "Which rows to use.")]
Time = Annotated[
    str | None, flag("COL|none", "Split by this time.  [default: the event's, if it is plain]")
]
Group = Annotated[str | None, flag("COL", "Keep rows with one value together.")]
Master = Annotated[str | None, flag("URL", "Spark master or sc:// address.  [default: local[*]]")]
ListSeparator = Annotated[str | None, flag("TEXT", "Splits text such as a|b into a list.")]
Query = Annotated[str | None, flag("SQL", "Rank this SELECT's rows. It calls INPUT `input`.")]
Format = Annotated[str | None, flag("NAME", "parquet, delta, iceberg, orc, csv, json or tfrecord.")]
TableVersion = Annotated[str | None, flag("N", "A Delta table's version, or an Iceberg snapshot.")]
Delimiter = Annotated[str | None, flag("CHAR", "Between the fields of a text file, or 'tab'.")]
Quote = Annotated[str | None, flag("CHAR|none", 'Around a field of a text file.  [default: "]')]
Escape = Annotated[str | None, flag("\\", "Before a quote in a field, as Spark writes it.")]
SkipRows = Annotated[str | None, flag("N", "Lines of a text file above its header.")]
Header = Annotated[
    bool | None, flag("", "Whether a text file has a header.", "--header/--no-header")
]
ColumnNames = Annotated[str | None, flag("A,B", "For a text file with no header.")]
Encoding = Annotated[str | None, flag("NAME", "Of a text file.  [default: utf-8]")]
DecimalMark = Annotated[str | None, flag(".|,", "Of the numbers in a text file.")]


def flags_of(context: typer.Context) -> dict[str, object]:
    """A command's arguments, each of which is also a key in its section of the config."""
    given = context.params | context.meta.get(BORROWED, {})
    return {name: value for name, value in given.items() if name != "config"}
