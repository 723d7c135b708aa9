"""Puts the page together: the recommendation, the charts, the costs and the features."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from lofar_spark.config.decision import Prices, SelectSettings
from lofar_spark.decision import units
from lofar_spark.decision.costs import recurring_costs
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.selection import verdict
from lofar_spark.decision.selection.select import leak_warnings, select_features
from lofar_spark.decision.sizes import TableSizes
from lofar_spark.errors import InputError, listed
from lofar_spark.progress import log
from lofar_spark.report import quality_charts, ranking_charts
from lofar_spark.report.feature_table import feature_columns
from lofar_spark.runs.current import LeftOut
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.interactions import interactions_of
from lofar_spark.runs.record import FORMAT_VERSION
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.runs.selection import Selection
from lofar_spark.storage import Location

SUGGESTED_RETAINED_GAIN = 0.99
CONCLUSIVE_SCORE = 0.9


def write_report(run: RunFolder, prices: Prices | None = None) -> Location:
    """Writes `report.html`. The same run folder always gives the same bytes."""
    file = run.root / "report.html"
    evidence = Evidence.read(run)
    file.write_bytes(render_report(evidence, prices or Prices()).encode())
    for result in _left_out(evidence):
        log.warning("%s", result.sentence(run))
    return file


def render_report(evidence: Evidence, prices: Prices) -> str:
    stored, left_out = evidence.selection.current, [r.sentence() for r in _left_out(evidence)]
    selection = stored or _suggestion(evidence)
    scores = evidence.scores(selection.method)
    sizes = TableSizes(selection.tables, selection.estimated_tables)
    leaks = leak_warnings(evidence, selection.keep)
    return (
        _templates()
        .get_template("page.html")
        .render(
            format_version=FORMAT_VERSION,
            evidence=evidence,
            record=evidence.record,
            input_name=Location(evidence.record.input.location).name,
            selection=selection,
            is_stored=stored is not None,
            recommendation=verdict.recommendation(selection),
            basis=verdict.basis(selection, evidence),
            check=verdict.check(selection, evidence),
            leaks=leaks,
            warnings=_warnings(evidence, [*left_out, *selection.warnings]),
            scores=scores,
            sizes=sizes,
            ranking=ranking_charts.ranking_charts(scores, selection),
            related=evidence.all_scores.get(JOINT),
            incremental=evidence.all_scores.get(INCREMENTAL),
            gain_by_budget=quality_charts.gain_by_budget(evidence, sizes),
            overlap=ranking_charts.overlap_charts(evidence),
            gain_by_storage=quality_charts.gain_by_storage(evidence, sizes),
            score_by_storage=quality_charts.score_by_storage(scores, sizes, selection),
            gates=ranking_charts.gate_charts(evidence),
            prices=prices,
            costs=recurring_costs(evidence, sizes, prices),
            feature_columns=feature_columns(evidence, selection, sizes),
            plotly=Markup(_plotly_script()),
        )
    )


def _left_out(evidence: Evidence) -> list[LeftOut]:
    return [*evidence.left_out, *evidence.selection.left_out.values()]


def _suggestion(evidence: Evidence) -> Selection:
    """Selects by the retrains if they are conclusive, and otherwise by the noise floor."""
    with suppress(InputError):
        by_gain = select_features(evidence, SelectSettings(retain_gain=SUGGESTED_RETAINED_GAIN))
        if by_gain.drop and not by_gain.inconclusive:
            return by_gain
    by_noise = select_features(evidence, SelectSettings())
    kept = (label.score_kept for label in by_noise.labels.values() if label.score_kept is not None)
    # In a small sample the floor is high, and much of what lies under it may be real.
    return by_noise.model_copy(update={"inconclusive": min(kept, default=1) < CONCLUSIVE_SCORE})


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
        "duration": units.format_duration,
        "listed": listed,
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
