"""What is timed: `lofar rank`, the floor and the peers, each as a process on generated logs."""

import json
import shutil
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.measure import Measurement, measure
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.sample import read_sample
from lofar_spark.sources.generated import AdLogs

LABEL = "click"


@dataclass(frozen=True)
class Logs:
    """`links` makes a source that many times as long, by giving each file that many names.

    `files` cuts the rows into that many files. With `lists`, only so many features stay lists,
    and the others keep their first ID.
    """

    rows: int
    features: int
    string_ids: bool = False
    links: int = 1
    files: int | None = None
    users: int = 0
    lists: int | None = None
    hashed: bool = False

    @property
    def planted(self) -> AdLogs:
        lists = self.features - 2 * bool(self.users)
        return AdLogs(
            self.rows, lists, string_ids=self.string_ids, users=self.users, hashed=self.hashed
        )

    def folder(self, work: Path) -> Path:
        """Writes the logs the first time that they are asked for."""
        options = {"strings": self.string_ids, "hashed": self.hashed}
        options[f"{self.lists}-lists"] = self.lists is not None
        options |= {f"{self.files}-files": self.files, f"{self.users}-users": self.users}
        suffix = "".join(f"-{name}" for name, is_set in options.items() if is_set)
        folder = work / f"logs-{self.rows}x{self.features}{suffix}"
        if not (folder / "_SUCCESS").exists():
            print(f"Generating {folder}", flush=True)
            folder.mkdir(parents=True, exist_ok=True)
            for number, table in enumerate(self._tables()):
                pq.write_table(table, folder / f"part-{number:05}.parquet")
            (folder / "_SUCCESS").touch()
        return folder if self.links == 1 else self._linked(folder)

    def _tables(self) -> Iterator[pa.Table]:
        for table in self.planted.tables():
            if self.lists is not None:
                table = _with_scalars(table, self.lists)
            length = self.rows // self.files if self.files else len(table)
            yield from (table.slice(start, length) for start in range(0, len(table), length))

    def _linked(self, original: Path) -> Path:
        folder = original.with_name(f"{original.name}-times-{self.links}")
        folder.mkdir(exist_ok=True)
        for file in original.glob("*.parquet"):
            for number in range(self.links):
                if not (link := folder / f"{number}-{file.name}").exists():
                    link.hardlink_to(file)
        return folder


def _with_scalars(table: pa.Table, lists: int) -> pa.Table:
    places = [place for place, field in enumerate(table.schema) if pa.types.is_list(field.type)]
    for place in places[lists:]:
        first = pc.list_slice(table[place], 0, 1, return_fixed_size_list=True).combine_chunks()
        table = table.set_column(place, table.column_names[place], first.values)
    return table


@dataclass(frozen=True)
class Floor:
    logs: Logs

    def measure(self, work: Path) -> Measurement:
        return measure([sys.executable, "-m", "benchmarks.floor", self.logs.folder(work)])


@dataclass(frozen=True)
class Rank:
    """`lofar rank --methods lofar`, from nothing. `run` names a folder that stays for a turn."""

    logs: Logs
    sample: int
    labels: tuple[str, ...] = (LABEL,)
    master: str = "local[2]"
    options: tuple[str, ...] = ()
    run: str = "run"
    environment: tuple[str, ...] = ()

    def measure(self, work: Path) -> Measurement:
        return self.measure_on(self.logs.folder(work), work)

    def measure_on(self, logs: Path, work: Path) -> Measurement:
        shutil.rmtree(work / self.run, ignore_errors=True)
        found = measure(
            [
                *("env", *self.environment),
                *(Path(sys.executable).with_name("lofar"), "rank", logs, "--out", work / self.run),
                *(f"--label={label}" for label in self.labels),
                *("--exclude", "conversion", "--sample", self.sample, "--master", self.master),
                # The peers implement the paper's method and its random split.
                *("--methods", "lofar", "--time", "none", *self.options),
            ]
        )
        run = RunFolder.at(work / self.run)
        stages = {name: timing.wall_seconds for name, timing in run.read_record().stages.items()}
        ranking = run.read_ranking("lofar").of(LABEL)
        scores = dict(zip(ranking["feature"], ranking["score"], strict=True))
        stored = sum(file.size for file in run.private("").files(recursive=True).values())
        return found.model_copy(update={"stages": stages, "scores": scores, "stored_bytes": stored})


@dataclass(frozen=True)
class Peer:
    """A module of `benchmarks.peers`, on every `step`th feature.

    It is handed the split and each feature's K from a run of `like`.
    """

    module: str
    like: Rank
    step: int = 1
    options: tuple[object, ...] = ()

    @property
    def logs(self) -> Logs:
        return self.like.logs

    def measure(self, work: Path) -> Measurement:
        run = RunFolder.at(work / self.like.run)
        sample = read_sample(run.sample_file(run.read_record().sample_id))
        split = {"role": sample.roles, "y": sample.labels[LABEL]}
        split |= {"file": sample.files, "position": sample.positions}
        ranking = run.read_ranking("lofar").of(LABEL)
        ks = sorted(zip(ranking["feature"], map(int, ranking["k"]), strict=True))

        folder = work / "peer"
        folder.mkdir(exist_ok=True)
        pq.write_table(pa.table(split), folder / "split.parquet")
        (folder / "k.json").write_text(json.dumps(dict(ks[:: self.step])))
        module = f"benchmarks.peers.{self.module}"
        logs = self.logs.folder(work)
        found = measure([sys.executable, "-m", module, logs, folder, *self.options])
        return found.model_copy(update=json.loads((folder / "answer.json").read_text()))


Contender = Floor | Rank | Peer
