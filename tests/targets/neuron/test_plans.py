"""What the options change in the emitted program, judged from its text and from the timing model."""

import ast
import re

import numpy as np
import pytest

import tilewright
from benchmarks import neuron_networks as networks
from support.neuron import graph_for, normal
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, Graph
from tilewright.ir.ops import Fn
from tilewright.options import Options
from tilewright.targets import neuron
from tilewright.targets.neuron import lowering
from tilewright.targets.neuron.settings import Cut, Structure


def compiled(graph, **options):
    return tilewright.compile(graph, **{"target": "trn2", **options})


def profile(graph, **options):
    found = tilewright.load(compiled(graph, **options)).profile()
    assert found.spill_save_bytes == 0
    return found


def hbm_bytes(found):
    return found.hbm_read_bytes + found.hbm_write_bytes


def kinds(artifact):
    return [layer.kind for layer in artifact.program.summary.layers]


def test_each_level_is_faster():
    graph = networks.encoder(128, 256)
    first, second, third = (profile(graph, optlevel=level, model_type="generic") for level in (1, 2, 3))
    assert profile(graph).latency_us < second.latency_us
    assert first.latency_us > second.latency_us > third.latency_us
    assert first.latency_us > 1.5 * third.latency_us
    assert hbm_bytes(first) >= hbm_bytes(second) > hbm_bytes(third)


def test_a_large_matmul_keeps_the_tensor_engine_busy():
    assert profile(networks.matmul(2048), logical_nc_config=1).peak_fraction >= 0.85


def test_two_cores_share_a_matmul():
    one, two = (profile(networks.matmul(2048), logical_nc_config=cores) for cores in (1, 2))
    assert one.latency_us > 1.6 * two.latency_us


@pytest.mark.parametrize(
    "graph", [networks.encoder(330, 256), networks.unet(64, (32,), 8)], ids=lambda graph: graph.name
)
def test_the_cores_exchange_what_fits_in_sbuf_without_hbm(graph):
    artifact = compiled(graph, model_type="transformer")
    assert re.search(r"(swap|hand_over)\(", artifact.program.sources["model.py"])
    (output,) = graph.outputs.values()
    assert tilewright.load(artifact).profile().hbm_write_bytes == output.type.nbytes
    assert tilewright.check(artifact, graph).passed


def test_transformer_joins_projections_and_keeps_scores_on_chip():
    graph = networks.encoder(512)
    assert kinds(compiled(graph, model_type="transformer")).count("matmul") == 4
    assert "softmax" in kinds(compiled(graph, model_type="generic"))
    generic, fused = (profile(graph, model_type=kind) for kind in ("generic", "transformer"))
    assert generic.latency_us > 1.2 * fused.latency_us


@pytest.mark.parametrize("cut", [Cut.TOKENS, Cut.SAMPLES])
def test_a_large_batch_goes_through_the_mlp_in_bands(monkeypatch, cut):
    monkeypatch.setattr(lowering, "structures", lambda *_: [Structure(True, cut)])
    layers = compiled(networks.encoder(256, 128, heads=1, batch=80)).program.summary.layers
    widening = [layer.mapping for layer in layers if "x [128, 512]" in layer.mapping]
    assert len(widening) > 2 and all("stays in SBUF" in mapping for mapping in widening)


@pytest.mark.parametrize(
    "graph", [networks.encoder(160, batch=2), networks.unet(64, (32, 64))], ids=lambda g: g.name
)
def test_the_default_is_no_slower_than_any_model_type(graph):
    times = [
        profile(graph, model_type=kind).latency_us for kind in ("generic", "transformer", "unet-inference")
    ]
    assert profile(graph).latency_us == min(times)


@pytest.mark.parametrize("groups", [0, 8])
def test_unet_inference_cuts_hbm_traffic(groups):
    graph = networks.unet(256, (32,), groups) if groups else networks.unet(128, (32, 64))
    generic, banded = (profile(graph, model_type=kind) for kind in ("generic", "unet-inference"))
    assert hbm_bytes(banded) < 0.7 * hbm_bytes(generic)


def test_ranks_past_the_limit_are_refused():
    with pytest.raises(Refusal, match="cannot connect 10000000 ranks"):
        compiled(networks.encoder(16, 256, depth=1), tensor_parallel=10**7)


def test_tensor_parallel_splits_weights_and_adds_up_twice_a_layer():
    graph = networks.encoder(16, 256, depth=2)
    whole, split = (compiled(graph, tensor_parallel=ranks) for ranks in (1, 4))
    assert [kind for kind in kinds(split) if kind.startswith("all_")] == ["all_reduce"] * 4
    own = sum(split.program.weights[key].nbytes for key in split.program.plan["weights"][0])
    assert own < 0.3 * sum(array.nbytes for array in whole.program.weights.values())
    assert tilewright.load(split).profile().latency_us > 0


@pytest.mark.slow
def test_repeated_layers_share_kernels_and_loops_stay_loops():
    shallow, deep = (compiled(networks.encoder(32, depth=depth)).program.sources for depth in (3, 6))
    assert shallow["kernels.py"] == deep["kernels.py"]
    assert compiled(networks.matmul(8192)).program.sources["kernels.py"].count("\n") < 40


def test_the_steps_of_a_recurrent_layer_share_their_kernels():
    def unrolled(steps):
        def build(b, x):
            weights, states = b.constant(normal(8, 8) / 3), [b.slice_axis(x, 0, 0, 1)]
            for time in range(1, steps):
                states.append(
                    b.map(Fn.TANH, b.add(b.matmul(states[-1], weights), b.slice_axis(x, 0, time, time + 1)))
                )
            return b.concat(states, 0)

        graph, data = graph_for(build, normal(steps, 4, 8))
        artifact = compiled(graph)
        assert tilewright.check(artifact, graph, data).passed
        return artifact.program.sources["kernels.py"].count("def ")

    assert unrolled(6) == unrolled(20)


def test_a_chain_of_dense_layers_needs_no_transpose_between_them():
    def build(b, x):
        for seed in range(4):
            x = b.relu(b.matmul(x, b.constant(normal(256, 256, seed=seed))))
        return x

    graph, _ = graph_for(build, normal(200, 256))
    assert compiled(graph).program.sources["kernels.py"].count("nc_transpose") == 1


def test_the_same_model_gives_the_same_program():
    first, second = (compiled(networks.mamba(), optlevel=3).program for _ in range(2))
    assert (first.sources, first.plan) == (second.sources, second.plan)


def test_no_name_can_become_code():
    names = [
        "nl",
        "for",
        "1",
        "",
        "a.b",
        "a/b",
        "core",
        'x")\nraise SystemExit #',
        "\u2028\0é\\",
        "trace",
        "x" * 500,
    ]
    ports = {f"{name} in": Builder(name).input(f"{name} in", (2, 4)) for name in names}
    ports |= {name: Builder().input(name, (2, 4)) for name in ("nl", "forward", "kernels", "None")}
    outputs = {
        name: Builder(name).matmul(x, Builder(name).constant(normal(4, 3, seed=seed)))
        for seed, (name, x) in enumerate(
            zip([*names, "fetch", "flush", "on_chip", "nisa"], ports.values(), strict=True)
        )
    }
    graph = Graph('"""', ports, outputs)
    artifact = compiled(graph, auto_cast="none")
    for text in artifact.program.sources.values():
        assert re.fullmatch(r"[ -~\n]*", text)
        assert (
            not any(isinstance(node, ast.Raise) for node in ast.walk(ast.parse(text))) or "def pack" in text
        )
    assert tilewright.check(artifact, graph, {name: normal(2, 4, seed=len(name)) for name in ports}).passed


def test_profile_names_the_layers():
    artifact = compiled(networks.mamba())
    named = {span.layer for span in tilewright.load(artifact).profile().timeline.spans}
    assert named - {""} == {layer.name for layer in artifact.program.summary.layers}


def test_values_that_stay_in_sbuf_are_still_checked():
    graph = networks.encoder(32)
    reports = [
        tilewright.check(compiled(graph, optlevel=n), graph, {"x": normal(1, 32, 128)}) for n in (2, 3)
    ]
    assert len(reports[0].findings) == len(reports[1].findings) > 10


def test_lnc_2_is_refused_on_a_v2_core():
    with pytest.raises(Refusal, match="--logical-nc-config: cannot be 2 on inf2"):
        compiled(networks.mamba(), target="inf2", logical_nc_config=2)


def test_every_obstacle_is_listed_with_its_layer():
    x = Builder().input("x", (1, 10_000))
    outputs = {
        "sorted": Builder("sort").top_k(x, 5000),
        "small": Builder("narrow").cast(x, DType.F8E4M3FN),
        "large": Builder("count").add(Builder().cast(x, DType.I64), 2**40),
    }
    graph, options = Graph("test", {"x": x}, outputs), Options(target="trn2")
    assert [problem.where for problem in neuron.unsupported(graph, options)] == ["sort", "narrow", "count"]
    with pytest.raises(Refusal, match="3 problems"):
        neuron.lower(graph, options)


def test_narrower_arithmetic_is_announced():
    graph, _ = graph_for(lambda b, x, y: (b.scan(1, b.add(x, x), 0), b.add(y, y)), np.arange(3), np.ones(3))
    notes = " ".join(neuron.lower(graph, Options(target="trn2")).summary.notes)
    assert all(words in notes for words in ("int64 is computed as int32", "float64", "through FP32"))


def test_new_weights_need_no_new_kernels_but_new_shapes_do():
    def dense(width, seed):
        return graph_for(lambda b, x: b.matmul(x, b.constant(normal(4, width, seed=seed))), normal(2, 4))[0]

    options = Options(target="trn2")
    program = neuron.lower(dense(3, 0), options)
    (weights,) = neuron.rebind(program, dense(3, 1), options).weights.values()
    np.testing.assert_array_equal(weights, normal(4, 3, seed=1))
    with pytest.raises(Refusal, match="different kernels"):
        neuron.rebind(program, dense(5, 0), options)


def test_a_deep_product_keeps_the_tensor_engine_busy():
    b = Builder("deep")
    x, y = b.input("x", (8192, 512), DType.BF16), b.input("y", (8192, 2048), DType.BF16)
    graph = Graph("deep", {"x": x, "y": y}, {"z": b.matmul(b.transpose(x, [1, 0]), y)})
    assert profile(graph, logical_nc_config=1).peak_fraction >= 0.6


@pytest.mark.parametrize("by_tokens", [True, False])
def test_a_core_holds_only_its_half_of_a_kept_tensor(by_tokens):
    def build(b, x):
        if by_tokens:
            return b.matmul(b.relu(b.matmul(x, b.constant(normal(128, 256)))), b.constant(normal(256, 128)))
        return b.softmax(b.matmul(x, b.constant(normal(128, 128))))

    graph, data = graph_for(build, normal(1024, 128))
    artifact = tilewright.compile(graph, target="trn2", model_type="generic", auto_cast="none")
    assert ("on_chip(256, 512," if by_tokens else "on_chip(512, 128,") in artifact.program.sources["model.py"]
    assert tilewright.check(artifact, graph, data).passed
