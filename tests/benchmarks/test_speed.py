import sys

import pytest

from benchmarks.comparisons import check_agreement, extrapolated, print_targets
from benchmarks.cost_model import FITTED, CostModel, Job, print_cost_model
from benchmarks.lineup import FULL, Case, lineup
from benchmarks.measure import Measurement, measure

CONTENDERS = lineup(FULL)


def timed(wall, scores=None, **stages):
    return Measurement(
        wall=wall, cpu=2 * wall, peak_bytes=1, worker_bytes=1, stages=stages, scores=scores or {}
    )


def test_a_grandchilds_memory_and_cpu_are_counted():
    work = "import time\nheld = b'x' * 200_000_000\nwhile time.process_time() < 1: pass"
    parent = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {work!r}])"
    found = measure([sys.executable, "-c", parent])
    assert 2e8 < found.worker_bytes < found.peak_bytes
    assert found.cpu > 0.9


def test_a_contender_that_fails_is_not_timed():
    with pytest.raises(RuntimeError, match="no such column"):
        measure([sys.executable, "-c", "raise KeyError('no such' + ' column')"])


def test_only_a_peers_scoring_is_extrapolated():
    found = timed(30, dict.fromkeys(map(str, range(19)), 0.0), score=20)
    assert extrapolated(found, CONTENDERS[Case.LITERAL]).wall == 10 + 20 * 475 / 19
    assert extrapolated(found, CONTENDERS[Case.POLARS]) == found


@pytest.mark.parametrize("score", [0.500001, float("nan")])
def test_a_peer_that_scores_otherwise_stops_the_benchmark(score):
    ours = timed(1, {"a": 0.1, "b": 0.5})
    check_agreement({Case.DIRECT: ours, Case.POLARS: timed(1, {"b": 0.5})})
    with pytest.raises(RuntimeError, match="Polars"):
        check_agreement({Case.DIRECT: ours, Case.POLARS: timed(1, {"a": 0.1, "b": score})})


def test_targets_are_judged_in_their_own_direction_and_strings_over_their_floor(capsys):
    print_targets(
        {
            Case.DIRECT: timed(20, score=15),
            Case.FLOOR: timed(9),
            Case.POLARS: timed(25),
            Case.BASE: timed(9, score=2),
            Case.BASE_FLOOR: timed(1),
            Case.STRINGS: timed(12, score=5),
            Case.STRINGS_FLOOR: timed(2),
        }
    )
    verdicts = [" ".join(line.split()[-4:]) for line in capsys.readouterr().out.splitlines()[3:]]
    assert verdicts == [
        "1.25 ≥ 1.5 MISSED",
        "1.67 ≤ 2.5 met",
        "1.25 ≤ 1.5 met",
    ]


def test_the_lineup_is_enough_to_find_every_cost(capsys):
    def seconds(job):
        each = 0.003 + 0.02 * job.source + job.sample * (0.01 + 0.012 * job.labels)
        each += 0.03 * job.counted
        around = 5 + 0.002 * job.features + job.sample + 0.8 * job.source / job.cores
        return around, each * job.features / job.cores

    jobs = {case: Job.of(CONTENDERS[case]) for case in FITTED}
    found = {case: timed(sum(seconds(job)), score=seconds(job)[1]) for case, job in jobs.items()}
    model = CostModel.fit([(jobs[case], found[case]) for case in FITTED])
    large = Job(source=100, sample=5, features=10_000, labels=3, cores=200, counted=95)
    assert model.seconds(large) == pytest.approx(seconds(large))
    print_cost_model(CONTENDERS, found)
    assert "Predicted, not measured: 10,000 features on 200 cores" in capsys.readouterr().out
