"""Runs the precision stage alone, and compares its graph with the source, layer by layer."""

import numpy as np

from tilewright import precision
from tilewright.ir import Builder, DType, Quantization, in_order, interpreter, ops
from tilewright.options import Options
from tilewright.passes.rewrite import name_every_node

AIE = precision.Capabilities(
    integers=True, floats=(DType.BF16, DType.F32, DType.F8E4M3FN), narrow_activations=True
)
NEURON = precision.Capabilities(
    integers=False, floats=(DType.BF16, DType.F16, DType.TF32, DType.F32, DType.F8E4M3)
)


def assign(graph, capabilities=AIE, calibration=None, **options):
    target = "vek385" if capabilities.integers else "trn2"
    return precision.assign(graph, Options(target=target, **options), capabilities, calibration)


def qdq(x, scale, zero_point=0, dtype=DType.I8, **fields):
    b = Builder(x.layer)
    quant = Quantization(**{**vars(Quantization.of(dtype, scale, zero_point)), **fields})
    return b.dequantize(b.quantize(x, dtype, quant))


def weights(codes, scale, zero_point=0, dtype=DType.I8):
    b = Builder()
    quant = Quantization.of(dtype, scale, zero_point, axis=np.ndim(codes) - 1)
    return b.dequantize(b.constant(codes, dtype, quant))


def nodes_of(graph, *op_types):
    return [node for node in graph.nodes if isinstance(node.op, op_types)]


def layer_errors(graph, inputs, capabilities=AIE):
    """For each tensor of codes that both graphs name: (source node, machine ops on the way, errors in steps).

    The source is evaluated in float64, from the codes that the machine graph gave the layer.
    """
    source = name_every_node(graph)
    machine = assign(source, capabilities).graph
    values = dict(interpreter.walk(machine.outputs.values(), interpreter.bind(machine, inputs)))
    twins = {node.name: node for node in machine.nodes if node.name and node.quant}
    known, passed, found = interpreter.bind(source, inputs), set(machine.inputs.values()), []
    for node in source.nodes:
        twin = twins.get(node.name)
        if twin is None:
            continue
        expected = interpreter.compute([node], known, exact=True)[node]
        real = twin.type.real_values(values[twin])
        steps = min(twin.quant.scales)
        errors = np.rint((real - node.type.real_values(expected)) / steps)
        found.append((node, [x.op for x in in_order([twin], passed) if x not in passed], errors))
        known[node] = node.dtype.store(values[twin].astype(np.float64)) if node.quant else real
        passed.add(twin)
    return found


def assert_within_a_step(graph, inputs, capabilities=AIE, *, identical=0.99):
    layers = layer_errors(graph, inputs, capabilities)
    assert layers
    for node, steps, errors in layers:
        assert np.abs(errors).max() <= 1, node
        if not any(getattr(op, "approximate", False) for op in steps):
            assert np.count_nonzero(errors) <= np.ceil(errors.size * (1 - identical)), node


def assert_exact(graph, inputs, capabilities=AIE):
    machine = assign(graph, capabilities).graph
    expected = interpreter.run(graph, inputs, exact=True)
    for name, found in interpreter.run(machine, inputs).items():
        np.testing.assert_array_equal(found, expected[name].astype(found.dtype))
    return machine


def is_all_integer(graph):
    conversions = (ops.Input, ops.Quantize, ops.Dequantize, ops.View)
    return all(node.dtype.is_integer or isinstance(node.op, conversions) for node in graph.nodes)


def cosine(a, b):
    a, b = (np.ravel(x).astype(np.float64) for x in (a, b))
    return a @ b / (np.linalg.norm(a) * np.linalg.norm(b))


def dense(name, x, width, rows=1.0, columns=1.0):
    """A layer with seeded weights, whose rows and columns may be scaled."""
    rng, depth = np.random.default_rng(list(name.encode())), x.shape[-1]
    matrix = rng.normal(0, depth**-0.5, (depth, width)) * np.reshape(rows, (-1, 1)) * columns
    b = Builder(name)
    return b.matmul(
        x, b.constant(matrix, DType.F32), b.constant(rng.normal(0, 0.2, width) * columns, DType.F32)
    )


def results(graph, calls):
    return np.concatenate([interpreter.run(graph, call)["y"] for call in calls]).astype(np.float64)


def spread_sqnr(machine, source, calls):
    found, expected = results(machine, calls), results(source, calls)
    return 10 * np.log10(expected.var(0).mean() / max(np.square(found - expected).mean(), 1e-300))
