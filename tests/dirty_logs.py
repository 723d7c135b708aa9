"""Logs with one fault each. In all, `item` and `site` predict `click`, and `noise` does not."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lofar_spark.runs.sample import Sample, SampleFacts

START, DAY = 1_767_225_600, 86_400


@dataclass
class Log:
    """Rows in order of time. A fault adds to the `logits`, before the clicks are drawn."""

    rows: int = 20_000
    days: float = 10
    seed: int = 0
    base: float = -1.5

    def __post_init__(self):
        self.random = random = np.random.default_rng(self.seed)
        self.seconds = START + np.sort(random.integers(self.days * DAY, size=self.rows))
        self.logits = np.full(self.rows, self.base, float)
        self.columns = {
            "item": self.ids(100, 0.6),
            "site": self.ids(10, 0.6),
            "noise": self.ids(40),
        }

    @property
    def day(self):
        return (self.seconds - START) / DAY

    def ids(self, count, effect=0.0):
        return self.with_effect(self.random.integers(count, size=self.rows), effect)

    def with_effect(self, ids, effect):
        self.logits += effect * self.random.normal(size=ids.max() + 1)[ids]
        return ids

    def living(self, seconds, at_once, effect):
        """IDs that each live this long, of which so many are alive at a time."""
        lane = self.random.integers(at_once, size=self.rows)
        turn = (self.seconds - START + lane * seconds // at_once) // seconds
        return self.with_effect(turn * at_once + lane, effect)

    def clicks(self):
        draws = np.random.default_rng([self.seed, 1]).random(self.rows)
        return (draws < 1 / (1 + np.exp(-self.logits))).astype(np.int8)

    def frame(self, **columns):
        return pd.DataFrame(self.columns | {"click": self.clicks()} | columns)

    def sample(self, clicks=None, is_by_time=True):
        """The whole log, as the audit sees it."""
        roles = np.searchsorted([0.64, 0.8, 0.9], np.arange(self.rows) / self.rows, "right")
        return Sample(
            facts=SampleFacts(input_rows=self.rows, unlabelled={"click": 0}, cutoffs={}),
            labels={"click": self.clicks() if clicks is None else clicks.astype(np.int8)},
            roles=(roles if is_by_time else self.random.permutation(roles)).astype(np.int8),
            fingerprints=np.arange(self.rows),
            times=self.seconds.astype(float) if is_by_time else None,
        )


def saved(frame, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (frame.to_csv if path.suffix == ".csv" else frame.to_parquet)(path, index=False)
    return path
