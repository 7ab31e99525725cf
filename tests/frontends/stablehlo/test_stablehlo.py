import io
from collections import Counter

import numpy as np
import pytest

from support.fuzz import count_refusals, damaged_bytes
from support.readers import assert_computes, evaluate, normal, problems_of
from tilewright.errors import Refusal
from tilewright.frontends import operators, read_model
from tilewright.frontends.request import Request
from tilewright.frontends.stablehlo import encoding_of
from tilewright.frontends.stablehlo.reader import build
from tilewright.ir import op_name, ops
from tilewright.passes import canonicalize

jax = pytest.importorskip("jax")
jnp, lax = jax.numpy, jax.lax
pytestmark = pytest.mark.frameworks

X, PLACES = normal(2, 5, 6, 4), np.int32([[1, -1, 0], [3, 9, 2]])
KERNEL, DENSE = normal(3, 2, 4, 6), normal(6, 30)


def conv(x, kernel=KERNEL, strides=(2, 1), pads="SAME", axes=("NHWC", "HWIO", "NHWC"), **options):
    return lax.conv_general_dilated(x, kernel, strides, pads, dimension_numbers=axes, **options)


FUNCTIONS = {
    "arithmetic": lambda x, i: [
        jax.nn.gelu(x, approximate=False),
        jax.nn.gelu(x),
        jax.nn.silu(x),
        jax.nn.elu(x),
        jax.nn.softplus(x),
        lax.erf(x),
        jnp.sin(x) * jnp.cos(x) - jnp.tan(x / 4),
        lax.rsqrt(x * x + 1) + jnp.abs(x) ** 0.3,
        jnp.floor(x) + jnp.ceil(x) * jnp.sign(x),
        lax.round(i / 2),
        jnp.round(i / 2),
        lax.clamp(-0.5, x, 0.25),
        x % 0.7,
        i // 2,
        (x > 0) ^ (x <= 0.5) | ~jnp.isfinite(x),
        i.astype(bool),
        (x * 90).astype(np.int8),
        lax.reduce_precision(x, 8, 7),
        jnp.log(jnp.sqrt(jnp.exp(x))),
        lax.optimization_barrier(x),
    ],
    "products": lambda x, i: [
        conv(x),
        conv(x, KERNEL[:, :, :2], feature_group_count=2, rhs_dilation=(1, 2)),
        conv(x, normal(3, 5, 2, 2), axes=("NCHW", "OIHW", "CNHW")),
        conv(x, pads=[(-1, 2), (1, -2)], lhs_dilation=(2, 1)),
        lax.conv_transpose(x, KERNEL, (2, 2), "SAME"),
        jnp.einsum("bqhd,bkhd->bhqk", x, x),
        x[0, 0].T @ DENSE,
        jax.nn.dot_product_attention(x, x, x, is_causal=True),
        i @ i.T,
    ],
    "reductions": lambda x, i: [
        jax.nn.softmax(x, 1),
        jax.nn.standardize(x),
        x.prod(-1),
        x.min((0, 2)),
        (x > 1).any(1),
        (i > 0).all(0),
        lax.reduce(x, np.float32(1), lax.max, [3]),
        x.argmax(2),
        i.clip(0, 1).argmin(1),
        *lax.top_k(x, 2),
        jnp.sort(x, 1),
        jnp.argsort(x, -1),
        jnp.cumsum(x, 2),
        lax.cumsum(x, 1, reverse=True),
        lax.reduce_window(x, -np.inf, lax.max, (1, 3, 2, 1), (1, 2, 2, 1), "SAME"),
        lax.reduce_window(x, 0.0, lax.add, (1, 1, 2, 2), (1, 1, 1, 2), "VALID", window_dilation=(1, 1, 2, 1)),
        lax.reduce_window(x[0, 0], np.inf, lax.min, (2, 2), (1, 1), "VALID"),
    ],
    "movement": lambda x, i: [
        x[:, ::-2, 1:5:3],
        jnp.concatenate([x, -x], 2),
        lax.pad(x, 1.5, [(0, 0, 0), (1, -2, 1), (-1, 2, 0), (0, 0, 2)]),
        x[:, i],
        jnp.take(x, i, 2),
        x[i[0] % 2, :, i[1]],
        jnp.take_along_axis(x[:, :, 0, 0], i % 5, 1),
        jax.vmap(lambda j: lax.dynamic_slice(x[0, 0], (j, 1), (3, 2)))(i[1]),
        lax.dynamic_slice_in_dim(x, i[1, 1], 2, 1),
        lax.dynamic_update_slice(x, -x[:1, :2], (0, i[0, 0], 0, 0)),
        lax.dynamic_update_slice(x, x[:1, :2, 3:], (1, 2, 1, 0)),
        x.at[:, 1].set(2.0),
        x.at[:, :, np.array([4, 0])].add(x[:, :, :2]),
        jax.nn.one_hot(i, 4),
        jnp.tril(x),
        jax.image.resize(x, (2, 10, 3, 4), "bilinear"),
        jnp.pad(x, 1, "reflect"),
    ],
    "scatters": lambda x, i: [
        jax.ops.segment_sum(x[0, 0], i.ravel(), 4),
        jax.ops.segment_max(x[0, 0], i.ravel(), 4),
        x.at[:, i[1]].set(-x[:, :3]),
        x.at[:, i[0], :, i[1]].multiply(3.0),
        x.at[:, np.array([1, 1, 7])].add(x[:, :3]),
        jax.vmap(lambda row, j: row.at[j].min(0.1))(x[:, :, 0], i),
        jnp.bincount(i.ravel().clip(0), length=5),
    ],
    "control": lambda x, i: [
        *lax.scan(lambda h, row: (jnp.tanh(h + row), h * 2), x[0, 0], x[1]),
        lax.cond(i[0, 0] > 0, jnp.sin, jnp.cos, x),
        lax.switch(i[1, 1], [jnp.sin, jnp.cos, jnp.abs], x),
        lax.fori_loop(0, 3, lambda step, y: y * step + x, x),
    ],
}


def read_in_process(content, **request):
    from tilewright.frontends.stablehlo.parse import parse

    return build(parse(content), Request(**request))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_jax_functions_and_their_hlo(name):
    function = jax.jit(FUNCTIONS[name], keep_unused=True)
    expected = function(X, PLACES)
    assert_computes(read_model(FUNCTIONS[name], example_inputs=(X, PLACES)), [X, PLACES], expected)
    hlo = function.lower(X, PLACES).compiler_ir("hlo").as_serialized_hlo_module_proto()
    assert_computes(read_in_process(hlo), [X, PLACES], expected)


@pytest.mark.parametrize("count", [3, 120])
def test_constants_of_types_that_numpy_lacks(count):
    table = np.append(normal(count), -np.inf).astype(jnp.bfloat16)
    x = np.ones(count + 1, jnp.bfloat16)
    assert_computes(read_model(lambda x: x * table, example_inputs=x), [x], [table], tolerance=0)


def network(image):
    with jax.named_scope("stem"):
        y = jax.nn.gelu(conv(image), approximate=False)
    return {"scores": jax.nn.softmax(y.mean((1, 2)) @ DENSE)}


def test_names_and_overrides():
    graph = read_model(network, example_inputs=X[:1].astype(np.float64), batch=2)
    assert (graph.name, list(graph.inputs), list(graph.outputs)) == ("network", ["image"], ["scores"])
    assert_computes(graph, [X], network(X).values())
    nodes = canonicalize(graph).nodes
    assert [node.layer for node in nodes if isinstance(node.op, ops.Conv)] == ["stem/conv_general_dilated"]
    assert any(isinstance(node.op, ops.Softmax) for node in nodes)


def test_the_layers_of_a_transformer_are_recognised():
    def block(x):
        y = jax.nn.standardize(x)
        y = jax.nn.gelu(jax.nn.dot_product_attention(y, y, y, is_causal=True))
        return jax.nn.silu(y * lax.rsqrt(jnp.mean(y * y, -1, keepdims=True) + 1e-6))

    found = Counter(op_name(node.op) for node in canonicalize(read_model(block, example_inputs=X)).nodes)
    assert [found[kind] for kind in ("normalize", "attention", "gelu_tanh", "silu")] == [2, 1, 1, 1]


@pytest.fixture(scope="module")
def encodings():
    lowered = jax.jit(network).lower(X)
    bytecode = io.BytesIO()
    lowered.compiler_ir().operation.write_bytecode(bytecode)
    return {
        "text": lowered.as_text().encode(),
        "text with names": lowered.as_text(debug_info=True).encode(),
        "bytecode": bytecode.getvalue(),
        "portable": jax.export.export(jax.jit(network))(X).mlir_module_serialized,
        "hlo text": lowered.compiler_ir("hlo").as_hlo_text(True).encode(),
        "hlo proto": lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(),
    }


def test_every_encoding(encodings):
    for name, content in encodings.items():
        assert encoding_of(content[:4096]), name
        assert_computes(read_in_process(content), [X], network(X).values())
    for content in (encodings["text with names"], encodings["portable"]):
        graph = read_in_process(content)
        assert (list(graph.inputs), list(graph.outputs)) == (["image"], ["scores"])
    assert_computes(read_model(jax.jit(network).lower(X)), [X], network(X).values())


def test_a_file_at_another_batch(encodings, tmp_path):
    (tmp_path / "model.pb").write_bytes(encodings["hlo proto"])
    graph, x = read_model(tmp_path / "model.pb", batch=3), normal(3, 5, 6, 4)
    assert (list(graph.inputs), list(graph.outputs)) == (["image"], ["output0"])
    assert_computes(graph, [x], network(x).values())


def test_an_export_with_a_symbolic_batch():
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 5, 6, 4"), np.float32)
    exported = jax.export.export(jax.jit(network))(shape)
    assert_computes(read_model(exported, batch=2), [X], network(X).values())


def test_text_without_its_weights_is_refused():
    lowered = jax.jit(network).lower(X)
    stablehlo = lowered.compiler_ir().operation.get_asm(large_elements_limit=8)
    for text in (lowered.compiler_ir("hlo").as_hlo_text(), stablehlo):
        with pytest.raises(Refusal, match="without its large constants"):
            read_in_process(text.encode())


IREE = b"""
module {
  util.global private @"layer.gain" = dense<[2.0, 3.0]> : tensor<2xf32>
  util.global private @shift {noinline} = dense_resource<blob> : tensor<2xf32>
  func.func @predict(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
    %ptr = util.global.address @"layer.gain" : !util.ptr<tensor<2xf32>>
    %g = util.global.load.indirect %ptr : !util.ptr<tensor<2xf32>> -> tensor<2xf32>
    %s = util.global.load @shift : tensor<2xf32>
    %y = "stablehlo.batch_norm_inference"(%x, %g, %s, %s, %g) {epsilon = 1.0 : f32, feature_index = 1}
      : (tensor<1x2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
    %row = stablehlo.slice %g [0:1] : (tensor<2xf32>) -> tensor<1xf32>
    %z:3 = "stablehlo.batch_norm_training"(%y, %row, %row) {epsilon = 0.5 : f32, feature_index = 0}
      : (tensor<1x2xf32>, tensor<1xf32>, tensor<1xf32>) -> (tensor<1x2xf32>, tensor<1xf32>, tensor<1xf32>)
    return %z#0 : tensor<1x2xf32>
  }
}
{-#
  dialect_resources: { builtin: {
    blob: "0x040000000000803F000080BF"
  } }
#-}
"""


def test_iree_globals_and_resources():
    x, gain, shift = normal(1, 2), np.float32([2, 3]), np.float32([1, -1])
    y = (x - shift) / np.sqrt(gain + 1) * gain + shift
    assert_computes(read_in_process(IREE), [x], [(y - y.mean()) / np.sqrt(y.var() + 0.5) * 2 + 2])


def test_the_published_mnist_model(shared):
    (scores,) = evaluate(read_model(shared / "models/mnist-stablehlo/mnist.mlir"), _stroke())
    assert scores.argmax() == 1 and scores.sum() == pytest.approx(1)


def _stroke():
    image = np.zeros((1, 28, 28, 1), np.float32)
    image[0, 4:24, 13:16] = 1
    return image


def test_every_problem_is_listed_with_its_layer():
    def function(x):
        with jax.named_scope("first"):
            y = jax.jit(jnp.cbrt)(x)
        with jax.named_scope("second"):
            y = jax.jit(jnp.arctan2)(y, x)
        with jax.named_scope("third"):
            return y + lax.while_loop(lambda z: z[0] < 9, lambda z: z * 2, x)

    with pytest.raises(Refusal) as refusal:
        read_model(function, example_inputs=normal(3))
    problems = problems_of(refusal)
    assert [place.split("/")[0] for place in problems] == ["first", "second", "third"]
    assert "depends on the data" in problems["third/while"]


def test_an_endless_loop_is_refused(monkeypatch):
    monkeypatch.setattr("tilewright.limits.GRAPH_NODES", 500)
    with pytest.raises(Refusal, match="unrolls to over 500"):
        read_model(lambda x: lax.fori_loop(0, 10**9, lambda _, y: -y, x), example_inputs=normal(3))


def test_damaged_files_are_read_or_refused(encodings, tmp_path):
    for name in ("text", "hlo text"):
        content = encodings[name]
        assert (
            count_refusals(
                lambda size, whole=content: read_in_process(whole[:size]), [100, len(content) - 40]
            )
            == 2
        )
    assert count_refusals(lambda seed: read_in_process(damaged_bytes(IREE, seed)), range(100)) > 50
    for name in ("portable", "hlo proto"):
        (tmp_path / "model").write_bytes(encodings[name][:-200])
        with pytest.raises(Refusal, match="is damaged"):
            read_model(tmp_path / "model")


def test_operators_are_listed_as_xlabuilder_names_them():
    assert {"Add", "ConvGeneralDilated", "DotGeneral", "ReduceWindow", "Rsqrt", "TopK"} <= set(
        operators()["XLA"]
    )
