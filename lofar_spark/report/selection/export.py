"""Writes a selection in the forms that the next step reads as they are."""

import csv
import io
import json
from collections.abc import Mapping, Sequence

import pyarrow as pa

from lofar_spark.config.decision import SelectSettings
from lofar_spark.config.tables import DATA_TYPES, Table
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes, unused_name
from lofar_spark.errors import listed
from lofar_spark.progress import log
from lofar_spark.report.selection.explained import select_features
from lofar_spark.runs.dense_inputs import DenseInput
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.plans import HASHED_ROWS, Size
from lofar_spark.runs.rankings import SegmentGains
from lofar_spark.runs.record import FORMAT_VERSION
from lofar_spark.runs.selection import Selection, on_one_line, selection_file

_DATA_TYPES = {size: name for name, size in reversed(DATA_TYPES.items())}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")

# TorchRec keeps its tables in a torch ModuleDict, which refuses a key that is also an attribute.
_MODULE_ATTRIBUTES = """
    T_destination add_module apply bfloat16 buffers call_super_init children clear compile cpu cuda
    double dump_patches eval extra_repr float forward get_buffer get_extra_state get_parameter
    get_submodule half ipu items keys load_state_dict modules mtia named_buffers named_children
    named_modules named_parameters parameters pop register_backward_hook register_buffer
    register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_full_backward_pre_hook register_load_state_dict_post_hook
    register_load_state_dict_pre_hook register_module register_parameter
    register_state_dict_post_hook register_state_dict_pre_hook requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type update values xpu
    zero_grad
"""


def select_and_export(run: RunFolder, settings: SelectSettings) -> tuple[Selection, Evidence]:
    """Makes a selection, logs its warnings, and stores it."""
    evidence = Evidence.read(run)
    selection = select_features(evidence, settings)
    for result in evidence.left_out:
        log.warning("%s", result.sentence(run))
    for warning in selection.warnings:
        log.warning("%s", warning)
    export_selection(evidence, selection)
    return selection, evidence


def export_selection(evidence: Evidence, selection: Selection) -> None:
    """`selection.json` goes last, so that its exports are always there."""
    run = evidence.run
    exports = {
        "keep.txt": _name_list(selection.keep),
        "torchrec_tables.json": _torchrec_tables(selection),
        "tables.csv": _csv(_plan_table(selection)),
    }
    for method, ranking in evidence.rankings.items():
        columns = [name for name in ranking.table.column_names if name != "segments"]
        exports[f"{method}.csv"] = _csv(ranking.table.select(columns))
    if gains := evidence.segment_gains(selection.method):
        exports["segments.csv"] = _csv(_segment_table(gains))
    if evidence.dense_inputs:
        exports["dense_inputs.csv"] = _csv(_dense_table(*evidence.dense_inputs))
    files = {run.root / "export" / name: text.encode() for name, text in exports.items()}
    with run.exclusive("select"):
        for file, content in files.items():
            file.write_bytes(content)
        for method in evidence.results.rankings.left_out:
            (run.root / "export" / f"{method}.csv").delete()
        selection.write(selection_file(run))


def _name_list(names: Sequence[str]) -> str:
    return "".join(on_one_line(name) + "\n" for name in names)


def _torchrec_tables(selection: Selection) -> str:
    """The arguments of an `EmbeddingBagConfig` for each table that remains.

    If the user listed any tables, those that were only estimated are left out.
    """
    names, resized = _torchrec_names(selection.tables), selection.resized
    is_partial = len(selection.estimated_tables) < len(selection.tables)
    left_out = set(selection.estimated_tables if is_partial else ())
    remaining = TableSizes(selection.tables).pruned(selection.keep)
    tables = [
        table.model_copy(update=resized[table.name].model_dump(exclude={"bytes", "shared_rows"}))
        if table.name in resized
        else table
        for table in remaining
        if table.name not in left_out
    ]
    if unlisted := [table.features[0] for table in remaining if table.name in left_out]:
        log.warning(
            "torchrec_tables.json has no table for the kept %s, since --tables has none.",
            listed(unlisted),
        )
    narrow = [table.name for table in tables if table.bytes_per_value not in (2, 4)]
    if narrow and not selection.serving:
        log.warning(
            "TorchRec trains with 2 or 4 bytes a value, so %s will take other bytes in training "
            "than are counted here.",
            listed(narrow),
        )
    configs = [
        {
            "name": names[table.name],
            "num_embeddings": table.rows,
            "embedding_dim": table.dim,
            "data_type": _DATA_TYPES.get(table.bytes_per_value, "FP32"),
            "pooling": table.pooling.upper(),
            "feature_names": table.features,
        }
        for table in tables
    ]
    cut = {t.name for t in selection.plan if 0 < t.hot_share < 1 and t.name not in left_out}
    document = {
        "format_version": FORMAT_VERSION,
        "tables": configs,
        "hashed_rows": {names[name]: HASHED_ROWS for name in sorted(cut)},
        "features_without_a_table": unlisted,
    }
    return json.dumps(document, indent=2) + "\n"


def _plan_table(selection: Selection) -> pa.Table:
    def measures(size: Size | None, when: str) -> dict[str, float]:
        names = ("rows", "dim", "bytes_per_value", "bytes")
        return {f"{name}_{when}": getattr(size, name, 0) for name in names}

    rows = (
        {"table": table.name, "decision": table.action, "kept_features": list(table.features)}
        | measures(table.before, "before")
        | measures(table.after, "after")
        | {"why": table.why}
        for table in selection.plan
    )
    return pa.Table.from_pylist(list(rows))


def _segment_table(gains: SegmentGains) -> pa.Table:
    rows = (
        {"label": label, "feature": feature, "score": score, "segment": own.name}
        | {"share": own.share, "gain": own.gain, "error": own.error}
        for (label, feature), (score, segments) in gains.items()
        for own in segments
    )
    return pa.Table.from_pylist(list(rows))


def _torchrec_names(tables: Sequence[Table]) -> dict[str, str]:
    """A table keeps its name if torch allows it, whichever other tables a selection keeps."""
    refused = {"", *_MODULE_ATTRIBUTES.split()}
    names = {t.name: t.name for t in tables if "." not in t.name and t.name not in refused}
    taken = refused | names.keys()
    return names | {
        table.name: unused_name(table.name.replace(".", "_"), taken)
        for table in tables
        if table.name not in names
    }


def _dense_table(method: str, by_label: Mapping[str, Sequence[DenseInput]]) -> pa.Table:
    rows = (
        {"label": label, "method": method, "rank": rank, **dense.model_dump()}
        for label, inputs in by_label.items()
        for rank, dense in enumerate(inputs, start=1)
    )
    return pa.Table.from_pylist(list(rows))


def _csv(table: pa.Table) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(table.column_names)
    writer.writerows(map(_cell, row.values()) for row in table.to_pylist())
    return text.getvalue()


def _cell(value: object) -> object:
    """A spreadsheet shows a cell that starts with an apostrophe as text, and never runs it."""
    if isinstance(value, list):
        value = " ".join(map(str, value))
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value
