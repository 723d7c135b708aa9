"""What a peer is given, and how it answers. It loads nothing that would count against the peer."""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

CORES = 2
FIT, SCORE = 0, 1
PLACEHOLDER = -1


@dataclass(frozen=True)
class Assignment:
    """`split` holds `role`, `y`, `file` (an index) and `position` for each row, in order."""

    files: list[str]
    split: str
    ks: dict[str, int]
    answer: Path

    @classmethod
    def from_arguments(cls) -> "Assignment":
        logs, folder = (Path(argument).absolute() for argument in sys.argv[1:3])
        return cls(
            files=sorted(map(str, logs.glob("*.parquet"))),
            split=str(folder / "split.parquet"),
            ks=json.loads((folder / "k.json").read_text()),
            answer=folder / "answer.json",
        )

    def answer_with(self, work: Callable[[], dict[str, float]]) -> None:
        started = time.perf_counter()
        scores = work()
        stages = {"score": time.perf_counter() - started}
        self.answer.write_text(json.dumps({"scores": scores, "stages": stages}))

    def answer_by_feature(self, score: Callable[[str, int], float]) -> None:
        """A feature for each core at a time, which is quicker than all cores on one feature."""
        with ThreadPoolExecutor(CORES) as pool:
            self.answer_with(
                lambda: dict(zip(self.ks, pool.map(score, self.ks, self.ks.values()), strict=True))
            )
