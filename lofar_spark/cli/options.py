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
    "--features A,B* ...": "The features to rank.  [default: all integers, strings and lists]",
    "--exclude A,B* ...": "Columns that the model does not take as input.",
    "--dense A,B* ...": "More dense inputs, beside floats and booleans.",
    "--tables FILE": "Your embedding tables and their features.",
    "--list-separator TEXT": "Splits text such as a|b into a list.",
    "--list-cap N|-N": "Use only a list's first, or last, N IDs.",
    "--padding ID": "The ID that fills lists to one length.",
}
ROWS = {
    "--where SQL": "Which rows to use.",
    "--time COL|none": "Split by this time.  [default: the log's time column, if it has one]",
    "--refresh 1h": "Judge for a model that learns again this often.",
    "--group COL": "Rows with one value of it stay on one side of the split.",
    "--split COL": "A column that says which rows are for training and for testing.",
    "--key COL": "Identifies a row, however it is stored.",
    "--weight COL": "Row weights, for downsampled logs.",
    "--segment NAME=SQL ...": "A set of rows to watch, such as new users.",
    "--sample ROWS|all": "Rows to draw.  [default: 1000000]",
    "--sample-by row|row_group": "Whether rows or whole row groups are drawn.  [default: row]",
    "--learn-from all|sample|ROWS": "The rows that IDs are counted in.  [default: all]",
    "--seed N": "The seed of the sample and the split.  [default: 0]",
}
METHOD = {
    "--methods A,B": "lofar alone is the paper's method, and quicker.  [default: joint]",
    "--base-score [LABEL=]COL ...": "Your model's probabilities. Ranks what to add to it.",
    "--k N|auto": "IDs seen fewer times borrow their neighbours' rate.  [default: auto]",
    "--neighbors frequency|id": "Whether neighbours are alike in count or in value.",
    "--aggregate mean|median|max": "How a list's rates are pooled.  [default: mean]",
    "--folds N": "Score all training rows, each out of fold.",
}
READING = {
    "--query SQL": "Rank this SELECT's rows. It calls INPUT `input`.",
    "--format NAME": "parquet, delta, iceberg, orc, csv, json or tfrecord.",
    "--table-version N": "A Delta table's version, or an Iceberg snapshot.",
}
FEEDER = {"--feeder auto|direct|spark": "How columns reach workers."}
CSV = {
    "--delimiter CHAR": "The mark between fields, or 'tab'.",
    "--quote CHAR|none": 'The mark around a field.  [default: "]',
    "--escape \\": "The mark before a quote in a field, as Spark writes it.",
    "--skip-rows N": "Lines of a text file above its header.",
    "--header/--no-header": "Whether a text file has a header.",
    "--column-names A,B": "The names, for a text file with no header.",
    "--encoding NAME": "The encoding of a text file.  [default: utf-8]",
    "--decimal-mark .|,": "The decimal mark of the numbers in a text file.",
}
RANK = INPUT | JOB | COLUMNS | ROWS | METHOD | READING | FEEDER | CSV
SELECT = {
    "--budget N": "Keep this many features.",
    "--max-bytes SIZE": "What the tables must fit in, such as 40GB or 10% of their size.",
    "--max-loss 0.05%": "The most that NE may rise. Drops as many whole tables as that allows.",
    "--retain-gain SHARE": "Take the smallest retrained set that kept this share of the gain.",
    "--shrink/--no-shrink": "Also cut tables' rows, width and precision.",
    "--serving": "Count bytes as TorchRec serves them, and allow INT8, INT4 and INT2.",
    "--method NAME": "The ranking to follow.  [default: joint, or else lofar]",
    "--keep A,B ...": "Features to keep in any case. They count against the limit.",
    "--drop A,B ...": "Features to drop in any case.",
    "--previous FILE": "The last plan. Only a far better feature displaces one of its own.",
    "--tables FILE": "Your embedding tables and their features.",
}


def shared(*keys: str) -> Flags:
    """These flags of `lofar rank` and `lofar select`."""
    flags = RANK | SELECT
    return {usage: flags[usage] for key in keys for usage in flags if key_of(usage) == key}
