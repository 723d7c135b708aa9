"""The one reader of a run's results. It leaves out, and names, what is stale or damaged."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import pyarrow as pa
from typing_extensions import Self

from lofar_spark.errors import InputError, listed
from lofar_spark.runs.fingerprints import Fingerprint, in_words
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.migrations.format_1 import Fingerprinter
from lofar_spark.runs.rankings import Ranking, Stage, is_trained, ranking_command
from lofar_spark.runs.record import DamagedError, RunRecord
from lofar_spark.runs.retrains import (
    RETRAIN_COLUMNS,
    UNRANKED_METHODS,
    retrain_command,
    stored_fingerprint,
)
from lofar_spark.runs.selection import Selection, selection_file
from lofar_spark.runs.shards import Shards

T = TypeVar("T")

EARLIER_RANKING = "was made from an earlier ranking"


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
            try:
                ranking = self._fingerprinter.ranking(self.run.read_ranking(method))
                problem = self._ranking_problem(ranking, current)
            except DamagedError as error:
                problem = error.problem
            if problem:
                command = ranking_command(method, "RUN")
                command = self._after_prepare(command) if is_trained(method) else command
                left_out[method] = LeftOut(f"rankings/{method}.parquet", problem, command)
            else:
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
            table = self.stored_retrains()
        except DamagedError as error:
            return self._without_retrains(error.problem, [])
        rows = table.to_pylist()
        if rows and (problem := self._problem(stored_fingerprint(table))):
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
        if not (file := selection_file(self.run)).exists():
            return Checked(None, {})
        try:
            selection = Selection.read(file)
            if (ranking := self.rankings.current.get(selection.method)) is None:
                return without_selection(EARLIER_RANKING)
            selection = self._fingerprinter.selection(selection, ranking)
        except InputError:
            return without_selection("cannot be read")
        problem = self._problem(selection.fingerprint)
        return without_selection(problem) if problem else Checked(selection, {})

    def stored_retrains(self) -> pa.Table:
        """All rows, current or not, with their fingerprint."""
        return self._fingerprinter.retrains(self.run.read_retrains())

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

    @cached_property
    def shards(self) -> Shards | None:
        """None if the run has no current ones."""
        with suppress(InputError):
            return Shards.of(self.run, self.record)
        return None

    @cached_property
    def _fingerprinter(self) -> Fingerprinter:
        return Fingerprinter(self.run)

    def _problem(self, fingerprint: Fingerprint | None) -> str | None:
        """A result that was written with no fingerprint depends on no input."""
        if fingerprint is None:
            return None
        if changed := fingerprint.changed_in(self.record):
            return f"was made before the run's {in_words(changed)} changed"
        if fingerprint.shards and self.shards and fingerprint.shards != self.shards.manifest.id:
            return "was made before lofar prepare changed the shards"
        return None

    def _ranking_problem(self, ranking: Ranking, current: Mapping[str, Ranking]) -> str | None:
        if problem := self._problem(ranking.provenance.fingerprint):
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
