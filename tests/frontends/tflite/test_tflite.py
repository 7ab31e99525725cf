import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from scipy import sparse

from support.compiled import assert_compiles
from support.fuzz import count_refusals, damaged_bytes
from support.readers import assert_computes, normal, problems_of
from support.tflite_models import Model, run_litert
from tilewright.errors import Refusal
from tilewright.frontends import operators, read_model
from tilewright.ir import ops

X, Y = normal(2, 6, 6, 4) * 3, normal(2, 1, 6, 4)
POSITIVE, MASK, ROWS = np.abs(X) + 0.1, X > 0, normal(5, 4)
WHOLE = np.arange(-6, 6, dtype=np.int32)
SAME, VALID = {"padding": 0, "strideH": 2, "strideW": 1}, {"padding": 1, "strideH": 1, "strideW": 2}
POOL = {"filterHeight": 3, "filterWidth": 2}
PADS = [[0, 0], [1, 2], [2, 0], [0, 0]]


def case(kind, *operands, table=None, results=("float32",), live=(0,), **options):
    """The operands at the places in `live` are inputs, and the others are constants."""
    return pytest.param(kind, operands, live, results, table, options, id=kind)


CASES = [
    *(
        case(kind, X)
        for kind in ("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG")
    ),
    *(
        case(kind, X)
        for kind in ("RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "ROUND", "SIGN", "SIN", "TANH")
    ),
    *(case(kind, X) for kind in ("LOG_SOFTMAX", "SQUARE", "ZEROS_LIKE")),
    *(case(kind, POSITIVE) for kind in ("LOG", "RSQRT", "SQRT")),
    *(
        case(kind.upper(), X, Y, table=kind, fusedActivationFunction=n)
        for n, kind in enumerate(["Add", "Sub", "Mul", "Div"])
    ),
    *(case(kind, POSITIVE, Y) for kind in ("MAXIMUM", "MINIMUM", "POW", "SQUARED_DIFFERENCE")),
    *(case(kind, WHOLE, [-4], results=["int32"]) for kind in ("FLOOR_DIV", "FLOOR_MOD")),
    *(
        case(kind, WHOLE, [2], results=["bool"])
        for kind in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
    ),
    *(case(kind, MASK, Y > 0, results=["bool"]) for kind in ("LOGICAL_AND", "LOGICAL_OR")),
    *(case(kind, X, [1, -2], table="Reducer") for kind in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")),
    *(case(kind, MASK, [3], table="Reducer", results=["bool"]) for kind in ("REDUCE_ALL", "REDUCE_ANY")),
    *(
        case(kind, X, table="Pool2D", **POOL, **window)
        for kind in ("AVERAGE_POOL_2D", "MAX_POOL_2D")
        for window in (SAME, VALID)
    ),
    *(
        case(kind, X, [9, 4], table=table, **options)
        for kind, table in (
            ("RESIZE_BILINEAR", "ResizeBilinear"),
            ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
        )
        for options in ({}, {"alignCorners": True}, {"halfPixelCenters": True})
    ),
    *(case("MIRROR_PAD", X, PADS, table="MirrorPad", mode=mode) for mode in (0, 1)),
    *(case("GELU", X, table="Gelu", approximate=flag) for flag in (False, True)),
    case("ADD_N", X, POSITIVE, X),
    case("ARG_MAX", X, [-1], table="ArgMax", outputType=2, results=["int32"]),
    case("ARG_MIN", X, [1], table="ArgMin", outputType=4, results=["int64"]),
    case("BATCH_MATMUL", X, Y, table="BatchMatMul", adjY=True, live=(0, 1)),
    case("BATCH_TO_SPACE_ND", X, [2, 1], [[1, 0], [0, 2]]),
    case("BROADCAST_TO", Y, [2, 3, 6, 4]),
    case("CAST", X, results=["int32"]),
    case("CONCATENATION", X, Y, table="Concatenation", axis=1),
    case("CONV_2D", X, normal(6, 3, 2, 4), normal(6), table="Conv2D", **SAME, dilationWFactor=2),
    case("CONV_2D", X, normal(6, 3, 2, 2), normal(6), table="Conv2D", **VALID, fusedActivationFunction=3),
    case("CUMSUM", X, np.int32(1), table="Cumsum", exclusive=True, reverse=True),
    case("DEPTH_TO_SPACE", X, table="DepthToSpace", blockSize=2),
    case(
        "DEPTHWISE_CONV_2D",
        X,
        normal(1, 3, 3, 8),
        normal(8),
        table="DepthwiseConv2D",
        depthMultiplier=2,
        **SAME,
    ),
    case("DEQUANTIZE", X.astype(np.float16)),
    case("DYNAMIC_UPDATE_SLICE", X, normal(1, 2, 6, 3), [1, 9, 0, -1], live=(0, 1)),
    case("EMBEDDING_LOOKUP", np.int32([4, 0]), ROWS),
    case("EXPAND_DIMS", X, [-1]),
    case("FILL", [2, 3], np.float32(1.5), live=(1,)),
    case("FULLY_CONNECTED", X, normal(3, 24), normal(3), table="FullyConnected"),
    case("FULLY_CONNECTED", X, ROWS, -1, table="FullyConnected", keepNumDims=True),
    case("GATHER", X, [[5, 0], [1, 1]], table="Gather", axis=2),
    case("L2_NORMALIZATION", X, table="L2Norm"),
    case("LEAKY_RELU", X, table="LeakyRelu", alpha=0.3),
    case("LOGICAL_NOT", MASK, results=["bool"]),
    case("PACK", X, POSITIVE, table="Pack", valuesCount=2, axis=-2),
    case("PAD", X, PADS),
    case("PADV2", X, PADS, np.float32([2.5])),
    case("PRELU", X, normal(1, 1, 4)),
    case("RANGE", np.int32(7), np.int32(0), np.int32(-2), live=(), results=["int32"]),
    case("RANK", X, results=["int32"]),
    case("REDUCE_PROD", X, [3], table="Reducer", keepDims=True),
    case("RESHAPE", X, [-1, 9]),
    case("RESHAPE", X, table="Reshape", newShape=[4, -1]),
    case("REVERSE_V2", X, [2]),
    case("SELECT", np.array([True, False]), X, POSITIVE, live=(0, 1)),
    case("SELECT_V2", MASK, X, Y),
    case("SHAPE", X, table="Shape", outType=2, results=["int32"]),
    case("SLICE", X, [0, 1, 2, 0], [1, -1, 3, 4]),
    case("SOFTMAX", X, table="Softmax", beta=0.5),
    case("SPACE_TO_BATCH_ND", X, [2, 3], [[1, 1], [0, 3]]),
    case("SPACE_TO_DEPTH", X, table="SpaceToDepth", blockSize=3),
    case("SPLIT", np.int32(-1), X, table="Split", numSplits=2, results=["float32"] * 2, live=(1,)),
    case("SPLIT_V", X, [1, -1], np.int32(2), table="SplitV", numSplits=2, results=["float32"] * 2),
    case("SQUEEZE", Y, table="Squeeze"),
    case(
        "STRIDED_SLICE",
        X,
        [-1, 4, 1, 0],
        [0, 0, 0, 4],
        [1, -2, 2, 1],
        table="StridedSlice",
        endMask=4,
        shrinkAxisMask=1,
    ),
    case("TILE", Y, [1, 2, 1, 3]),
    case("TOPK_V2", X, np.int32(2), results=["float32", "int32"]),
    case("TRANSPOSE", X, [3, 0, 2, 1]),
    case(
        "TRANSPOSE_CONV",
        [2, 12, 6, 3],
        normal(3, 3, 2, 4),
        X,
        normal(3),
        table="TransposeConv",
        **SAME,
        live=(2,),
    ),
    case("TRANSPOSE_CONV", [2, 8, 13, 3], normal(3, 3, 2, 4), X, table="TransposeConv", **VALID, live=(2,)),
    case("UNPACK", X, table="Unpack", num=2, axis=0, results=["float32"] * 2),
]


@pytest.mark.parametrize(("kind", "operands", "live", "results", "table", "options"), CASES)
def test_operators(tmp_path, kind, operands, live, results, table, options):
    m = Model()
    given = [m.input(f"x{i}", x.shape, x.dtype) if i in live else x for i, x in enumerate(operands)]
    outputs = [m.tensor(f"y{place}", dtype=dtype) for place, dtype in enumerate(results)]
    path = m.save(tmp_path / "m.tflite", *m.apply(kind, given, outputs, table, **options))
    inputs = [np.asarray(operands[place]) for place in live]
    assert_computes(read_model(path), inputs, run_litert(path, *inputs))


def test_every_operator_has_a_case():
    recurrent = {"UNIDIRECTIONAL_SEQUENCE_LSTM", "UNIDIRECTIONAL_SEQUENCE_RNN"}
    tested_apart = {"QUANTIZE", "DENSIFY", "IF", "WHILE", *recurrent}
    assert set(operators()["TFLite"]) - {item.values[0] for item in CASES} == tested_apart


def codes(*shape, dtype=np.int8, low=-127, high=128):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


@pytest.mark.parametrize(("dtype", "bias_type", "zero"), [("int8", np.int32, -9), ("int16", np.int64, 0)])
def test_a_convolution_with_a_scale_per_channel(tmp_path, dtype, bias_type, zero):
    m, scales = Model(), np.linspace(0.002, 0.004, 6)
    x = m.input("x", [1, 5, 5, 3], dtype, 0.03, zero)
    weights = m.constant(codes(6, 3, 3, 3), scale=scales)
    bias = m.constant(codes(6, dtype=bias_type) * 20, scale=scales * 0.03)
    y = m.tensor("conv/Relu;conv/BiasAdd", [1, 3, 5, 6], dtype, 0.04, zero * 10)
    m.apply("CONV_2D", [x, weights, bias], y, "Conv2D", **SAME, fusedActivationFunction=1)
    path = m.save(tmp_path / "m.tflite", y)
    graph, x = read_model(path), codes(1, 5, 5, 3, dtype=dtype)
    assert_computes(graph, [x], run_litert(path, x), steps=1)
    assert [node.layer for node in graph.nodes if isinstance(node.op, ops.Conv)] == ["conv/Relu"]


@pytest.mark.parametrize("kind", ["uint8", "int4"])
def test_dense_weights_with_a_zero_point_or_four_bits(tmp_path, kind):
    m, dtype = Model(), "uint8" if kind == "uint8" else "int8"
    if kind == "uint8":
        weights = m.constant(codes(3, 6, dtype=np.uint8), scale=0.01, zero_point=140)
    else:
        weights = m.constant(codes(9, dtype=np.uint8), [3, 6], "int4", scale=0.1)
    x, y = (
        m.input("x", [4, 6], dtype, 0.02, 100),
        m.tensor("y", [4, 3], dtype, 0.1, 90 if kind == "uint8" else 0),
    )
    path = m.save(tmp_path / "m.tflite", m.apply("FULLY_CONNECTED", [x, weights, -1], y, "FullyConnected"))
    x = codes(4, 6, dtype=dtype)
    assert_computes(read_model(path), [x], run_litert(path, x), steps=1)


@pytest.mark.parametrize("block", [(1, 1), (1, 4), (2, 2)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_sparse_weights(tmp_path, block, dtype):
    m, dense = Model(), codes(6, 8).astype(dtype)
    dense *= np.kron(normal(6 // block[0], 8 // block[1]) > 0.2, np.ones(block, bool))
    packed, scale = sparse.bsr_array(dense, blocksize=block), 0.01 if dtype == "int8" else None
    weights = m.constant(packed.data, [6, 8], scale=scale)
    rows = schema.DimensionMetadataT(
        format=schema.DimensionType.SPARSE_CSR,
        arraySegmentsType=schema.SparseIndexVector.Int32Vector,
        arraySegments=schema.Int32VectorT(packed.indptr.tolist()),
        arrayIndicesType=schema.SparseIndexVector.Uint8Vector,
        arrayIndices=schema.Uint8VectorT(packed.indices.tolist()),
    )
    first, *inner = (schema.DimensionMetadataT(denseSize=size) for size in (6 // block[0], *block))
    m.graph.tensors[weights].sparsity = schema.SparsityParametersT(
        [0, 1, 2, 3], [0, 1], [first, rows, *inner]
    )
    whole = m.apply("DENSIFY", [weights], m.tensor("whole", [6, 8], dtype, scale))
    if scale:
        whole = m.apply("DEQUANTIZE", [whole], m.tensor("real", [6, 8]))
    y = m.apply("FULLY_CONNECTED", [m.input("x", [2, 8]), whole, -1], m.tensor("y"), "FullyConnected")
    path, x = m.save(tmp_path / "m.tflite", y), normal(2, 8)
    assert_compiles(read_model(path), [x], run_litert(path, x))


def test_a_float_input_rounds_ties_away_from_zero(tmp_path):
    m = Model()
    y = m.apply("QUANTIZE", [m.input("x", [12])], m.tensor("y", [12], "int8", 2, 3))
    path, x = m.save(tmp_path / "m.tflite", y), WHOLE.astype(np.float32)
    assert_computes(read_model(path), [x], run_litert(path, x))


def network(path, batch):
    m = Model()
    x = m.apply(
        "QUANTIZE", [m.input("x", [batch, 4, 4, 2])], m.tensor("q", [batch, 4, 4, 2], "int8", 0.03, 1)
    )
    operands = [
        x,
        m.constant(codes(1, 2, 2, 2), scale=[0.01, 0.02], axis=3),
        m.constant([5, -7], scale=[3e-4, 6e-4]),
    ]
    x = m.tensor("depthwise", [batch, 2, 4, 2], "int8", 0.05, -4)
    m.apply("DEPTHWISE_CONV_2D", operands, x, "DepthwiseConv2D", depthMultiplier=1, **SAME)
    x = m.apply("RESHAPE", [x, [batch, 16]], m.tensor("flat", [batch, 16], "int8", 0.05, -4))
    y = m.tensor("dense", [batch, 3], "int8", 0.2, 2)
    m.apply("FULLY_CONNECTED", [x, m.constant(codes(3, 16), scale=0.005), -1], y, "FullyConnected")
    return m.save(path, y)


@pytest.mark.parametrize("stored", [1, -1], ids=["fixed", "dynamic"])
def test_the_batch_can_be_chosen(tmp_path, stored):
    path, x = network(tmp_path / "m.tflite", stored), normal(3, 4, 4, 2)
    expected = np.concatenate([run_litert(path, row[None])[0] for row in x])
    assert_computes(read_model(path, batch=3), [x], [expected], steps=1)


def test_every_problem_is_listed_with_its_layer(tmp_path):
    m = Model()
    x = m.input("x", [2, 4])
    hidden = m.apply("RELU", [m.apply("SVDF", [x], m.tensor("first"))], m.tensor("second"))
    misfit = m.apply("FULLY_CONNECTED", [x, normal(3, 4), normal(5)], m.tensor("third"), "FullyConnected")
    y = m.apply("SEGMENT_SUM", [hidden, misfit], m.tensor("fourth"))
    with pytest.raises(Refusal) as refusal:
        read_model(m.save(tmp_path / "m.tflite", y))
    problems = problems_of(refusal)
    assert list(problems) == ["first", "third", "fourth"]
    assert "SVDF" in problems["first"] and "bias" in problems["third"]


def test_damaged_files_are_read_or_refused(tmp_path):
    path = network(tmp_path / "m.tflite", 1)
    whole = path.read_bytes()

    def read(content):
        path.write_bytes(content)
        read_model(path)

    assert (
        count_refusals(lambda size: read(whole[:size]), range(8, len(whole) - 8, 16))
        == (len(whole) - 1) // 16
    )
    assert count_refusals(lambda seed: read(damaged_bytes(whole, seed)), range(600)) > 100


@pytest.mark.parametrize(
    "name", ["anomaly-ae/ad01_fp32", "resnet8/pretrainedResnet", "sine-mlp/hello_world_int8"]
)
def test_published_models(shared, name):
    path = shared / "models" / f"{name}.tflite"
    graph = read_model(path)
    (port,) = graph.inputs.values()
    x = (normal(*port.shape) * 30).astype(port.dtype.numpy)
    assert_computes(graph, [x], run_litert(path, x), steps=1)
