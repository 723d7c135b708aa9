"""A run folder from Python: plan or rank into one, or open one, and then select and report."""

import html
import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from typing_extensions import Self, Unpack

from lofar_spark.config.decision import Prices, SelectConfig
from lofar_spark.config.file import validated
from lofar_spark.config.plan import PlanConfig
from lofar_spark.config.rank import RankConfig
from lofar_spark.config.tables import Table
from lofar_spark.decision.evidence import Evidence
from lofar_spark.progress import log
from lofar_spark.report.page import render_report, write_report
from lofar_spark.report.proposal.explanation import explanation
from lofar_spark.report.selection.export import select_and_export
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.selection import Selection, selection_file

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from lofar_spark.ranking.api import Folder, Names, RankOptions
    from lofar_spark.ranking.job import Outcome

_FRAME_STYLE = "width: 100%; height: 800px; border: 0"


class Run:
    """The commands from `plan` to `report`, as methods. Only `plan` and `rank` need Spark."""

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
        methods: "Names" = (),
        out: "Folder | None" = None,
        **settings: Unpack["RankOptions"],
    ) -> Self:
        """Ranks a DataFrame, or any INPUT of `lofar rank`, by `joint` unless `methods` say else.

        With no `out`, the run lies in a temporary folder for as long as this object lives.
        """
        from lofar_spark.ranking.api import log_warnings

        run, given, ranked = cls._new(data, out)
        values = {"label": label, "methods": methods, **settings, **given}
        with ranked(validated(RankConfig, values, "Run.rank")) as outcome:
            log_warnings(outcome)
        return run

    @classmethod
    def plan(
        cls,
        data: "DataFrame | Folder",
        label: "Names",
        *,
        max_bytes: int | str | None = None,
        max_loss: str | None = None,
        shrink: bool | None = None,
        check: bool | None = None,
        out: "Folder | None" = None,
        config: "Folder | None" = None,
        **settings: Any,
    ) -> Self:
        """Does what `lofar plan` does. The `settings` are those of `rank` and of `select`.

        An inconclusive plan raises nothing, so look at `selection.inconclusive`.
        """
        from lofar_spark import workflow

        run, given, ranked = cls._new(data, out)
        limits = {"max_bytes": max_bytes, "max_loss": max_loss}
        flags = {"label": label, **limits, "shrink": shrink, "check": check}
        loaded = PlanConfig.load(os.fspath(config) if config else None, flags | settings | given)
        proposal = workflow.plan(loaded, ranked(loaded.rank), can_train=True).proposal
        for sentence in (*proposal.undecided, *proposal.check.failures):
            log.warning("%s", sentence)
        return run

    @classmethod
    def _new(
        cls, data: "DataFrame | Folder", out: "Folder | None"
    ) -> tuple[Self, dict[str, str], "Callable[[RankConfig], AbstractContextManager[Outcome]]"]:
        """A run with no ranking yet, the settings that say where it is, and the job that ranks."""
        from lofar_spark.ranking import api, job
        from lofar_spark.sources.listing import DATAFRAME

        place = api.Workplace.of(getattr(data, "sparkSession", None), out)
        run = cls(place.folder.url)
        weakref.finalize(run, place.clear)
        if isinstance(data, str | os.PathLike):
            return run, {"input": os.fspath(data), "out": run.path}, job.ranked
        return run, {"input": DATAFRAME, "out": run.path}, partial(api.ranked_at, data, place)

    @property
    def selection(self) -> Selection:
        """The plan, as `selection.json` holds it."""
        return Selection.read(selection_file(self._folder))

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
        max_loss: str | None = None,
        retain_gain: float | None = None,
        shrink: bool = False,
        serving: bool = False,
        method: str | None = None,
        keep: str | Sequence[str] = (),
        drop: str | Sequence[str] = (),
        previous: "Folder | None" = None,
        tables: "Folder | Sequence[Table] | None" = None,
    ) -> Selection:
        """Chooses the features to keep by one of the four goals, and writes the exports."""
        limits = {"max_bytes": max_bytes, "max_loss": max_loss}
        values = {"budget": budget, **limits, "retain_gain": retain_gain}
        files = {"previous": previous, "run": self.path}
        options = {"shrink": shrink, "method": method, "keep": keep, "drop": drop, "tables": tables}
        paths = {name: file and os.fspath(file) for name, file in files.items()}
        settings = validated(
            SelectConfig, {**values, **options, **paths, "serving": serving}, "Run.select"
        )
        return select_and_export(self._folder, settings)[0]

    def explain(self, name: str) -> str:
        """Why a feature or a table is kept, shrunk or dropped, with its figures."""
        return explanation(Evidence.read(self._folder), name)

    def report(self) -> str:
        """Writes `report.html`, and returns its path."""
        return str(write_report(self._folder))
