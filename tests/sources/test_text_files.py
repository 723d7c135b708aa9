"""Text files as programs, people and spreadsheets save them."""

import bz2
import csv
import gzip
import io
import json

import pyarrow as pa
import pytest

from lofar_spark.config.rank import InputSettings
from lofar_spark.errors import InputError
from lofar_spark.sources.conversion import converted
from lofar_spark.sources.listing import list_input
from lofar_spark.sources.text import json_files
from lofar_spark.storage import Location
from tests.ranked_runs import assert_same_ranking, small_logs, written

HEADER = ["click", "ad", "price", "note"]
ROWS = [
    ["1", "007", "0.5", "plain"],
    ["0", "7", "2", 'say "hi"; twice, or|not'],
    ["0", "1e5", "", "two\nlines"],
    ["1", "NA", "NaN", "#é"],
    ["0", "18446744073709551615", "1e-3", ""],
] * 3
CLEAN = {
    "click": [1, 0, 0, 1, 0] * 3,
    "ad": ["007", "7", "1e5", "NA", "18446744073709551615"] * 3,
    "price": [0.5, 2.0, None, None, 0.001] * 3,
    "note": ["plain", 'say "hi"; twice, or|not', "two\nlines", "#é", None] * 3,
}


def as_csv(rows=(HEADER, *ROWS), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


def with_decimal_comma(**dialect):
    return as_csv(
        [[cell.replace("0.5", "0,5") for cell in row] for row in (HEADER, *ROWS)], **dialect
    )


@pytest.fixture
def read(tmp_path):
    def read(content, name="logs.csv", **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        settings = InputSettings(input=str(tmp_path / name), **settings)
        (file,) = converted(list_input(settings), settings, Location.parse(tmp_path / "t")).values()
        return file.location.read_table().to_pydict()

    return read


SAVED = {
    "comma": (as_csv(), {}),
    "semicolon": (as_csv(delimiter=";"), {}),
    "tab": (as_csv(delimiter="\t"), {"name": "logs.tsv"}),
    "pipe": (as_csv(delimiter="|"), {}),
    "crlf": (as_csv(lineterminator="\r\n"), {}),
    "cr": (as_csv(lineterminator="\r", quoting=csv.QUOTE_ALL), {}),
    "no last line end": (as_csv().rstrip("\n"), {}),
    "all quoted": (as_csv(quoting=csv.QUOTE_ALL), {}),
    "bom": ("\ufeff" + as_csv(), {}),
    "gzip": (gzip.compress(as_csv().encode()), {"name": "logs.csv.gz"}),
    "bz2": (bz2.compress(as_csv().encode()), {"name": "LOGS.CSV.BZ2"}),
    "empty rows": (as_csv([[], HEADER, [], *ROWS[:7], [""] * 4, ["  "], *ROWS[7:], [], []]), {}),
    "title": ("Clicks in May\n" + as_csv(), {}),
    "title and a gap": ("Clicks in May\n\n" + as_csv(delimiter=";"), {}),
    "padded title": ("Clicks in May,,,\n,,,\n" + as_csv(), {}),
    "sep line": ("sep=;\n" + as_csv(delimiter=";"), {}),
    "spaces": (as_csv([[f" {cell} " for cell in row] for row in (HEADER, *ROWS)]), {}),
    "decimal comma": (with_decimal_comma(delimiter=";"), {}),
    "decimal comma, said": (with_decimal_comma(), {"decimal_mark": ","}),
    "no header": (as_csv(ROWS), {"column_names": HEADER}),
    "another header": (as_csv([list("abcd"), *ROWS]), {"column_names": HEADER, "header": True}),
    "cp1252": (as_csv().encode("cp1252"), {"encoding": "cp1252"}),
    "utf-16": (as_csv(delimiter="\t").encode("utf-16"), {"encoding": "utf-16"}),
    "odd delimiter": (as_csv(delimiter="\x01"), {"delimiter": "\x01"}),
    "backslashes": (as_csv(escapechar="\\", doublequote=False), {"escape": "\\"}),
    "single quotes": (as_csv(quotechar="'"), {"quote": "'"}),
    "trailing delimiter": (as_csv([[*row, ""] for row in (HEADER, *ROWS)]), {}),
    "odd name": (as_csv(), {"name": "logs.dat", "format": "csv"}),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_form_gives_the_clean_table(read, form):
    content, settings = SAVED[form]
    assert read(content, **settings) == CLEAN


REFUSED = {
    "short row": (as_csv([HEADER, *ROWS[:6], ["1", "SECRET"], *ROWS]), {}, "row 8 has 2 fields"),
    "long row": (as_csv([HEADER, ROWS[0], [*ROWS[0], "SECRET"], *ROWS]), {}, "row 3 has 5 fields"),
    "short first row": (as_csv([["1", "SECRET"], *ROWS]), {"column_names": HEADER}, "row 2 has 4"),
    "open quote": (
        as_csv([HEADER, ROWS[0]]) + '1,SECRET,1,"a\n' + as_csv([ROWS[0]] * 9),
        {"delimiter": ","},
        "quote",
    ),
    "decimal comma": (with_decimal_comma(), {}, "'price', a comma may mark decimals"),
    "stray quotes": ('a\tb\n1\t"tv\n0\tSECRET\n1\t55"\n0\tx\n', {}, "row 2 opens a quote"),
    "comma lists": ("a;b\n1;12,30\n", {"list_separator": ","}, "'b', a comma may mark"),
    "json path": ('{"m": {"SECRET": 1}}\n{"m": {"SECRET": "a"}}', {"name": "x.json"}, "/m"),
    "one column": ("click\n1\n0\n", {}, "(?s)only one column.*delimiter, skip_rows"),
    "wrong names": (as_csv(ROWS), {"column_names": "a,b"}, "4 columns, but column_names has 2"),
    "repeated name": ("a,b,A\n1,2,3\n", {}, "columns '1', '3' a name that another has"),
    "cp1252": (as_csv().encode("cp1252"), {}, "not utf-8 text"),
    "utf-16": (as_csv().encode("utf-16"), {}, "not utf-8 text"),
    "empty": ("", {}, "empty"),
    "cut gzip": (gzip.compress(as_csv().encode())[:-20], {"name": "x.csv.gz"}, "x.csv.gz cannot"),
    "json array": ('[{"a": "SECRET"}]', {"name": "x.json"}, "Each line must be one object"),
    "json types": ('{"a": 1}\n{"a": "SECRET"}', {"name": "x.jsonl"}, "changed from number"),
    "json rounding": ('{"a": 9007199254740993}\n{"a": 1.0}', {"name": "x.jsonl"}, r"above 2\^53"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_a_faulty_or_ambiguous_file_is_refused_with_the_cause_and_no_id(read, form):
    content, settings, cause = REFUSED[form]
    with pytest.raises(InputError, match=cause) as refusal:
        read(content, **settings)
    assert "SECRET" not in str(refusal.value)


def test_json_lines_keep_wide_ids_and_date_like_ids_as_they_are(read):
    rows = [{"id": 2**64 - 1, "ids": [2**63 + 1], "day": "2024-01-02"}, {"id": 1}]
    text = "\ufeff" + "\r\n\r\n".join(map(json.dumps, rows))
    assert (
        read(text, name="x.jsonl")
        == pa.Table.from_pylist(
            rows, pa.schema({"id": pa.uint64(), "ids": pa.list_(pa.uint64()), "day": pa.string()})
        ).to_pydict()
    )


def test_with_no_quote_mark_quotes_are_plain_text(read):
    assert read('a\tb\n1\t"tv\n0\t55"\n', quote="none")["b"] == ['"tv', '55"']


def test_a_file_whose_sniffed_part_ends_inside_a_quote_is_read(read):
    rows = [[f"c{i}" for i in range(300)], *[[str(list(range(12)))] * 300] * 150]
    assert len(read(as_csv(rows))["c299"]) == 150
    assert len(read(as_csv([HEADER, *[ROWS[2]] * 150]))["note"]) == 150


def test_arrows_json_reader_gets_no_memory_that_python_owns(monkeypatch):
    """Its threads may outlast Python, and would then abort the process as they free it."""
    text, read_json, addresses = b'{"a": 1}', json_files.read_json, []

    def spy(source, *options):
        addresses.append(source.read_buffer().address)
        source.seek(0)
        return read_json(source, *options)

    monkeypatch.setattr(json_files, "read_json", spy)
    assert json_files.read_json_lines(text, Location("/x.jsonl")).to_pydict() == {"a": [1]}
    assert addresses[0] != pa.py_buffer(text).address


def test_the_nan_that_python_writes_into_json_is_missing(read):
    table = read('{"a": NaN, "b": "NaN"}\n{"a": 0.5}', name="x.jsonl")
    assert table == {"a": [None, 0.5], "b": ["NaN", None]}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_json_map_keeps_its_numbers_and_a_struct_stays_exact(read, line_end):
    rows = [{"m": {f"id{i}": 0.5, "x": 1}, "s": {"id": 2**63 + i}} for i in range(40)]
    table = read(line_end.join(map(json.dumps, rows)), name="x.jsonl")
    assert table == {"m": [[*row["m"].items()] for row in rows], "s": [row["s"] for row in rows]}


def test_a_json_map_of_texts_is_the_list_of_its_keys(read):
    table = read('{"m": {"7": "a", "8": "b"}}\n{"m": {"9": "c"}}', name="x.jsonl")
    assert table == {"m": [["7", "8"], ["9"]]}


def test_a_missing_weight_in_a_json_map_leaves_the_others(read):
    table = read('{"m": {"7": 0.5, "8": "n/a"}}\n{"m": {"9": 2}}', name="x.jsonl")
    assert table == {"m": [[("7", 0.5), ("8", None)], [("9", 2)]]}


@pytest.mark.slow
def test_sql_compares_whole_numbers_in_text_as_numbers(ranked, tmp_path):
    frame = small_logs().to_pandas()[["weak", "strong", "noise"]]
    frame.to_csv(tmp_path / "x.csv", index=False)
    label = ranked(tmp_path / "x.csv", label="y=noise > strong").record["labels"][0]
    assert sum(label["positives"].values()) == (frame["noise"] > frame["strong"]).sum()


def test_whole_floats_are_ids_and_text_that_looks_like_amounts_is_undecided(ranked, tmp_path):
    frame = small_logs().to_pandas()[["click", "weak", "strong", "price"]]
    frame = frame.astype({"strong": float}).assign(cost=[f"${p:.2f}" for p in frame["price"]])
    frame.to_csv(tmp_path / "x.csv")
    run = ranked(tmp_path / "x.csv")
    assert (run.of().index[0], run.record["columns"]["dense"]) == ("strong", ["price"])
    assert "'cost' is undecided. It holds text that looks like amounts" in run.warnings
    assert "strong" in ranked(tmp_path / "x.csv", dense="strong").record["columns"]["dense"]


def test_an_empty_part_is_passed_over_and_one_without_the_header_is_refused(ranked, tmp_path):
    (logs := tmp_path / "logs").mkdir()
    small_logs().to_pandas()[["click", "weak"]].to_csv(logs / "a.csv", index=False)
    (logs / "b.csv").touch()
    assert ranked(logs).record["input_rows"] == 3000
    (logs / "c.csv").write_text("1,w1\n0,w2\n")
    with pytest.raises(InputError, match=r"c\.csv cannot be read: it lacks the header"):
        ranked(logs)


@pytest.mark.slow
def test_text_files_rank_as_the_same_rows_in_parquet_do(ranked, tmp_path):
    logs = small_logs()
    expected = ranked(written(logs, tmp_path / "logs.parquet"))
    frame = logs.to_pandas().assign(tags=logs["tags"].to_pylist())
    frame.to_csv(tmp_path / "typed.csv", index=False)
    frame.to_json(tmp_path / "logs.jsonl.gz", orient="records", lines=True)
    frame.assign(tags=["|".join(map(str, tags)) for tags in frame["tags"]]).to_csv(
        tmp_path / "piped.tsv", sep="\t", index=False
    )
    assert_same_ranking(ranked(tmp_path / "typed.csv"), expected)
    assert_same_ranking(ranked(tmp_path / "logs.jsonl.gz"), expected)
    assert_same_ranking(ranked(tmp_path / "piped.tsv", list_separator="|"), expected)
    assert "'tags' is undecided. It seems to hold lists" in ranked(tmp_path / "piped.tsv").warnings


def test_a_folder_of_text_files_is_typed_as_one_table(ranked, tmp_path):
    frame = small_logs().to_pandas()[["click", "strong", "price"]]
    for day, rows in enumerate([frame.assign(price=1), frame]):
        (tmp_path / "logs" / f"day={day}").mkdir(parents=True)
        rows.to_csv(tmp_path / "logs" / f"day={day}" / "part.csv", index=False)
    run = ranked(tmp_path / "logs", where="day < 5")
    assert (set(run.scores()), run.record["columns"]["dense"]) == ({"strong", "day"}, ["price"])
    assert run.record["input_rows"] == 6000


def test_a_header_without_the_label_names_the_keys_and_leaves_no_run(ranked, tmp_path):
    (tmp_path / "logs.csv").write_text("1,SECRET,b\n0,c,d\n")
    with pytest.raises(
        InputError, match=r"(?s)no such column.*skip_rows, header, column_names"
    ) as e:
        ranked(tmp_path / "logs.csv", out=tmp_path / "run")
    assert "SECRET" not in str(e.value)
    assert not (tmp_path / "run").exists()
