"""Where each file of a run lies, and how it is read and written."""

import os
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from lofar_spark.errors import InputError, listed, suggestion
from lofar_spark.runs.migrations import contents
from lofar_spark.runs.migrations.originals import keep_original
from lofar_spark.runs.parts import Parts, R
from lofar_spark.runs.rankings import Ranking, ranking_command
from lofar_spark.runs.record import FORMAT_VERSION, DamagedError, RunRecord, read_versioned
from lofar_spark.runs.retrains import RETRAIN_COLUMNS, retrain_command, stored_fingerprint
from lofar_spark.storage import Location

T = TypeVar("T")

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

    @property
    def record_file(self) -> Location:
        return self.root / "run.json"

    def exists(self) -> bool:
        return self.record_file.exists()

    def read_record(self) -> RunRecord:
        file = self.record_file
        if not file.exists():
            raise InputError(
                f"{self} is not a run folder: it has no run.json.\n"
                f"Make one with: lofar rank INPUT --label LABEL --out {self}"
            )
        stored = read_versioned(file, RunRecord, "Rank into a new folder with --out.")
        return contents.record(stored, self.read_ranking)

    def write_record(self, record: RunRecord) -> None:
        record = record.model_copy(update={"format_version": FORMAT_VERSION})
        self.replace_json(self.record_file, record.model_dump_json(indent=2).encode() + b"\n")

    def replace_json(self, file: Location, content: bytes) -> None:
        """Writes a file of settings, on which the results of earlier formats may depend."""
        keep_original(file, self.private_root)
        file.write_bytes(content)

    def methods(self) -> list[str]:
        """The methods that have a ranking file here. `runs.current` says which are current."""
        names = (self.root / "rankings").files()
        return [name.removesuffix(".parquet") for name in names if name.endswith(".parquet")]

    def read_ranking(self, method: str) -> Ranking:
        methods = self.methods()
        if method not in methods:
            hint = suggestion(method, methods) or f" It has {listed(methods) or 'none yet'}."
            raise InputError(f"{self} has no ranking by {method!r}.{hint}")
        command = ranking_command(method, shlex.quote(str(self)))
        return _read_parquet(self._ranking_file(method), _as_ranking, command)

    def write_ranking(self, ranking: Ranking) -> None:
        self._ranking_file(ranking.method).write_table(ranking.stored(), write_page_checksum=True)

    def read_retrains(self) -> pa.Table:
        """All stored rows, current or not. There are none when nothing has been retrained."""
        file = self.root / "retrains.parquet"
        if not file.exists():
            return RETRAIN_COLUMNS.empty_table()
        return _read_parquet(file, _as_retrains, retrain_command([], shlex.quote(str(self))))

    def write_retrains(self, retrains: pa.Table) -> None:
        """The table must have its fingerprint, from `with_fingerprint`."""
        (self.root / "retrains.parquet").write_table(retrains, write_page_checksum=True)

    def private(self, name: str) -> Location:
        """A file or folder that only this package reads."""
        return self.private_root / name

    @property
    def private_root(self) -> Location:
        return self.root / _PRIVATE

    def sample_file(self, sample_id: str) -> Location:
        return self.private(f"sample-{sample_id}.parquet")

    def parts(self, kind: str, record: type[R]) -> Parts[R]:
        return Parts(self.private(kind), record)

    @contextmanager
    def exclusive(self, command: str) -> Iterator[None]:
        """Keeps a second `command` out of the folder. Only a disk has the locks to do so."""
        if not self.private_root.exists():
            self.private_root.make_private()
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
        """Locks the folder for `lofar rank`, and removes a new run that fails early."""
        was_missing = not self.root.exists()
        if self.root.info().is_file:
            raise InputError(f"--out names {self}, which is a file. Give a folder.")
        with self.exclusive("rank"):
            # Where there is no lock, private files may be those of another command.
            is_ours = self.root.is_local or not self.private_root.files(recursive=True)
            is_new = is_ours and not self.exists()
            try:
                yield
            except BaseException as error:
                can_resume = self.exists() and not isinstance(error, InputError)
                if is_new and not can_resume and not self.private(SCORES).files():
                    self.record_file.delete()
                    self.private_root.delete()
                    if was_missing and not self.root.files(recursive=True):
                        self.root.delete()
                raise

    def _ranking_file(self, method: str) -> Location:
        return self.root / "rankings" / f"{method}.parquet"


def _as_ranking(stored: pa.Table) -> Ranking:
    return contents.ranking(Ranking.from_stored(stored))


def _as_retrains(stored: pa.Table) -> pa.Table:
    """Raises `KeyError` or `ValueError` for a table that holds no retrains."""
    stored_fingerprint(stored)
    retrains = contents.retrains(stored)
    retrains.select(RETRAIN_COLUMNS.names)
    return retrains


def _read_parquet(file: Location, parse: Callable[[pa.Table], T], command: str) -> T:
    content = file.in_memory()
    try:
        table = pq.ParquetFile(content, page_checksum_verification=True).read()
        table.validate(full=True)
        return parse(table)
    except (pa.ArrowException, OSError, ValueError, KeyError):
        raise DamagedError(f"{file} is damaged.\nRun: {command}") from None
