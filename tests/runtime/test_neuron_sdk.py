"""The exported package, `build` and a run on a device, against stand-ins for AWS's SDK."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilewright
from support.neuron import graph_for, normal
from support.neuron_sdk import install
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, Graph
from tilewright.runtime.neuron_device import require_device, run_on_device
from tilewright.sim.nki import Simulator

STORED = Path(__file__).parents[1] / "artifact/stored"

# Calls the package on each file of inputs, and saves the outputs beside it.
CALLS = """
import sys, numpy, neuron_model
rank = [int(word) for word in sys.argv[1:]]
for call in "ab":
    outputs = neuron_model.run(dict(numpy.load(f"{call}.npz")), *rank)
    neuron_model.host.save(f"{call}{''.join(sys.argv[1:])}-out.npz", outputs)
"""


def network(b, x, ids, nothing):
    """Outputs of three types, and ports with no elements."""
    y = b.matmul(x, b.constant(normal(16, 8)))
    return nothing, y, b.cast(y, DType.BF16), b.add(ids, ids)


@pytest.fixture(scope="module")
def model():
    graph, _ = graph_for(network, normal(4, 16), np.zeros(3, np.int64), normal(0, 2))
    return tilewright.load(tilewright.compile(graph, target="trn2"))


@pytest.fixture(scope="module")
def two_ranks():
    """From an old artifact, whose package must be a deployment too."""
    return tilewright.load(STORED / "format1-collectives-inf2.twx")


def sample(model, seed):
    return {
        name: (9 * normal(*port.shape, seed=seed)).astype(port.dtype.numpy)
        for name, port in model.inputs.items()
    }


def with_inputs(model, folder):
    for seed, call in enumerate("ab"):
        np.savez(folder / f"{call}.npz", **sample(model, seed))
    return folder


def exported(model, folder):
    model.export(folder)
    return with_inputs(model, folder)


def assert_outputs(model, folder, rank="", calls="ab"):
    for seed, call in enumerate(calls):
        with np.load(folder / f"{call}{rank}-out.npz") as found:
            for name, expected in model.run(sample(model, seed)).items():
                np.testing.assert_array_equal(found[name], expected.astype(found[name].dtype))


def test_a_package_is_built_with_no_device_and_keeps_its_weights_on_one(model, tmp_path, monkeypatch):
    sdk, folder = install(tmp_path, monkeypatch, device=False), tmp_path / "out"
    assert model.build(folder) == [folder / "model.neff"]
    assert "Only its trial execution failed" in (folder / "build.log").read_text()
    assert not any("tilewright" in path.read_text() for path in folder.rglob("*.py"))

    sdk.run(sdk.runtime_python, "-c", CALLS, cwd=with_inputs(model, folder), STAND_IN_DEVICE="yes")
    assert_outputs(model, folder)
    assert sdk.events("compile") == [{"target": "trn2", "lnc": 2, "in_brackets": False}]
    assert (len(sdk.events("load")), len(sdk.events("execute"))) == (1, 2)
    interface = json.loads((folder / "neuron_model/interface.json").read_text())
    allocated = [event["name"] for event in sdk.events("allocate")]
    assert sorted(allocated) == sorted(interface["parameters"] + interface["results"])
    assert [event["name"] for event in sdk.events("write")] == ["x0", "x1"]

    with (folder / "neuron_model/kernels.py").open("a") as kernels:
        kernels.write("# Edited\n")
    stale = sdk.run(sdk.runtime_python, "-m", "neuron_model", cwd=folder, status=1)
    assert "built from other kernels" in stale.stderr


def test_one_python_with_compiler_and_runtime_compiles_once_and_launches_every_rank(
    two_ranks, tmp_path, monkeypatch
):
    sdk, folder = install(tmp_path, monkeypatch), exported(two_ranks, tmp_path / "out")
    sdk.run(sdk.python_with_both, "-c", CALLS, cwd=folder)
    assert_outputs(two_ranks, folder)
    assert len(sdk.events("compile")) == 1
    assert sdk.events("load") == [{"core": rank, "rank": rank, "world": 2} for rank in range(2)]


def test_state_stays_on_the_device_until_it_is_reset(tmp_path, monkeypatch):
    b = Builder("layer")
    x, total = b.input("x", [2, 3]), b.state("total", [2, 3])
    graph = Graph("sum", {"x": x, "total": total}, {"y": b.mul(total, 2), "total": b.add(total, x)})
    sdk, folder = install(tmp_path, monkeypatch), tmp_path / "out"
    tilewright.load(tilewright.compile(graph, target="trn1")).build(folder)
    script = """import numpy, neuron_model
for call in range(4):
    call == 3 and neuron_model.session().reset()
    print(neuron_model.run({"x": numpy.ones((2, 3))})["y"][0, 0])"""
    for python in (sdk.runtime_python, sys.executable):
        assert sdk.run(python, "-c", script, cwd=folder).stdout.split() == ["0.0", "2.0", "4.0", "0.0"]
    assert [event["name"] for event in sdk.events("write")] == ["x", "x", "total", "x"]


def test_each_rank_may_have_a_process(two_ranks, tmp_path, monkeypatch):
    sdk, folder = install(tmp_path, monkeypatch, device=False, release="0.7"), tmp_path / "out"
    two_ranks.build(folder)
    with_inputs(two_ranks, folder)
    monkeypatch.setenv("STAND_IN_DEVICE", "yes")
    ranks = [subprocess.Popen([sdk.runtime_python, "-c", CALLS, rank], cwd=folder) for rank in "01"]
    assert [rank.wait() for rank in ranks] == [0, 0]
    for rank in range(2):
        assert_outputs(two_ranks, folder, rank)
        assert {"core": rank, "rank": rank, "world": 2} in sdk.events("load")


@pytest.mark.parametrize(("which", "release"), [("model", "0.6"), ("two_ranks", "0.6"), ("two_ranks", "0.8")])
def test_nki_alone_runs_the_package_and_warns_of_the_cost(which, release, request, tmp_path, monkeypatch):
    model, sdk = request.getfixturevalue(which), install(tmp_path, monkeypatch, release=release)
    done = sdk.run(sys.executable, "-c", CALLS, cwd=exported(model, tmp_path / "out"))
    assert_outputs(model, tmp_path / "out")
    assert done.stderr.count("compiles the model on every call") == 1


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Imports a model's package into this process, where our simulator is `nki`."""

    def package(model):
        monkeypatch.syspath_prepend(exported(model, tmp_path / "out"))
        return __import__("neuron_model")

    for name in ("NEURON_LOGICAL_NC_CONFIG", "NEURON_PLATFORM_TARGET_OVERRIDE", "NEURON_RT_ROOT_COMM_ID"):
        monkeypatch.setenv(name, "")
    yield package
    for name in [name for name in sys.modules if name.startswith("neuron_model")]:
        del sys.modules[name]


def test_a_script_may_still_name_each_rank_on_the_simulator(two_ranks, imported):
    package, inputs = imported(two_ranks), sample(two_ranks, 0)
    with Simulator("inf2", timing=False) as simulator:
        by_rank = simulator.call_ranks(package.run, [(inputs, 0), (inputs, 1)])
    np.testing.assert_equal(by_rank, [two_ranks.run(inputs)] * 2)
    assert len(package.weights(1)) == len(package.INTERFACE["weights"][1])


@pytest.mark.parametrize(
    ("name", "wrong", "right"),
    [("NEURON_LOGICAL_NC_CONFIG", "1", "2"), ("NEURON_PLATFORM_TARGET_OVERRIDE", "trn1", "gen3")],
)
def test_a_conflicting_setting_stops_the_package(model, imported, monkeypatch, name, wrong, right):
    package, inputs = imported(model), sample(model, 0)
    with Simulator(timing=False):
        monkeypatch.setenv(name, wrong)
        with pytest.raises(RuntimeError, match=f"{name} is {wrong}, but this model was compiled for"):
            package.run(inputs)
        monkeypatch.setenv(name, right)
        assert package.run(inputs).keys() == model.outputs.keys()


def test_the_package_has_a_pytorch_module(model, imported):
    torch = pytest.importorskip("torch")
    imported(model)
    from neuron_model.pytorch import Model

    inputs = sample(model, 0)
    with Simulator(timing=False):
        outputs = Model()(*map(torch.from_numpy, inputs.values()))
    for found, expected in zip(outputs, model.run(inputs).values(), strict=True):
        assert str(found.dtype) == f"torch.{expected.dtype.name}"
        np.testing.assert_array_equal(found.double().numpy(), expected.astype(np.float64), strict=True)


@pytest.mark.parametrize(
    ("fault", "message"), [("compile", "NCC_EXAMPLE"), ("keeps nothing", "left no NEFF")]
)
def test_a_failed_build_leaves_a_log_and_no_neff(model, tmp_path, monkeypatch, fault, message):
    install(tmp_path, monkeypatch)
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(Refusal, match=message):
        model.build(tmp_path / "out")
    assert (tmp_path / "out/build.log").exists() and not list(tmp_path.rglob("*.neff"))


def test_build_is_refused_without_the_sdk(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Refusal, match="only AWS's Neuron SDK can make a NEFF"):
        model.build(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_run_on_a_device_gives_outputs_time_and_versions(model, tmp_path, monkeypatch):
    sdk, inputs = install(tmp_path, monkeypatch), sample(model, 0)
    monkeypatch.setenv("NEURON_LOGICAL_NC_CONFIG", "1")
    found = run_on_device(model.artifact, inputs, sdk.runtime_python)
    for name, expected in model.run(inputs).items():
        np.testing.assert_array_equal(found.outputs[name], expected, strict=True)
    assert found.time_us == pytest.approx(1.3 * 16.001)
    assert found.versions["neuronx-cc"] == "NeuronX Compiler version 0.0"
    assert [event["zeros"] for event in sdk.events("capture")] == [[]]


def test_a_machine_with_no_device_is_refused(tmp_path, monkeypatch):
    install(tmp_path, monkeypatch, device=False)
    with pytest.raises(Refusal, match="has no Neuron device"):
        require_device()
