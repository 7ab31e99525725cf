"""What ONNX's node tests leave out: old opsets, odd combinations, and control flow."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.canonical import matches_onnxruntime, op_names
from support.compiled import assert_compiles, compiles_as_onnxruntime
from support.onnx_models import Model
from tilewright import frontends, passes
from tilewright.errors import Refusal
from tilewright.ir import interpreter

random = np.random.default_rng(0)


def normal(*shape):
    return random.normal(size=shape).astype(np.float32)


def one(op_type, shape, *constants, opset=21, **attributes):
    m = Model(opset)
    return m.build(y=m.node(op_type, m.input("x", shape), *constants, **attributes))


IMAGE = [2, 4, 7, 6]
CASES = {
    "transposed, grouped and strided": lambda: one(
        "ConvTranspose",
        IMAGE,
        normal(4, 3, 3, 2),
        normal(6),
        group=2,
        strides=[2, 3],
        pads=[1, 0, 2, 1],
        output_padding=[1, 2],
        dilations=[2, 1],
    ),
    "transposed and cropped past the kernel": lambda: one(
        "ConvTranspose", IMAGE, normal(4, 3, 2, 2), strides=[2, 2], pads=[3, 2, 2, 0]
    ),
    "transposed, same lower": lambda: one(
        "ConvTranspose", IMAGE, normal(4, 1, 3, 3), strides=[2, 2], auto_pad="SAME_LOWER"
    ),
    "three-dimensional convolution": lambda: one("Conv", [1, 2, 4, 5, 3], normal(4, 1, 2, 3, 1), group=2),
    "average with counted padding and an overhang": lambda: one(
        "AveragePool",
        IMAGE,
        kernel_shape=[3, 3],
        strides=[2, 2],
        pads=[1] * 4,
        ceil_mode=1,
        count_include_pad=1,
    ),
    "old softmax": lambda: one("LogSoftmax", IMAGE, opset=11, axis=2),
    "celu with a negative alpha": lambda: one("Celu", IMAGE, alpha=-2.0),
    "old slice": lambda: one("Slice", IMAGE, opset=9, starts=[1, -3], ends=[3, 99], axes=[1, 3]),
    "old clip": lambda: one("Clip", IMAGE, opset=9, min=0.0),
    "old pad": lambda: one("Pad", IMAGE, opset=9, pads=[0, 0, 1, -1, 0, 0, 0, 2], value=1.5),
    "old upsample": lambda: one("Upsample", IMAGE, opset=7, scales=[1.0, 1, 2, 3], mode="linear"),
    "old resize": lambda: one("Resize", IMAGE, [1.0, 1, 2, 1.5], opset=10),
    "resize by a third": lambda: one("Resize", IMAGE, None, [1, 1, 3 / 7, 1 / 3], mode="linear"),
    "resize as PyTorch's nearest": lambda: one(
        "Resize",
        IMAGE,
        None,
        None,
        [2, 4, 10, 9],
        coordinate_transformation_mode="asymmetric",
        nearest_mode="floor",
    ),
    "backward slice from before the start": lambda: one("Slice", IMAGE, [-99], [-999], [2], [-1]),
    "einsum of three": lambda: one(
        "Einsum", IMAGE, normal(6, 5), normal(2, 7, 5), equation="bchw,wk,bhk->cb"
    ),
    "gemm with a bias per row": lambda: one(
        "Gemm", [5, 3], normal(4, 5), normal(3, 1), transA=1, transB=1, beta=2.0
    ),
    "group norm per group": lambda: one("GroupNormalization", IMAGE, normal(4), normal(4), num_groups=2),
    "assignment to a slice": lambda: one("ScatterND", [5, 3], [[1], [-1]], normal(2, 3)),
}


@pytest.mark.parametrize("case", CASES)
def test_operator_matches_onnxruntime(case):
    matches_onnxruntime(CASES[case]())


def test_opset_6_broadcasts_along_a_named_axis():
    x, shift, slopes = normal(2, 3, 3), normal(3), normal(3)
    m = Model(6)
    model = m.build(y=m.PRelu(m.Add(m.input("x", x.shape), shift, broadcast=1, axis=1), slopes))
    total = x + shift[:, None]
    found = interpreter.run(frontends.read_model(model), {"x": x})["y"]
    assert np.array_equal(found, np.where(total > 0, total, total * slopes[:, None]))


def test_doubling_an_image_needs_no_look_up():
    graph = matches_onnxruntime(one("Resize", IMAGE, None, [1.0, 1, 2, 2]))
    assert "broadcast" in op_names(graph) and "gather" not in op_names(graph)


def test_per_channel_codes_survive_a_transposed_convolution():
    m = Model()
    kernel = m.dq(random.integers(-9, 9, (4, 3, 2, 2)).astype(np.int8), [0.5, 0.25, 1], axis=1)
    model = m.build(y=m.ConvTranspose(m.qdq(m.input("x", IMAGE), 0.125), kernel, strides=[2, 2]))
    graph = matches_onnxruntime(model, tolerance=0)
    assert [node.quant.axis for node in graph.nodes if node.constant is not None] == [3]


def test_a_channel_of_scale_zero_is_dead_and_the_rest_stay_codes():
    m = Model()
    model = m.build(y=m.MatMul(m.input("x", [2, 2]), m.dq(np.int8([[1, 2], [3, 4]]), [0.5, 0], axis=1)))
    graph = matches_onnxruntime(model)
    assert [node.constant.tolist() for node in graph.nodes if node.quant] == [[[1, 0], [3, 0]]]


def test_four_bit_codes_keep_their_range():
    m = Model()
    m.initializers.append(helper.make_tensor("zero", TensorProto.INT4, [], [1]))
    model = m.build(y=m.DequantizeLinear(m.QuantizeLinear(m.input("x", [40]), 0.125, "zero"), 0.125, "zero"))
    quant = matches_onnxruntime(model, tolerance=0).nodes[1].quant
    assert (quant.low, quant.high) == (-8, 7)


def branching(condition):
    m, branches = Model(), {}
    x = m.input("x", ["n", 3])
    for name, op_type in (("then_branch", "Exp"), ("else_branch", "Neg")):
        body = Model(prefix=name)
        branches[name] = body.graph(**{f"{name}_y": body.node(op_type, x)})
    return m.build(y=m.If(condition(m, x), name="choice", **branches))


@pytest.mark.parametrize(("batch", "name"), [(1, "exp"), (2, "neg")])
def test_a_branch_on_a_shape_is_resolved(batch, name):
    model = branching(lambda m, x: m.Equal(m.Gather(m.Shape(x), 0), 1))
    assert op_names(matches_onnxruntime(model, batch=batch)) == [name]


@pytest.mark.parametrize("sign", [1, -1])
def test_a_branch_on_the_data_selects_between_both_results(sign):
    model = branching(lambda m, x: m.Less(m.ReduceSum(x, keepdims=0), 0.0))
    compiles_as_onnxruntime(model, {"x": np.float32([[1, 2, -1]]) * sign})


@pytest.mark.parametrize("op_type", ["Elu", "Selu", "Celu"])
def test_exponential_units_keep_their_precision_near_zero(op_type):
    x = np.float32([[-1e-5, -3e-6, 2e-6, -1e-7]])
    scale, alpha = (1.0507010, 1.6732632) if op_type == "Selu" else (1, 1)
    expected = np.float32(scale * np.where(x > 0, x, alpha * np.expm1(x)))
    assert_compiles(frontends.read_model(one(op_type, x.shape)), [x], [expected])


@pytest.mark.parametrize(
    ("shape", "kernel"), [([1, 2, 4, 5, 3], [3, 2, 2, 3, 1]), ([1, 1, 900], [4, 1, 512])]
)
def test_volumes_and_long_kernels_reach_both_targets(shape, kernel):
    compiles_as_onnxruntime(one("Conv", shape, normal(*kernel), strides=[2] * (len(shape) - 2)))


def test_a_loop_over_a_linear_recurrence_becomes_a_scan():
    m, body = Model(), Model(prefix="body")
    x = m.input("x", [7, 3])
    time, going, state = body.input("time", [], np.int64), body.input("going", [], bool), body.input("h", [3])
    state = body.Add(body.Mul(state, normal(3)), body.Gather(x, time))
    graph = body.graph(still=going, next=state, emitted=state)
    last, every = m.Loop(7, True, m.input("start", [3]), body=graph, outputs=2)
    names = op_names(matches_onnxruntime(m.build(last=last, every=every)))
    assert [name for name in names if name != "reshape"] == ["scan", "slice"]


@pytest.mark.parametrize(
    ("op_type", "gates", "attributes"),
    [
        ("RNN", 1, {"activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("LSTM", 4, {}),
    ],
)
def test_recurrent_layers_run_both_ways(op_type, gates, attributes):
    m = Model()
    parameters = normal(2, gates * 3, 4), normal(2, gates * 3, 3), normal(2, gates * 6), None, normal(2, 2, 3)
    every, last = m.node(
        op_type,
        m.input("x", [5, 2, 4]),
        *parameters,
        outputs=2,
        hidden_size=3,
        direction="bidirectional",
        **attributes,
    )
    matches_onnxruntime(m.build(every=every, last=last))


def test_integer_matmul_has_integer_ports():
    m = Model()
    y = m.MatMulInteger(
        m.input("x", [3, 5], np.uint8), random.integers(-60, 60, (5, 4)).astype(np.int8), np.uint8(9)
    )
    matches_onnxruntime(m.build(y=y), {"x": random.integers(0, 256, (3, 5)).astype(np.uint8)}, tolerance=0)


@pytest.mark.parametrize("factor", ["alpha", "beta"])
def test_a_factor_on_an_integer_gemm_is_refused(factor):
    m = Model()
    y = m.Gemm(m.input("x", [1, 1], np.int32), np.int32([[1]]), np.int32([10]), **{factor: 0.5})
    with pytest.raises(Refusal, match="integers and a factor"):
        frontends.read_model(m.build(y=y))


def test_opset_23_attention_is_one_node():
    m = Model(23)
    q, k, v = m.input("q", [1, 4, 5, 8]), m.input("k", [1, 2, 5, 8]), m.input("v", [1, 2, 5, 8])
    names = op_names(passes.canonicalize(frontends.read_model(m.build(y=m.Attention(q, k, v, is_causal=1)))))
    assert [name for name in names if name not in ("reshape", "broadcast")] == ["attention"]
