"""LayerNorm and RMSNorm along the last axis, of codes or of floats."""

import numpy as np

from tilewright.hardware.aie.devices import Device
from tilewright.ir import Array, DType, Graph, Node, ops
from tilewright.ir.ops.integer import ByteNormalize, Moments, Standardize
from tilewright.targets.aie.families.common.blocks import LANES, Block, Needs, Tables
from tilewright.targets.aie.families.common.formula import GIVEN, Formula, Table
from tilewright.targets.aie.families.common.rows import FLOATS, RowLayer, fitting
from tilewright.targets.aie.families.rewrites.norms import is_bare
from tilewright.targets.aie.model.access import AccessPattern
from tilewright.targets.aie.model.layer import (
    Argument,
    Constant,
    Kernel,
    Layer,
    Read,
    Scratch,
    TemplateArgument,
    Work,
)

OPS = (ByteNormalize, Standardize, ops.Normalize)

_TINY_EPSILON = 1e-7
"""With less, the last bit of a level row's mean shows in the result, so the mean needs a true division."""


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    op = node.op
    if isinstance(op, ByteNormalize):
        return fitting(ByteNorm(node, Formula((node,), GIVEN), device))
    if isinstance(op, Standardize):
        return fitting(WordNorm(node, Formula.after(node, graph), device))
    if (
        isinstance(op, ops.Normalize)
        and op.axes == (node.rank - 1,)
        and node.dtype in FLOATS
        and is_bare(node)
    ):
        return fitting(FloatNorm(node, Formula.after(node, graph), device))
    return None


class _Norm(RowLayer):
    kind = "norm"
    header = "norm.h"

    def partials(self, block: Block, dtype: DType) -> Scratch:
        return Scratch("partials", dtype, 3 * self.group(block) * LANES)

    def needs(self, block: Block) -> Needs:
        return Needs((self.block_bytes(block),), 4 * (LANES + self.partials(block, DType.I32).elements))


class _CodeNorm(_Norm):
    def moment_parameters(self, block: Block, moments: Moments) -> dict[str, TemplateArgument]:
        return {
            **self.parameters(block),
            "kCentered": moments.center is None,
            "kFractionBits": moments.fraction_bits,
            "kSplit": max(0, 16 * self.operand.dtype.itemsize + self.count.bit_length() - 31),
        }

    def settings(self, moments: Moments, *shifts: int) -> Array:
        epsilon_shift = max(0, moments.epsilon.bit_length() - 31)
        epsilon = moments.epsilon >> epsilon_shift, epsilon_shift
        ladder = moments.ladder.highest, moments.ladder.lowest
        return np.resize(
            np.array([self.count * (moments.center or 0), *epsilon, *ladder, *shifts], np.int32), LANES
        )


class ByteNorm(_CodeNorm):
    def needs(self, block: Block) -> Needs:
        needs = super().needs(block)
        return needs._replace(resident=needs.resident + 4 * (self.node.inputs[1].type.nbytes + block.width))

    def block_work(self, block: Block) -> Work:
        return self.row_work(block, "norm of bytes", per_group=190, per_row=10, per_vector=2.5)

    def block_kernel(self, block: Block, pattern: AccessPattern, tables: Tables) -> Kernel:
        op = self.node.op
        assert isinstance(op, ByteNormalize)
        roots, gain, bias = (np.asarray(operand.constant) for operand in self.node.inputs[1:])
        table = Table(roots).words(self.device)
        shifts = op.mean_shift, op.unit_shift, op.bias_shift, op.shift
        padding = [(0, 0), (0, block.width - self.count)]
        arguments: tuple[Argument, ...] = (
            Read(self.operand, pattern),
            Constant(
                "settings",
                DType.I32,
                LANES + table.size,
                lambda: np.append(self.settings(op.moments, *shifts), table),
            ),
            Constant("copies", DType.I32, table.size, lambda: table),
            Constant("channels", DType.I16, 2 * block.width, lambda: np.pad(np.stack([gain, bias]), padding)),
            self.partials(block, DType.I32),
            tables.write,
        )
        mean = dict(zip(("kMeanMultiplier", "kMeanShift"), op.mean_factor(self.count), strict=True))
        return Kernel("normalize_bytes", {**self.moment_parameters(block, op.moments), **mean}, arguments)


class WordNorm(_CodeNorm):
    def block_work(self, block: Block) -> Work:
        return self.row_work(block, "norm of words", per_group=300, per_row=24, per_vector=8)

    def block_kernel(self, block: Block, pattern: AccessPattern, tables: Tables) -> Kernel:
        op = self.node.op
        assert isinstance(op, Standardize)
        settings = Constant(
            "settings", DType.I32, LANES, lambda: self.settings(op.moments, op.deviation_shift, op.shift)
        )
        parameters = {**self.moment_parameters(block, op.moments), "Formula": tables.formula}
        scratch = self.partials(block, DType.I32)
        return Kernel(
            "standardize",
            parameters,
            (Read(self.operand, pattern), settings, *tables.arguments, scratch, tables.write),
        )


class FloatNorm(_Norm):
    def block_work(self, block: Block) -> Work:
        is_centered = isinstance(self.node.op, ops.Normalize) and self.node.op.centered
        name = f"{'layer' if is_centered else 'RMS'} norm of {self.operand.dtype.value}"
        return self.row_work(block, name, per_group=500, per_row=30, per_vector=24)

    def block_kernel(self, block: Block, pattern: AccessPattern, tables: Tables) -> Kernel:
        op = self.node.op
        assert isinstance(op, ops.Normalize)
        epsilon = Constant("settings", DType.I32, LANES, lambda: np.full(LANES, op.epsilon, "f4").view("i4"))
        parameters = {
            **self.parameters(block),
            "kCentered": op.centered,
            "kExactMean": op.centered and op.epsilon < _TINY_EPSILON and self.count.bit_count() > 1,
            "Formula": tables.formula,
        }
        scratch = self.partials(block, DType.F32)
        arguments = Read(self.operand, pattern), epsilon, *tables.arguments, scratch, tables.write
        return Kernel("normalize_floats", parameters, arguments)
