"""Puts the page together: the plan, then its tables and features, then what else has data."""

import re
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from lofar_spark.config.decision import Prices
from lofar_spark.decision import units
from lofar_spark.decision.costs import recurring_costs
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.progress import log
from lofar_spark.report import method_charts, quality_charts
from lofar_spark.report.feature_table import decisions, feature_columns, table_columns
from lofar_spark.report.proposal.summary import TERMS, Proposal
from lofar_spark.report.selection.explained import stored_or_suggested
from lofar_spark.runs.current import LeftOut
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.rankings import MEASURED, MODEL_MEASURED, is_trained
from lofar_spark.runs.record import FORMAT_VERSION
from lofar_spark.runs.retrains import SELECTION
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
    proposal = Proposal.of(selection, evidence)
    sizes = TableSizes(selection.tables, selection.estimated_tables)
    left_out = [result.sentence() for result in _left_out(evidence)]
    warnings = [*left_out, *selection.warnings, *evidence.record.warnings]
    charts = {"frontier": quality_charts.frontier_charts(selection)}
    if is_comparison := _compares_methods(evidence):
        charts |= {
            "quality": quality_charts.gain_by_budget(evidence, sizes),
            "storage": quality_charts.gain_by_storage(evidence, sizes),
            "overlap": method_charts.overlap_charts(evidence),
            "gates": method_charts.gate_charts(evidence),
        }
    has_costs = is_comparison or prices.any_given
    page = _templates().get_template("page.html")
    return page.render(
        format_version=FORMAT_VERSION,
        evidence=evidence,
        input_name=Location(evidence.record.input.location).name,
        selection=selection,
        is_stored=evidence.selection.current is not None,
        stale_selection=[result.sentence() for result in evidence.selection.left_out.values()],
        proposal=proposal,
        terms=TERMS,
        warnings=[w for w in dict.fromkeys(warnings) if w not in proposal.alarms + proposal.hurt],
        feature_columns=feature_columns(evidence, selection),
        table_columns=table_columns(selection),
        decisions=decisions(selection),
        joint=evidence.all_scores.get(JOINT),
        incremental=evidence.all_scores.get(INCREMENTAL),
        charts={name: own for name, own in charts.items() if own},
        prices=prices,
        costs=recurring_costs(evidence, sizes, prices, selection) if has_costs else [],
        plotly=Markup(_plotly_script() if any(charts.values()) else ""),
    )


def _compares_methods(evidence: Evidence) -> bool:
    """Whether the user has retrained several budgets, or ranked by a trained method."""
    trained = set(filter(is_trained, evidence.rankings)) - {MEASURED, MODEL_MEASURED}
    return bool(trained or set(evidence.retrains.methods) - {SELECTION})


def _left_out(evidence: Evidence) -> list[LeftOut]:
    return [*evidence.left_out, *evidence.selection.left_out.values()]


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
        "cost": units.format_cost,
        "counted": units.counted,
        "duration": format_duration,
        "gain": units.format_gain,
        "share": units.format_share,
        "thousands": "{:,}".format,
        "money": "{:,.2f}".format,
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
