"""The --hw path against stand-ins for the Neuron SDK and its profiler. Their figures are made up."""

import json

import pytest

from support.neuron_sdk import install
from tilewright.bench import iter_pairs, load_dataset


@pytest.fixture
def captures(tmp_path, monkeypatch):
    """Gives the step and the core of each capture so far. None may have run on zeros."""
    sdk = install(tmp_path, monkeypatch)

    def so_far():
        assert not any(event["zeros"] for event in sdk.events("capture"))
        return [f"{event['step']}@{event['core']}" for event in sdk.events("capture")]

    return so_far


def test_without_the_sdk_it_is_refused(cli, dataset):
    assert "Neuron SDK" in cli("bench run --hw", status=2).err


def test_a_compiler_that_gives_no_version_is_refused(cli, dataset, captures, monkeypatch):
    monkeypatch.setenv("STAND_IN_COMPILER", "")
    assert "printed nothing" in cli("bench run --hw", status=2).err


@pytest.mark.slow
def test_both_halves_are_profiled_twice_and_the_least_time_is_kept(cli, dataset, captures):
    dataset.add_version("wrong", factor=3)
    cli("bench run --hw --host first", status=1)
    assert captures() == [f"{step}@{core}" for step in (16, 256) for core in (0, 0, 4, 4)]
    (family,) = load_dataset()
    assert family.versions["wrong"].result("small", "hardware").hardware_parity == "failed"
    assert list(iter_pairs(family)) == []
    ((narrow, _, shape),) = iter_pairs(family, source="hardware")
    result = narrow.result(shape, "hardware")
    timing = result.timing
    assert (result.simulator_parity, result.hardware_parity, timing.host) == ("passed", "passed", "first")
    assert "neuronx-cc: NeuronX Compiler version 0.0, " in timing.toolchain
    assert timing.placement.half_A_us == pytest.approx(1.3 * 100.001)
    assert timing.total_time_us == timing.placement.half_B_us == timing.placement.controlled_us
    assert timing.total_time_us == pytest.approx(100.003)
    assert timing.noise_pct == pytest.approx(0.001, rel=0.01)
    assert timing.throttling == {"throttle_active_time_ns": 5}
    assert len(list(narrow.result_folder(shape, "hardware").glob("*.ntff"))) == 4

    cli("bench run basic/double/wide --hw --host second --loaded-host --results second")
    assert "--across-hosts" in cli("bench compare basic/double/wide --hw --against second", status=2).err
    assert "1 unchanged" in cli("bench compare basic/double/wide --hw --against second --across-hosts").out


@pytest.mark.slow
def test_a_pair_takes_turns_on_one_core(cli, dataset, captures, monkeypatch):
    monkeypatch.setenv("STAND_IN_RELEASE", "0.6")
    found = json.loads(cli("bench pair basic/double/narrow basic/double/wide --rounds 1 --json").out)
    assert captures()[-4:] == ["16@0", "256@0", "256@0", "16@0"]
    assert found["speedup"] == pytest.approx(16, rel=0.01)


def test_a_generated_version_runs_from_its_exported_package(cli, dataset, captures):
    dataset.add_version("compiled", kind="generated", recipe={}, outcome="variant")
    (result,) = json.loads(cli("bench run basic/double/compiled --hw --json").out)["results"].values()
    assert result["hardware_parity"] == "passed"
    assert len(captures()) == 4


@pytest.mark.slow
def test_only_the_finalists_of_a_search_reach_the_device(cli, dataset, captures):
    dataset.add_version("tunable", extra="WIDTH = 16\nSTEP = WIDTH")
    found = json.loads(
        cli("bench tune basic/double/tunable --param WIDTH=32,256 --hw --finalists 1 --json").out
    )
    assert (found["source"], len(found["trials"]), len(captures())) == ("hardware", 3, 8)
    assert {trial["values"]["WIDTH"] for trial in found["finalists"]} == {16, 256}
