"""Puts the page together: the recommendation, the charts, the costs and the features."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from lofar_spark.config.decision import Prices
from lofar_spark.decision import units
from lofar_spark.decision.costs import recurring_costs
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.errors import listed
from lofar_spark.progress import log
from lofar_spark.report import quality_charts, ranking_charts
from lofar_spark.report.feature_table import feature_columns, segment_rows, table_columns
from lofar_spark.report.proposal.summary import TERMS, Proposal
from lofar_spark.report.selection.explained import stored_or_suggested
from lofar_spark.runs.current import LeftOut
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.record import FORMAT_VERSION
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.storage import Location
from lofar_spark.timing import format_duration


def write_report(run: RunFolder, prices: Prices | None = None, warns: bool = True) -> Location:
    """Writes `report.html`. The same run folder always gives the same bytes."""
    file = run.root / "report.html"
    evidence = Evidence.read(run)
    file.write_bytes(render_report(evidence, prices or Prices()).encode())
    for result in _left_out(evidence) if warns else ():
        log.warning("%s", result.sentence(run))
    return file


def render_report(evidence: Evidence, prices: Prices) -> str:
    selection = stored_or_suggested(evidence)
    scores = evidence.scores(selection.method)
    sizes = TableSizes(selection.tables, selection.estimated_tables)
    left_out = [result.sentence() for result in _left_out(evidence)]
    return (
        _templates()
        .get_template("page.html")
        .render(
            format_version=FORMAT_VERSION,
            evidence=evidence,
            record=evidence.record,
            input_name=Location(evidence.record.input.location).name,
            selection=selection,
            is_stored=evidence.selection.current is not None,
            stale_selection=[r.sentence() for r in evidence.selection.left_out.values()],
            proposal=Proposal.of(selection, evidence),
            terms=TERMS,
            warnings=_warnings(evidence, [*left_out, *selection.warnings]),
            scores=scores,
            sizes=sizes,
            decisions=ranking_charts.decisions(selection),
            ranking=ranking_charts.ranking_charts(scores, selection),
            related=evidence.all_scores.get(JOINT),
            incremental=evidence.all_scores.get(INCREMENTAL),
            frontier=quality_charts.frontier_charts(selection),
            segments=segment_rows(evidence, selection),
            gain_by_budget=quality_charts.gain_by_budget(evidence, sizes),
            overlap=ranking_charts.overlap_charts(evidence),
            gain_by_storage=quality_charts.gain_by_storage(evidence, sizes),
            gates=ranking_charts.gate_charts(evidence),
            prices=prices,
            costs=recurring_costs(evidence, sizes, prices, selection),
            feature_columns=feature_columns(evidence, selection, sizes),
            table_columns=table_columns(selection),
            plotly=Markup(_plotly_script()),
        )
    )


def _left_out(evidence: Evidence) -> list[LeftOut]:
    return [*evidence.left_out, *evidence.selection.left_out.values()]


def _warnings(evidence: Evidence, of_selection: Sequence[str]) -> list[str]:
    warnings = [*of_selection, *evidence.record.warnings]
    if failures := evidence.failures:
        warnings.append(f"Scoring failed for {listed(failures)}. The feature table has the errors.")
    return list(dict.fromkeys(warnings))


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("lofar_spark.report", "assets"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "bytes": units.format_bytes,
        "counted": units.counted,
        "duration": format_duration,
        "gain": units.format_gain,
        "listed": listed,
        "share": units.format_share,
        "thousands": "{:,}".format,
        "money": "{:z,.2f}".format,
        "options_as_code": _options_as_code,
    }
    templates.globals["interactions_of"] = interactions_of
    templates.policies["json.dumps_kwargs"] = {"default": vars, "separators": (",", ":")}
    return templates


def _options_as_code(sentence: str) -> Markup:
    """Keeps a line from breaking between the dashes and the name of an option."""
    return Markup(re.sub(r"(?<!\S)--[a-z-]+", r"<code>\g<0></code>", str(escape(sentence))))


def _plotly_script() -> str:
    return (files("plotly") / "package_data" / "plotly.min.js").read_text(encoding="utf-8")
