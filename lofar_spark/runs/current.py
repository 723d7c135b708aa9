"""The one reader of a run's results. It leaves out, and names, what is stale or damaged."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import pyarrow as pa

from lofar_spark.errors import InputError, listed
from lofar_spark.runs.fingerprints import Fingerprint, in_words
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.format_1 import Format1
from lofar_spark.runs.rankings import Ranking, Stage, is_trained, ranking_command
from lofar_spark.runs.record import DamagedError, RunRecord
from lofar_spark.runs.retrains import (
    RETRAIN_COLUMNS,
    UNRANKED_METHODS,
    retrain_command,
    stored_fingerprint,
)
from lofar_spark.runs.selection import Selection, stored_selection
from lofar_spark.runs.shards import Shards

T = TypeVar("T")

EARLIER_RANKING = "was made from an earlier ranking"
_SETTINGS_ARE_LOST = "was made with settings that the folder no longer has"


@dataclass(frozen=True)
class LeftOut:
    """A result that is not used. In `command`, which makes it again, RUN stands for the folder.

    If only some rows of a file are left out, `methods` says whose.
    """

    subject: str
    problem: str
    command: str
    methods: tuple[str, ...] = ()

    def sentence(self, run: RunFolder | None = None) -> str:
        """Without `run` it holds no path, as a report must."""
        command = self.command.replace(" RUN", f" {shlex.quote(str(run))}") if run else self.command
        return f"{self.subject} {self.problem}, so it is left out. Run: {command}"


@dataclass(frozen=True)
class Checked(Generic[T]):
    """What is current of one kind of result, and what was left out of it."""

    current: T
    left_out: Mapping[str, LeftOut]


def current_rankings(run: RunFolder, record: RunRecord | None = None) -> dict[str, Ranking]:
    """The rankings that match `record`, or else the stored `run.json`, by method."""
    return Results.of(run, record).rankings.current


@dataclass(frozen=True, eq=False)
class Results:
    """Compares each stored result's fingerprint with `record`. It reads each file once."""

    run: RunFolder
    record: RunRecord

    @classmethod
    def of(cls, run: RunFolder, record: RunRecord | None = None) -> Self:
        return cls(run, record or run.read_record())

    @cached_property
    def rankings(self) -> Checked[dict[str, Ranking]]:
        current: dict[str, Ranking] = {}
        left_out = {}
        # A first stage has a shorter name than the ranking that is staged on it.
        for method in sorted(self.run.methods(), key=len):
            ranking = None
            with suppress(DamagedError):
                ranking = self.run.read_ranking(method)
            problem = self._ranking_problem(ranking, current) if ranking else "is damaged"
            if problem:
                command = ranking_command(method, "RUN")
                command = self._after_prepare(command) if is_trained(method) else command
                left_out[method] = LeftOut(f"rankings/{method}.parquet", problem, command)
            elif ranking:
                current[method] = ranking
        return Checked(dict(sorted(current.items())), left_out)

    def ranking(self, method: str) -> Ranking:
        """Raises an error that says what to run, if this ranking is missing or left out."""
        if left_out := self.rankings.left_out.get(method):
            raise InputError(left_out.sentence(self.run))
        return self.rankings.current.get(method) or self.run.read_ranking(method)

    @cached_property
    def retrains(self) -> Checked[pa.Table]:
        """The rows that were trained on the present inputs, on sets that a ranking still picks."""
        try:
            table = self.run.read_retrains()
        except DamagedError:
            return self._without_retrains("is damaged", [])
        rows = table.to_pylist()
        if rows and (problem := self._problem(self.retrains_fingerprint(table))):
            return self._without_retrains(problem, rows)
        is_current = [self.picks(row["method"], row["label"], row["features"]) for row in rows]
        stale = [row for row, keep in zip(rows, is_current, strict=True) if not keep]
        if not stale:
            return Checked(table, {})
        methods = tuple(sorted({row["method"] for row in stale}))
        left_out = LeftOut(
            f"The part of retrains.parquet for {listed(methods)}",
            "followed an earlier ranking",
            self._after_prepare(retrain_command(stale, "RUN")),
            methods,
        )
        return Checked(table.filter(is_current), {"retrains": left_out})

    @cached_property
    def selection(self) -> Checked[Selection | None]:
        try:
            selection = stored_selection(self.run)
        except InputError:
            return without_selection("cannot be read")
        if selection is None:
            return Checked(None, {})
        if (ranking := self.rankings.current.get(selection.method)) is None:
            return without_selection(EARLIER_RANKING)
        fingerprint = selection.fingerprint
        if fingerprint is None and self._format_1:
            inputs = self.ranking_fingerprint(ranking)
            fingerprint = self._format_1.of_selection(selection, inputs.inputs if inputs else ())
        problem = self._problem(fingerprint)
        return without_selection(problem) if problem else Checked(selection, {})

    def picks(self, method: str, label: str, features: Sequence[str] | None) -> bool:
        """Whether these are the best features of a current ranking, if the method has rankings."""
        if method in UNRANKED_METHODS:
            return True
        chosen, order = set(features or ()), self.trainable_order(method, label)
        return bool(order) and chosen == set(order[: len(chosen)])

    def trainable_order(self, method: str, label: str) -> list[str]:
        """A current ranking's features, best first, without those that may leak."""
        ranking, leaks = self.rankings.current.get(method), set(self.record.leaks)
        return [f for f in (ranking.orders.get(label, []) if ranking else []) if f not in leaks]

    def ranking_fingerprint(self, ranking: Ranking) -> Fingerprint | None:
        """A ranking that was written with no fingerprint depends on no input."""
        if ranking.provenance.format_version == 1:
            return self._format_1.of_ranking(ranking) if self._format_1 else None
        return ranking.provenance.fingerprint or Fingerprint.of(self.record, ())

    def retrains_fingerprint(self, table: pa.Table) -> Fingerprint | None:
        if fingerprint := stored_fingerprint(table):
            return fingerprint
        return self._format_1.of_retrains(table) if self._format_1 else None

    @cached_property
    def shards(self) -> Shards | None:
        """None if the run has no current ones."""
        with suppress(InputError):
            return Shards.of(self.run, self.record)
        return None

    @cached_property
    def _format_1(self) -> Format1 | None:
        return Format1.of(self.run)

    def _problem(self, fingerprint: Fingerprint | None) -> str | None:
        if fingerprint is None:
            return _SETTINGS_ARE_LOST
        if changed := fingerprint.changed_in(self.record):
            return f"was made before the run's {in_words(changed)} changed"
        if fingerprint.shards and self.shards and fingerprint.shards != self.shards.manifest.id:
            return "was made before lofar prepare changed the shards"
        return None

    def _ranking_problem(self, ranking: Ranking, current: Mapping[str, Ranking]) -> str | None:
        if problem := self._problem(self.ranking_fingerprint(ranking)):
            return problem
        if gone := sorted(ranking.features.difference(self.record.columns.features)):
            return f"ranks {listed(gone)}, which the run no longer has"
        if stage := Stage.of(ranking.method):
            first = current[stage.first].orders if stage.first in current else {}
            for label, order in ranking.orders.items():
                allowed = [f for f in first.get(label, []) if f not in self.record.leaks]
                if set(order) != set(allowed[: stage.count]):
                    return f"took its candidates from an earlier {stage.first} ranking"
        return None

    def _without_retrains(
        self, problem: str, rows: Iterable[Mapping[str, Any]]
    ) -> Checked[pa.Table]:
        command = self._after_prepare(retrain_command(rows, "RUN"))
        left_out = LeftOut("retrains.parquet", problem, command)
        return Checked(RETRAIN_COLUMNS.empty_table(), {"retrains": left_out})

    def _after_prepare(self, command: str) -> str:
        return command if self.shards else f"lofar prepare RUN && {command}"


def without_selection(problem: str) -> Checked[Selection | None]:
    left_out = LeftOut("selection.json", problem, "lofar select RUN, with your goal")
    return Checked(None, {"selection": left_out})
