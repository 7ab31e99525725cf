"""Whole models, through every stage of the compiler, held to the numerical contract."""

import numpy as np
import pytest

import tilewright
from benchmarks import neuron_networks as networks
from support.neuron import graph_for, normal
from support.random_graphs import SCHEMES, random_case
from tilewright.ir import Builder, DType, Graph, Node, Parameter, TensorType
from tilewright.targets.neuron import lowering
from tilewright.targets.neuron.graph import bands, parallel, samples
from tilewright.targets.neuron.settings import Cut, Structure
from tilewright.targets.neuron.writer import kernel

TARGETS = ("trn2", "trn1", "inf2")


def assert_keeps_contract(model, data=None, **options):
    artifact = tilewright.compile(model, **options)
    report = tilewright.check(artifact, model, data)
    assert report.passed, f"{options}: {report}"
    return artifact


def random_options(seed):
    random = np.random.default_rng(seed)
    options = {
        "target": str(random.choice([*TARGETS, "trn3"])),
        "optlevel": int(random.choice([1, 2, 2, 3])),
        "model_type": str(random.choice(["generic", "transformer", "unet-inference", "auto"])),
        "tensor_parallel": int(random.choice([1, 1, 1, 2])),
    }
    if SCHEMES[seed % 3] == "float":
        options["auto_cast"] = str(random.choice(["none", "matmult"]))
    return options


@pytest.fixture
def everything_is_large(monkeypatch):
    """Makes the planner divide small tensors between cores and into bands, as it does large ones."""
    monkeypatch.setattr(kernel, "_LEAST_SPLIT_ELEMENTS", 1)
    monkeypatch.setattr(parallel, "_LEAST_SPLIT_ELEMENTS", 1)
    monkeypatch.setattr(bands, "_LEAST_MAP_BYTES", 1)
    monkeypatch.setattr(bands, "_BAND_BYTES", 64)
    monkeypatch.setattr(samples, "_GROUP_BYTES", 64)
    monkeypatch.setattr(bands, "_MOST_BANDS", 4)
    monkeypatch.setattr(bands, "_MOST_OVERLAP", 4)


@pytest.mark.parametrize("seed", range(1040, 1100))
def test_random_graphs_divided(seed, everything_is_large):
    case = random_case(seed, SCHEMES[seed % 3], layers=5)
    assert_keeps_contract(case.graph, case.data, **random_options(seed))


@pytest.mark.parametrize("seed", range(45))
def test_random_graphs(seed):
    case = random_case(seed, SCHEMES[seed % 3], layers=5)
    assert_keeps_contract(case.graph, case.data, **random_options(seed))


@pytest.mark.parametrize("target", TARGETS)
def test_edge_models_give_the_published_results(shared, target):
    for path in sorted((shared / "edge-models").glob("*.onnx")):
        arrays = np.load(path.with_suffix(".npz"))
        data = {name[3:]: arrays[name] for name in arrays if name.startswith("in_")}
        rows = len(next(iter(data.values())))
        artifact = assert_keeps_contract(path, data, target=target, batch=rows)
        for name, found in tilewright.load(artifact).run(data).items():
            wanted = arrays[f"out_{name}"]
            if path.stem.startswith("po2"):
                np.testing.assert_array_equal(found, wanted, err_msg=path.stem)
            else:
                assert np.abs(found - wanted).max() <= 0.02 * np.abs(wanted).max(), path.stem


@pytest.mark.parametrize("target", TARGETS)
def test_ordinary_exports(shared, target):
    for path in sorted((shared / "exported").glob("*.onnx")):
        artifact = tilewright.compile(path, target=target)
        report = tilewright.check(artifact, path, sample(artifact.program.graph))
        assert report.passed, f"{path.name}: {report}"


@pytest.mark.parametrize(("target", "groups"), [("trn2", 0), ("trn2", 4), ("trn1", 4), ("inf2", 0)])
def test_unet(target, groups):
    graph = networks.unet(64, (16, 32), groups)
    for model_type in ("generic", "unet-inference"):
        assert_keeps_contract(graph, sample(graph), target=target, model_type=model_type, auto_cast="none")


def test_bands_on_two_cores_take_the_statistics_of_a_batch():
    def build(b, x):
        y = b.conv(x, b.constant(normal(3, 3, 8, 8)), pads=[(1, 1)] * 2)
        return b.reshape(b.normalize(b.reshape(y, [2, -1, 2, 4]), [1, 3], 1e-5), y.shape)

    graph, data = graph_for(build, normal(2, 64, 64, 8))
    assert_keeps_contract(graph, data, target="trn2", model_type="unet-inference", auto_cast="none")


@pytest.mark.parametrize("factor", [2, 3])
def test_interpolation_needs_no_gather(factor, everything_is_large):
    def build(b, x):
        x = b.conv(x, b.constant(normal(3, 3, 4, 4)), pads=[(1, 1)] * 2)
        for axis in (1, 2):
            size = x.shape[axis]
            places = (np.arange(size * factor) + 0.5) / factor - 0.5
            below = np.floor(places).astype(int)
            low, high = (b.gather(x, b.constant(np.clip(below + n, 0, size - 1)), axis) for n in (0, 1))
            share = b.constant((places - below).reshape(-1, *[1] * (3 - axis)), x.dtype)
            x = b.add(b.mul(low, b.sub(1, share)), b.mul(high, share))
        return b.conv(x, b.constant(normal(3, 3, 4, 2)))

    graph, data = graph_for(build, normal(2, 9, 7, 4))
    for model_type in ("generic", "unet-inference"):
        artifact = assert_keeps_contract(graph, data, target="trn2", model_type=model_type, auto_cast="none")
        assert "gather" not in artifact.program.sources["kernels.py"]


@pytest.mark.parametrize("target", TARGETS)
def test_mamba_block(target):
    graph = networks.mamba()
    assert_keeps_contract(graph, sample(graph), target=target)
    assert_keeps_contract(graph, sample(graph), target=target, auto_cast="none", optlevel=3)


@pytest.mark.parametrize(
    "options",
    [
        {"auto_cast": "all"},
        {"auto_cast": "all", "enable_mixed_precision_accumulation": False},
        {"auto_cast_type": "fp16"},
        {"auto_cast_type": "tf32", "target": "trn1"},
        {"auto_cast_type": "fp8_e4m3"},
        {"auto_cast": "all", "auto_cast_type": "fp8_e4m3"},
        {"auto_cast_type": "fp8_e4m3", "target": "inf2"},
        {"tensor_parallel": 4, "auto_cast": "none"},
        {"tensor_parallel": 2, "logical_nc_config": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("model_type", ["generic", "transformer"])
def test_encoder(options, model_type):
    graph = networks.encoder(80, 256)
    assert_keeps_contract(graph, sample(graph), **{"target": "trn2", "model_type": model_type, **options})


def test_fp8_activations_are_scaled_at_run_time_only_where_that_pays():
    def compiled(rows, **options):
        kind = TensorType((4096, 4096), DType.F32)
        b, weights = Builder("dense"), Node(Parameter("weights", kind), (), kind, "dense")
        x = b.input("x", (rows, 4096), DType.F32)
        graph = Graph("dense", {"x": x}, {"y": b.matmul(x, weights)})
        options |= {"target": "trn2", "model_type": "generic", "auto_cast_type": "fp8_e4m3"}
        return tilewright.compile(graph, **options).program

    small, large, forced = compiled(8), compiled(2048), compiled(8, auto_cast="all")
    assert all("double_row" in program.sources["kernels.py"] for program in (large, forced))
    assert "double_row" not in small.sources["kernels.py"]
    assert sum(array.nbytes for array in small.weights.blanks().values()) < 1.01 * 4096 * 4096
    assert any("FP8 weights but BF16 activations" in note for note in small.summary.notes)


@pytest.mark.parametrize(
    "graph",
    [networks.encoder(70, 256, depth=4), networks.unet(20, (272,), 8)],
    ids=lambda graph: graph.name,
)
def test_fp8_after_a_norm_needs_no_pass_over_the_data(graph):
    kernels = assert_keeps_contract(graph, target="trn2", auto_cast_type="fp8_e4m3").program.sources[
        "kernels.py"
    ]
    assert "double_row" in kernels and "nl.abs" not in kernels


def sample(graph):
    return {name: normal(*node.shape) for name, node in graph.inputs.items()}


@pytest.mark.parametrize("depth", [1, 3])
def test_a_batch_in_groups_of_samples(monkeypatch, depth):
    monkeypatch.setattr(samples, "_GROUP_BYTES", 64)
    monkeypatch.setattr(lowering, "structures", lambda *_: [Structure(True, Cut.SAMPLES)])
    graph = networks.encoder(12, 64, heads=2, depth=depth, batch=3)
    artifact = assert_keeps_contract(graph, sample(graph), target="trn2", auto_cast="none")
    assert [layer.kind for layer in artifact.program.summary.layers].count("attention") == 3 * depth


def test_codes_that_ranks_divide_are_padded():
    b, random = Builder(), np.random.default_rng(0)
    x = b.input("x", (16, 94))
    y = b.pad(b.matmul(x, b.constant(random.normal(0, 0.1, (94, 14)), DType.F32)), [(1, 1), (0, 0)])
    graph = Graph(
        "padded", {"x": x}, {"y": b.matmul(y, b.constant(random.normal(0, 0.3, (14, 14)), DType.F32))}
    )
    data = {"x": random.standard_normal((4, 16, 94), np.float32)}
    assert_keeps_contract(graph, data, target="trn2", tensor_parallel=2, calibrate=data, quantize="int16")
