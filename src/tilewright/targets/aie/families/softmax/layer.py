"""Softmax along the last axis, of codes or of floats."""

import numpy as np

from tilewright.hardware.aie.devices import Device
from tilewright.ir import Array, DType, Graph, Node, ops
from tilewright.ir.ops.integer import IntegerSoftmax
from tilewright.targets.aie.families.common.blocks import LANES, Block, Needs, Tables
from tilewright.targets.aie.families.common.formula import GIVEN, Formula, Table, confinement
from tilewright.targets.aie.families.common.rows import FLOATS, RowLayer, fitting
from tilewright.targets.aie.model.access import AccessPattern
from tilewright.targets.aie.model.layer import Argument, Constant, Kernel, Layer, Read, Scratch, Work

OPS = (IntegerSoftmax, ops.Softmax)
_SCALAR_WORDS = 16


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    if isinstance(node.op, IntegerSoftmax):
        return fitting(CodeSoftmax(node, Formula((node,), GIVEN), device))
    if node.op == ops.Softmax(node.rank - 1) and node.dtype in FLOATS:
        return fitting(FloatSoftmax(node, Formula.after(node, graph), device))
    return None


class _Softmax(RowLayer):
    kind = "softmax"
    header = "softmax.h"

    def scratch(self, block: Block, weights: DType, sums: DType) -> tuple[Scratch, ...]:
        group = self.group(block)
        return (
            Scratch("maxima", self.operand.dtype, group * 2 * LANES),
            Scratch("weights", weights, group * block.width),
            Scratch("partials", sums, group * 2 * LANES),
        )


class CodeSoftmax(_Softmax):
    def needs(self, block: Block) -> Needs:
        tables = self.node.inputs[1]
        working = sum(x.elements * x.dtype.itemsize for x in self.scratch(block, tables.dtype, DType.I32))
        return Needs((self.block_bytes(block),), working + 4 * tables.type.nbytes + 4 * _SCALAR_WORDS)

    def block_work(self, block: Block) -> Work:
        tables = self.node.inputs[1]
        per_vector = 4.5 * tables.shape[0] + tables.dtype.itemsize + self.output.dtype.itemsize - 1.5
        name = f"softmax of {8 * self.operand.dtype.itemsize}-bit codes"
        return self.row_work(block, name, per_group=190, per_row=16, per_vector=per_vector)

    def block_kernel(self, block: Block, pattern: AccessPattern, tables: Tables) -> Kernel:
        op, exponentials = self.node.op, self.node.inputs[1]
        assert isinstance(op, IntegerSoftmax) and exponentials.constant is not None
        table = Table(exponentials.constant).words(self.device)

        def pack() -> Array:
            scalars = [
                *confinement(op.quant.zero_point, op.quant.low, op.quant.high),
                op.shift,
                op.multiplier,
            ]
            return np.concatenate([np.resize(np.array(scalars, np.int32), _SCALAR_WORDS), table])

        steps = {"kHighest": op.ladder.highest, "kLowest": op.ladder.lowest, "kIterations": op.iterations}
        arguments: tuple[Argument, ...] = (
            Read(self.operand, pattern),
            Constant("constants", DType.I32, _SCALAR_WORDS + table.size, pack),
            Constant("copies", DType.I32, table.size, lambda: table),
            *self.scratch(block, exponentials.dtype, DType.I32),
            tables.write,
        )
        return Kernel("softmax_codes", {**self.parameters(block), **steps}, arguments)


class FloatSoftmax(_Softmax):
    def needs(self, block: Block) -> Needs:
        working = sum(x.elements * x.dtype.itemsize for x in self.scratch(block, DType.F32, DType.F32))
        return Needs((self.block_bytes(block),), working)

    def block_work(self, block: Block) -> Work:
        dtype = DType.BF16 if DType.BF16 in (self.operand.dtype, self.output.dtype) else DType.F32
        return self.row_work(block, f"softmax of {dtype.value}", per_group=300, per_row=30, per_vector=60)

    def block_kernel(self, block: Block, pattern: AccessPattern, tables: Tables) -> Kernel:
        scratch = self.scratch(block, DType.F32, DType.F32)
        arguments = Read(self.operand, pattern), *tables.arguments, *scratch, tables.write
        return Kernel("softmax_floats", {**self.parameters(block), "Formula": tables.formula}, arguments)
