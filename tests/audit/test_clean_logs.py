"""Clean logs raise no stop, and hardly any doubt."""

import json

import pytest

from lofar_spark.sources.generated import LABELS, AdLogs
from lofar_spark.storage import Location

pytestmark = pytest.mark.slow

RIGHTLY_UNDECIDED = {
    # People rate in one sitting, so an hourly model would know them. `genres` is a list in text.
    "ml1m": {"user_id": "short_lived", "zip": "short_lived", "genres": "misread"},
}


def test_generated_logs_are_taken_as_they_are(ranked, tmp_path):
    for seed in range(20):
        rows, users = 20_000 + 6000 * seed, 3000 * (seed % 2)
        logs = AdLogs(rows, 30, seed, string_ids=seed % 3 == 1, hashed=seed % 5 == 2, users=users)
        logs.write(Location(str(folder := tmp_path / f"logs-{seed}")))
        time = "none" if seed % 4 == 3 else None
        audit = ranked(folder, label=LABELS, sample=80_000, time=time).record["audit"]
        assert audit["found_time"] == (time is None)
        assert not any(audit[key] for key in ("doubts", "unripe", "repeats", "amounts")), seed


def test_public_logs_are_taken_as_they_are(ranked, shared_data):
    for name, roles in json.loads((shared_data / "roles.json").read_text()).items():
        label, *outcomes = roles["labels"]
        record = ranked(shared_data / roles["file"], label=label).record
        doubts = {name: doubt["flag"] for name, doubt in record["audit"]["doubts"].items()}
        assert doubts == dict.fromkeys(outcomes, "leak") | RIGHTLY_UNDECIDED.get(name, {})
        assert (record["config"]["time"], record["audit"]["unripe"]) == (roles["time"], {})
        assert set(roles["sparse"]) <= set(record["columns"]["features"])
