"""The flags that several commands share."""

from lofar_spark.config.flags import Flags, key_of

RUN = {"RUN": "A run folder made by `lofar rank`."}
INPUT = {
    "INPUT": "A file, folder or glob of Parquet, ORC, CSV, JSON Lines or TFRecord; the path of a "
    "Delta or Iceberg table; or a catalog table as database.name."
}
JOB = {
    "--label LABEL ...": "A column, NAME=SQL, NAME=share(A, B) or NAME=amount(A).",
    "--out RUN": "The run folder. Running again resumes.",
    "--master URL": "Spark master or sc:// address.  [default: local[*]]",
    "--history TABLE": "A Delta table to merge rankings into.",
}
COLUMNS = {
    "--features A,B* ...": "The candidates.  [default: by type]",
    "--exclude A,B* ...": "Columns that are no input.",
    "--dense A,B* ...": "More dense inputs, beside floats and booleans.",
    "--tables FILE": "Your embedding tables and their features.",
    "--list-separator TEXT": "Splits text such as a|b into a list.",
    "--list-cap N|-N": "Use only a list's first, or last, N IDs.",
    "--padding ID": "The ID that fills lists to one length.",
}
ROWS = {
    "--where SQL": "Which rows to use.",
    "--time COL|none": "Split by this time.  [default: the event's, if it is plain]",
    "--refresh 1h": "Judge for a model that learns again this often.",
    "--group COL": "Keep rows with one value together.",
    "--split COL": "Take the roles from this column.",
    "--key COL": "Identifies a row, however it is stored.",
    "--weight COL": "Row weights, for downsampled logs.",
    "--segment NAME=SQL ...": "Rows whose gain is also given apart.",
    "--sample ROWS|all": "Rows to draw.  [default: 1000000]",
    "--sample-by row|row_group": "What is drawn.  [default: row]",
    "--learn-from all|sample|ROWS": "The rows that IDs are counted in.  [default: all]",
    "--seed N": "Of the sample and the split.  [default: 0]",
}
METHOD = {
    "--methods A,B": "lofar alone is the paper's method, and quicker.  [default: joint]",
    "--base-score [LABEL=]COL ...": "Your model's probabilities. Ranks what to add to it.",
    "--k N|auto": "Rarer IDs back off.  [default: auto]",
    "--neighbors frequency|id": "What makes IDs near.",
    "--aggregate mean|median|max": "Over a list.  [default: mean]",
    "--folds N": "Score all training rows, each out of fold.",
}
READING = {
    "--query SQL": "Rank this SELECT's rows. It calls INPUT `input`.",
    "--format NAME": "parquet, delta, iceberg, orc, csv, json or tfrecord.",
    "--table-version N": "A Delta table's version, or an Iceberg snapshot.",
}
FEEDER = {"--feeder auto|direct|spark": "How columns reach workers."}
CSV = {
    "--delimiter CHAR": "Between the fields of a text file, or 'tab'.",
    "--quote CHAR|none": 'Around a field of a text file.  [default: "]',
    "--escape \\": "Before a quote in a field, as Spark writes it.",
    "--skip-rows N": "Lines of a text file above its header.",
    "--header/--no-header": "Whether a text file has a header.",
    "--column-names A,B": "For a text file with no header.",
    "--encoding NAME": "Of a text file.  [default: utf-8]",
    "--decimal-mark .|,": "Of the numbers in a text file.",
}
RANK = INPUT | JOB | COLUMNS | ROWS | METHOD | READING | FEEDER | CSV
SELECT = {
    "--budget N": "Keep this many features.",
    "--max-bytes SIZE": "What the tables must fit in, such as 40GB or 10% of their size.",
    "--max-loss 0.05%": "The most that NE may rise. Drops all the bytes that this allows.",
    "--retain-gain SHARE": "Keep the fewest retrained features with this share of the gain.",
    "--shrink/--no-shrink": "Also cut tables' rows, width and precision.",
    "--serving": "Count bytes as TorchRec serves them, and allow INT8, INT4 and INT2.",
    "--method NAME": "The ranking to follow.  [default: joint, or else lofar]",
    "--keep A,B ...": "Keep these, and pay for them.",
    "--drop A,B ...": "Drop these, whatever they score.",
    "--previous FILE": "The last selection. Only a clearly better feature displaces one.",
    "--tables FILE": "Your embedding tables and their features.",
}


def shared(*keys: str) -> Flags:
    """These flags of `lofar rank` and `lofar select`."""
    flags = RANK | SELECT
    return {usage: flags[usage] for key in keys for usage in flags if key_of(usage) == key}
