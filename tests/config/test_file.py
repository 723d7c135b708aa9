import inspect
from pathlib import Path

import pytest
import yaml

from lofar_spark.cli import inspect as inspect_command
from lofar_spark.cli import plan as plan_commands
from lofar_spark.cli import rank as rank_commands
from lofar_spark.config.file import MAX_FILE_BYTES, load_section
from lofar_spark.config.rank import DemoConfig, InspectConfig, RankConfig
from lofar_spark.errors import InputError

CLEAN = "rank:\n  input: logs\n  out: run\n  label: click\n  exclude: [no, 007, 2024-01-01]\n"


@pytest.fixture
def load(tmp_path):
    def load(content, **flags):
        file = tmp_path / "config.yaml"
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_section(RankConfig, "rank", str(file), **flags)

    return load


def test_a_flag_beats_the_file_and_one_not_given_does_not(load):
    config = load(CLEAN + "  seed: 5\n  k: 8\n", seed="0", k=None, label=())
    assert (config.seed, config.k, config.label) == (0, 8, ("click",))


def test_names_that_yaml_would_convert_stay_text(load):
    assert load(CLEAN).exclude == ("no", "007", "2024-01-01")


@pytest.mark.parametrize(
    "content",
    ["\ufeff" + CLEAN, CLEAN.replace("\n", "\r\n"), CLEAN.encode("utf-16"), f"---\n{CLEAN}\n\n"],
)
def test_a_file_saved_another_way_gives_the_same_settings(load, content):
    assert load(content) == load(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "  agregate: max\n", "unknown key 'rank.agregate'. Did you mean 'aggregate'"),
        (CLEAN + "  shares: {fitt: 1}\n", "Did you mean 'fit'"),
        (CLEAN + "rnak: {}\n", "unknown section 'rnak'. Did you mean 'rank'"),
        (CLEAN + "seed: 1\n", "Indent it below 'rank:'"),
        (CLEAN + "  label: like\n", "line 6 repeats 'label'"),
        (CLEAN + "  k: 0\n  seed: x\n", r"(?s)rank\.seed.*rank\.k|rank\.k.*rank\.seed"),
        (CLEAN + "  sample: 50000001\n", "from 1 to 50,000,000"),
        (CLEAN + "  time: a\n  group: b\n", "only one of time, group and split"),
        (CLEAN + "  neighbors: id\n", "needs a fixed k"),
        (CLEAN + "  shares: {fit: 0.9}\n", "add up to 1.26"),
        (CLEAN + "\tseed: 1\n", "not valid YAML"),
        ("rank:\n  input: logs\n", "(?s)label is needed.*out is needed"),
        ("- rank\n", "must hold sections"),
        pytest.param(CLEAN + "#" * MAX_FILE_BYTES, "the limit is", id="too large"),
        pytest.param("rank: " + "[" * 5000, "nested too deeply", id="too deep"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(load, content, message):
    with pytest.raises(InputError, match=message):
        load(content)


@pytest.mark.parametrize(
    ("command", "model"),
    [
        (rank_commands.rank, RankConfig),
        (plan_commands.demo, DemoConfig),
        (inspect_command.inspect, InspectConfig),
    ],
)
def test_every_flag_is_a_key(command, model):
    flags = set(inspect.signature(command).parameters) - {"context", "config"}
    only_keys = {"shares", "columns", "time_format", "trust", "held_out", "label_delay"}
    assert flags == set(model.model_fields) - only_keys


@pytest.mark.parametrize("name", ["local", "cluster", "text"])
def test_the_example_configs_are_valid(name):
    file = Path(__file__).parents[2] / "conf" / f"{name}.yaml"
    config = load_section(RankConfig, "rank", str(file))
    assert config.input == yaml.safe_load(file.read_text())["rank"]["input"]
