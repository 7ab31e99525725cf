"""Helpers for tests of the AI Engine back end."""

from dataclasses import fields

import numpy as np

from tilewright.ir import Builder, DType, Graph, Quantization, Rounding, in_order, interpreter, ops
from tilewright.options import Options
from tilewright.runtime.aie import AieExecutor
from tilewright.targets import aie


def graph_of(*outputs):
    """A graph with these outputs, named y0, y1, ..., and whichever inputs they need."""
    inputs = {node.op.port: node for node in in_order(outputs) if isinstance(node.op, ops.Input)}
    return Graph("test", inputs, {f"y{n}": node for n, node in enumerate(outputs)})


def random_values(rng, dtype, shape):
    if dtype.is_float:
        return dtype.store(rng.standard_normal(shape))
    low, high = dtype.bounds
    return rng.integers(low, high, shape, endpoint=True).astype(dtype.numpy)


def requantize(b, terms, dtype=DType.I8, *, shift, offset=0, rounding=Rounding.HALF_EVEN, **fields):
    """`terms` are (value, multiplier) pairs. `fields` are those of Requantize."""
    low, high = dtype.bounds
    quant = Quantization((1.0,), (fields.get("zero_point", 0),), low, high, rounding=rounding)
    op = ops.integer.Requantize(dtype, quant, shift, **({"low": low, "high": high} | fields))
    operands = [item for value, multiplier in terms for item in (value, b.constant(multiplier, DType.I32))]
    return b.apply(op, b.constant(offset, DType.I32), *operands)


def dense(rng, x, width, name="dense", *, bias=True, relu=False):
    """An int8 layer in machine form, whose random outputs use most of their range."""
    b = Builder(name)
    depth = x.shape[-1]
    operands = [b.constant(random_values(rng, DType.I8, (depth, width)))]
    operands += [b.constant(rng.integers(-4000, 4000, width), DType.I32)] * bias
    sums = b.apply(ops.MatMul(DType.I32), x, *operands)
    return requantize(b, [(sums, 1)], shift=6 + depth.bit_length() // 2, low=0 if relu else -128)


def lower(graph, target="vek280", **options):
    return aie.lower(graph, Options(target=target, **options))


def assert_exact(graph, target="vek280", *, inputs=None, calls=2, **options):
    """Runs a graph in machine form through the emitted C++ in checked mode, and gives the program.

    Each layer must equal the interpreter on the layer's own recorded inputs: integers bit for bit, and floats
    to within two roundings of their type.
    """
    program = lower(graph, target, **options)
    executor = AieExecutor(program, Options(target=target, **options))
    rng = np.random.default_rng(0)
    graph = program.graph
    inputs = inputs or {n: random_values(rng, x.dtype, (calls, *x.shape)) for n, x in graph.inputs.items()}
    recorded = executor.record(inputs)
    assert differences(executor.simulator(checked=True).netlist, executor.netlist) == []
    for call in range(len(next(iter(inputs.values())))):
        known = {graph.inputs[name]: values[call] for name, values in inputs.items()}
        for node in sorted(recorded, key=graph.index.get):
            expected, found = interpreter.compute([node], known)[node], recorded[node][call]
            if node.dtype.is_float:
                expected, step = expected.astype(np.float64), 2.0**-7 if node.dtype.itemsize < 4 else 2.0**-18
                spread = np.abs(expected[np.isfinite(expected)]).max(initial=0)
                np.testing.assert_allclose(
                    found.astype(np.float64), expected, step, step * spread / 8, err_msg=repr(node)
                )
            else:
                np.testing.assert_array_equal(found, expected, err_msg=repr(node))
            known[node] = found
    return program


def differences(ours, theirs):
    """Why two netlists are not equal, in words."""
    found = [f"{name} is in only one netlist" for name in sorted(ours.nodes.keys() ^ theirs.nodes.keys())]
    for name, node in ours.nodes.items():
        for item in fields(node):
            left, right = getattr(node, item.name), getattr(theirs.nodes.get(name, node), item.name, None)
            if item.compare and left != right:
                found.append(f"{name}.{item.name}: {left} against {right}")
    found += [f"{link} is in only one netlist" for link in sorted(set(ours.links) ^ set(theirs.links))]
    return found or ([] if ours == theirs else ["the nodes are created in a different order"])
