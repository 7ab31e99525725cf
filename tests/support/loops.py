"""Graphs with loops, and graphs whose blocks repeat."""

from functools import partial

import numpy as np

from tilewright.frontends.lowerings import recurrent
from tilewright.ir import Builder, DType, Graph
from tilewright.ir.ops import Fn, Reduction


def weights(random, *shape):
    return Builder().constant(random.standard_normal(shape, np.float32) / np.sqrt(shape[0]), DType.F32)


def lstm(steps, rows=2, width=8, seed=0, masked=False):
    """Both directions, with their sequences joined, and one last state."""
    b, random = Builder("lstm"), np.random.default_rng(seed)
    inputs = {"x": b.input("x", (rows, steps, 5))}
    x = b.swap_axes(inputs["x"], 0, 1)
    mask = b.map(Fn.LESS, b.slice_axis(x, -1, 0, 1), 0.5) if masked else None
    gate, squash = partial(b.map, Fn.SIGMOID), partial(b.map, Fn.TANH)
    zeros, sequences = b.broadcast(b.constant(0, DType.F32), (rows, width)), []
    for reverse in (False, True):
        cell = recurrent.lstm_cell(b, weights(random, width, 4 * width), "ifco", gate, squash, squash)
        drive = b.matmul(x, weights(random, 5, 4 * width))
        sequence, (_, memory) = recurrent.recur(b, cell, drive, (zeros, zeros), reverse=reverse, mask=mask)
        sequences.append(sequence)
    return Graph("lstm", inputs, {"y": b.swap_axes(b.concat(sequences, -1), 0, 1), "memory": memory})


def repeated_blocks(seed):
    """A random block, written out a few times with new weights. Some values leave it, and one is shared."""
    shapes = np.random.default_rng(seed)
    rows, width = int(shapes.choice([1, 6, 40, 150])), int(shapes.choice([8, 48, 160]))
    count, random = int(shapes.integers(3, 6)), np.random.default_rng([seed, 1])
    x = port = Builder().input("x", (2, rows, width))
    shared, outputs = Builder("shared").map(Fn.TANH, port), {}
    for block in range(count):
        choices, values = np.random.default_rng([seed, 2]), [x]
        for place in range(choices.integers(2, 7)):
            b, pick = Builder(f"block{block}.{place}"), values[choices.integers(len(values))]
            kind = choices.integers(8) if place else 0
            values.append(_layer(b, kind, values[-1], pick, shared, random))
        x = Builder(f"block{block}.end").normalize(
            Builder(f"block{block}.end").add(values[-1], x), [-1], 1e-5
        )
        if choices.random() < 0.4 and block % 2 == seed % 2:
            outputs[f"inner{block}"] = values[1]
    return Graph("blocks", {"x": port}, {"y": x, **outputs})


def _layer(b, kind, x, other, shared, random):
    width = x.shape[-1]
    match kind:
        case 0 | 1:
            return b.matmul(x, weights(random, width, width), weights(random, width))
        case 2:
            return b.mul(b.map(Fn.SIGMOID, x), other)
        case 3:
            return b.attention(x, other, shared, 0.2)
        case 4:
            return b.add(x, shared)
        case 5:
            return b.concat([b.slice_axis(x, -1, 3, None), b.slice_axis(other, -1, 0, 3)], -1)
        case 6:
            return b.sub(x, b.reduce(Reduction.MEAN, other, [1]))
    return b.mul(b.relu(x), weights(random, width))
