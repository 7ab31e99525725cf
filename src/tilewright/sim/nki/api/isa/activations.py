"""The activations that NeuronCore-v4 adds."""

from typing import Any

import numpy as np

from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa.constants import reduce_cmd as Command
from tilewright.sim.nki.api.isa.elementwise import Scalar, activation_function, apply_scalar, within_range
from tilewright.sim.nki.api.isa.engines import Reduction
from tilewright.sim.nki.core import current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.operators import OPERATORS, operator
from tilewright.sim.nki.tensor import NkiTensor

_PAIRS = (
    ("multiply", "add"),
    ("multiply", "subtract"),
    *((first, "bypass") for first in ("multiply", "add", "subtract", "bypass")),
)
_REDUCTIONS = ("add", "maximum", "minimum", "abs_max", "abs_min")


def activate2(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    imm0: Scalar,
    imm1: Scalar,
    op0: Any,
    op1: Any,
    relu_param: Scalar = 0.0,
    reverse0: bool = False,
    reverse1: bool = False,
    reduce_op: Any = None,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: Command = Command.idle,
    name: str | None = None,
) -> Instruction:
    """`op((data op0 imm0) op1 imm1)` on the Scalar engine, which can also reduce the results."""
    core = current()
    operands.needs(core, Capability.V4_FUNCTIONS, "nisa.activate2", "Use nisa.activation.")
    n, partitions = operands.tiles(dst=dst, data=data), data.shape[0]
    function_name, function = activation_function(core, op)
    first, second = operator(op0), operator(op1)
    if (first.name, second.name) not in _PAIRS:
        raise KernelError(
            f"op0 and op1 cannot be nl.{first.name} and nl.{second.name}",
            f"Use one of: {'; '.join(' and '.join(pair) for pair in _PAIRS)}.",
        )
    if (reverse0 and first.unary) or (reverse1 and second.unary):
        raise KernelError("nl.bypass has no operands to reverse", "Leave `reverse0` and `reverse1` out.")
    for role, value in (("imm0", imm0), ("imm1", imm1), ("relu_param", relu_param)):
        operands.per_partition(value, role, partitions, fp32=False)
    if isinstance(imm0, NkiTensor) and isinstance(imm1, NkiTensor) and imm0.kind is not imm1.kind:
        raise KernelError(f"imm0 is {imm0.dtype} and imm1 {imm1.dtype}", "Give both the same type.")
    reducer = operator(reduce_op, _REDUCTIONS) if reduce_op else OPERATORS["add"]
    reduction = Reduction(core, Unit.SCALAR, partitions, reduce_cmd, reducer, reduce_res)
    cycles = n + (costs.MIN_CYCLES if reduce_res is not None else 0)
    writes, reads = [dst, *reduction.writes], (data, imm0, imm1, relu_param)
    instruction = core.issue("activate2", Unit.SCALAR, cycles, writes, reads, name, function.table)
    if core.computes:
        inputs = apply_scalar(second, apply_scalar(first, data.floats(), imm0, reverse0), imm1, reverse1)
        values = function.apply(within_range(core, function_name, function, inputs))
        if function_name == "prelu":
            values = np.where(inputs < 0, inputs * operands.scalar_values(relu_param), values)
        reduction.add(values)
        dst.put_floats(values)
    return instruction


def exponential(
    dst: NkiTensor,
    src: NkiTensor,
    max_value: Scalar = 0.0,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: Command = Command.idle,
    reduce_init: Scalar = 0.0,
    name: str | None = None,
) -> Instruction:
    """`exp(src - max_value)` on the Vector engine, which can also sum the results."""
    core = current()
    operands.needs(core, Capability.V4_FUNCTIONS, "nisa.exponential", "Use nisa.activation with op=nl.exp.")
    n, partitions = operands.tiles(dst=dst, src=src), src.shape[0]
    operands.per_partition(max_value, "max_value", partitions)
    operands.per_partition(reduce_init, "reduce_init", partitions)
    if reduce_cmd is Command.reset:
        raise KernelError("exponential has no reduce_cmd.reset", "Use reduce_cmd.reset_reduce.")
    if reduce_cmd is not Command.load_reduce and (isinstance(reduce_init, NkiTensor) or reduce_init):
        raise KernelError("reduce_init is given without reduce_cmd.load_reduce", "Give both or neither.")
    reduction = Reduction(core, Unit.VECTOR, partitions, reduce_cmd, OPERATORS["add"], reduce_res)
    cycles = n / costs.V4_ELEMENTS_A_CYCLE + (costs.MIN_CYCLES if reduce_res is not None else 0)
    writes, reads = [dst, *reduction.writes], (src, max_value, reduce_init)
    instruction = core.issue("exponential", Unit.VECTOR, cycles, writes, reads, name)
    if core.computes:
        values = np.exp(src.floats() - operands.scalar_values(max_value))
        reduction.add(values, reduce_init)
        dst.put_floats(values)
    return instruction
