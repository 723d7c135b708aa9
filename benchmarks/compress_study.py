"""`compress` on three public logs and three models. compress_study.md has the results.

python -m benchmarks.compress_study FOLDER
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import typer
from torch import nn

from benchmarks.own_models import DeepFM, Log, Ours, Stock, log_loss, losses, train
from benchmarks.study_tables import markdown
from lofar_training import compress

LOGS = {
    "kuairand_pure": ("is_click", "time_ms"),
    "ml1m": ("label", None),
    "groceries": ("bought", "time"),
}
_OTHER_OUTCOMES = (
    "is_like",
    "long_view",
    "is_follow",
    "is_comment",
    "is_forward",
    "is_hate",
    "is_profile_enter",
)
_NO_IDS = (
    "timestamp",
    "split",
    "basket_id",
    "duration_ms",
    "follow_user_num",
    "fans_user_num",
    "friend_user_num",
    "register_days",
)
_CASES = (1, "10%"), (3, "10%"), (3, "3%"), (3, "1%")
"""How many times as many rows as IDs the tables have, and the limit."""


def read(folder: Path, name: str) -> Log:
    file, (label, time) = str(folder / f"{name}.parquet"), LOGS[name]
    others = {label, time, *_OTHER_OUTCOMES, *_NO_IDS}
    features = [
        own.name
        for own in pq.read_schema(file)
        if own.name not in others and "float" not in str(own.type) and own.type != "double"
    ]
    return Log.read(file, label, features, time)


def with_more_rows(model: nn.Module, log: Log, times: int) -> nn.Module:
    """The same model with larger tables, whose added rows were never trained."""
    larger = type(model)({name: times * rows for name, rows in log.rows.items()})
    for name, weights in larger.state_dict().items():
        weights[: len(model.state_dict()[name])] = model.state_dict()[name]
    return larger


def cells(model: nn.Module, log: Log) -> Iterator[str]:
    """The share of the gain that is kept on test rows, as stated, and by the best alternative."""

    def loss_and_gain(batches: list) -> tuple[float, float]:
        rate, loss = float(torch.cat([y for _, y in batches]).mean()), losses(model, batches).mean()
        return loss, -(rate * np.log(rate) + (1 - rate) * np.log1p(-rate)) - loss

    (loss, gain), stating = loss_and_gain(log.test), loss_and_gain(log.validation[1::2])
    for times, limit in _CASES:
        larger = with_more_rows(model, log, times)
        small, plan = compress(
            larger, log.validation, log_loss, max_bytes=limit, inputs=log.training
        )
        best = min(own.rise.value for own in plan.alternatives if own.rise)
        stated, simple = (1 - rise * stating[0] / stating[1] for rise in (plan.rise.value, best))
        kept = 1 - (losses(small, log.test).mean() - loss) / gain
        yield f"{kept:.1%} ({stated:.1%}, {simple:.1%})"


def main(folder: Path, only: list[str] | None = None, work: Path = Path("runs/compress")) -> None:
    """`folder` holds the three logs as Parquet. Trained models are kept in `work`."""
    work.mkdir(parents=True, exist_ok=True)
    lines = []
    for name in only or LOGS:
        log = read(folder, name)
        for kind in (Ours, Stock, DeepFM):
            torch.manual_seed(0)
            model, file = kind(log.rows), work / f"{name}-{kind.__name__}.pt"
            if not file.exists():
                train(model, log.training)
                torch.save(model.state_dict(), file)
            model.load_state_dict(torch.load(file))
            lines.append([name, kind.__name__, *cells(model, log)])
            print(*lines[-1], flush=True)
    print(markdown(["Log", "Model", *(f"{limit} of {n} × rows" for n, limit in _CASES)], lines))


if __name__ == "__main__":
    typer.run(main)
