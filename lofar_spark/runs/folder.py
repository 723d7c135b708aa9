"""Where each file of a run lies, and how it is read and written."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa
from filelock import FileLock, Timeout

from lofar_spark.errors import InputError, listed, suggestion
from lofar_spark.runs.parts import Parts, R
from lofar_spark.runs.rankings import Ranking
from lofar_spark.runs.record import FORMAT_VERSION, RunRecord
from lofar_spark.runs.retrains import RETRAIN_COLUMNS
from lofar_spark.storage import Location

SCORES = "scores"
_PRIVATE = "_lofar"


@dataclass(frozen=True)
class RunFolder:
    root: Location

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> "RunFolder":
        return cls(Location.parse(path))

    def __str__(self) -> str:
        return str(self.root)

    def exists(self) -> bool:
        return (self.root / "run.json").exists()

    def read_record(self) -> RunRecord:
        file = self.root / "run.json"
        if not file.exists():
            raise InputError(
                f"{self} is not a run folder: it has no run.json.\n"
                f"Make one with: lofar rank INPUT --label LABEL --out {self}"
            )
        try:
            document = json.loads(file.read_bytes())
            if (version := document["format_version"]) <= FORMAT_VERSION:
                return RunRecord.model_validate(document)
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is damaged, or was not written by lofar rank.") from None
        raise InputError(
            f"{self} has format version {version}, and this release reads up to "
            f"{FORMAT_VERSION}.\nUpgrade lofar-spark to open it."
        )

    def write_record(self, record: RunRecord) -> None:
        (self.root / "run.json").write_bytes(record.model_dump_json(indent=2).encode() + b"\n")

    def methods(self) -> list[str]:
        """The methods that have a ranking here."""
        names = (self.root / "rankings").files()
        return [name.removesuffix(".parquet") for name in names if name.endswith(".parquet")]

    def read_ranking(self, method: str) -> Ranking:
        methods = self.methods()
        if method not in methods:
            hint = suggestion(method, methods) or f" It has {listed(methods) or 'none yet'}."
            raise InputError(f"{self} has no ranking by {method!r}.{hint}")
        return Ranking.from_stored(self._ranking_file(method).read_table())

    def write_ranking(self, ranking: Ranking) -> None:
        self._ranking_file(ranking.method).write_table(ranking.stored())

    def read_retrains(self) -> pa.Table:
        """It has no rows when nothing has been retrained."""
        file = self.root / "retrains.parquet"
        return file.read_table() if file.exists() else RETRAIN_COLUMNS.empty_table()

    def write_retrains(self, retrains: pa.Table) -> None:
        (self.root / "retrains.parquet").write_table(retrains.cast(RETRAIN_COLUMNS))

    def private(self, name: str) -> Location:
        """A file or folder that only this package reads."""
        return self.root / _PRIVATE / name

    def sample_file(self, sample_id: str) -> Location:
        return self.private(f"sample-{sample_id}.parquet")

    def parts(self, kind: str, record: type[R]) -> Parts[R]:
        return Parts(self.private(kind), record)

    @contextmanager
    def exclusive(self, command: str) -> Iterator[None]:
        """Keeps a second `command` out of the folder. An object store has no locks to do so."""
        if not self.root.is_local:
            yield
            return
        try:
            held = FileLock(str(self.private(f"{command}.lock"))).acquire(blocking=False)
        except Timeout:
            raise InputError(
                f"another {command!r} is at work in {self}.\nWait until it ends, then run again."
            ) from None
        with held:
            yield

    @contextmanager
    def started(self) -> Iterator[None]:
        """Holds the folder for `lofar rank`. A new run that fails early leaves no trace."""
        was_missing = not self.root.exists()
        if self.root.info().is_file:
            raise InputError(f"--out names {self}, which is a file. Give a folder.")
        with self.exclusive("rank"):
            # Where there is no lock, private files may be those of another command.
            is_ours = self.root.is_local or not (self.root / _PRIVATE).files(recursive=True)
            is_new = is_ours and not self.exists()
            try:
                yield
            except BaseException as error:
                can_resume = self.exists() and not isinstance(error, InputError)
                if is_new and not can_resume and not self.private(SCORES).files():
                    (self.root / "run.json").delete()
                    (self.root / _PRIVATE).delete()
                    if was_missing and not self.root.files(recursive=True):
                        self.root.delete()
                raise

    def _ranking_file(self, method: str) -> Location:
        return self.root / "rankings" / f"{method}.parquet"
