"""A run folder from Python: rank into one or open one, and then select and report."""

import html
import os
import shutil
import weakref
from collections.abc import Sequence
from tempfile import mkdtemp
from typing import TYPE_CHECKING, Any, Self, Unpack

import pandas as pd

from lofar_spark.config.decision import Prices, SelectConfig
from lofar_spark.config.file import validated
from lofar_spark.config.rank import RankConfig
from lofar_spark.config.tables import Table
from lofar_spark.decision.evidence import Evidence
from lofar_spark.decision.proposal.explanation import explanation
from lofar_spark.decision.selection.export import export_selection
from lofar_spark.decision.selection.select import select_features
from lofar_spark.progress import log
from lofar_spark.report.page import render_report, write_report
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.selection import Selection

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from lofar_spark.ranking.api import Folder, Names, RankOptions

_FRAME_STYLE = "width: 100%; height: 800px; border: 0"


class Run:
    """The commands from `rank` to `report`, as methods. Only `rank` needs Spark."""

    def __init__(self, path: "Folder") -> None:
        self._folder = RunFolder.at(path)

    def __repr__(self) -> str:
        return f"Run.open({self.path!r})"

    def _repr_html_(self) -> str:
        """A notebook shows the report, in a frame that keeps its styles and scripts to itself."""
        page = html.escape(render_report(Evidence.read(self._folder), Prices()))
        return f'<iframe sandbox="allow-scripts" style="{_FRAME_STYLE}" srcdoc="{page}"></iframe>'

    @classmethod
    def open(cls, path: "Folder") -> Self:
        run = cls(path)
        run._folder.read_record()
        return run

    @classmethod
    def rank(
        cls,
        data: "DataFrame | Folder",
        label: "Names",
        *,
        methods: "Names" = ("lofar", "coverage"),
        out: "Folder | None" = None,
        **settings: Unpack["RankOptions"],
    ) -> Self:
        """Ranks a DataFrame, or any INPUT of `lofar rank`.

        With no `out`, the run lies in a temporary folder for as long as this object lives.
        """
        from lofar_spark.ranking import api, job

        run = cls(out or mkdtemp(prefix="lofar-"))
        if out is None:
            weakref.finalize(run, shutil.rmtree, run.path, ignore_errors=True)
        values: dict[str, Any] = {"label": label, "methods": methods, **settings}
        if isinstance(data, str | os.PathLike):
            values |= {"input": os.fspath(data), "out": run.path}
            api.log_warnings(job.rank(validated(RankConfig, values, "Run.rank")))
        else:
            api.rank_into(data, run.path, out is not None, values)
        return run

    @property
    def path(self) -> str:
        return str(self._folder)

    def ranking(self, method: str | None = None) -> pd.DataFrame:
        """A row for each label and feature. The default is `joint` if the run has it."""
        evidence = Evidence.read(self._folder)
        frame: pd.DataFrame = evidence.rankings[evidence.scores(method).method].table.to_pandas()
        return frame

    def select(
        self,
        *,
        budget: int | None = None,
        max_bytes: int | str | None = None,
        retain_gain: float | None = None,
        shrink: bool = False,
        method: str | None = None,
        keep: str | Sequence[str] = (),
        drop: str | Sequence[str] = (),
        previous: "Folder | None" = None,
        tables: "Folder | Sequence[Table] | None" = None,
    ) -> Selection:
        """Chooses the features to keep by one of the three goals, and writes the exports."""
        values = {"budget": budget, "max_bytes": max_bytes, "retain_gain": retain_gain}
        files = {"previous": previous, "run": self.path}
        options = {"shrink": shrink, "method": method, "keep": keep, "drop": drop, "tables": tables}
        paths = {name: file and os.fspath(file) for name, file in files.items()}
        settings = validated(SelectConfig, {**values, **options, **paths}, "Run.select")
        evidence = Evidence.read(self._folder)
        selection = select_features(evidence, settings)
        left_out = (result.sentence(self._folder) for result in evidence.left_out)
        for warning in (*left_out, *selection.warnings):
            log.warning("%s", warning)
        export_selection(evidence, selection)
        return selection

    def explain(self, name: str) -> str:
        """Why a feature or a table is kept, shrunk or dropped, with its figures."""
        return explanation(Evidence.read(self._folder), name)

    def report(self) -> str:
        """Writes `report.html`, and returns its path."""
        return str(write_report(self._folder))
