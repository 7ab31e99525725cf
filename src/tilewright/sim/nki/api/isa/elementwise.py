"""Instructions that work element by element."""

from typing import Any

import numpy as np

from tilewright.errors import suggest
from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import EitherEngine, Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa.constants import engine as Engine
from tilewright.sim.nki.api.isa.constants import reduce_cmd as Command
from tilewright.sim.nki.api.isa.engines import Reduction, unit_for
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.dtypes import PACKED_TYPES, Array
from tilewright.sim.nki.errors import KernelError, refuse_unmodelled
from tilewright.sim.nki.functions import ACTIVATIONS, Activation
from tilewright.sim.nki.operators import OPERATORS, Operator, arithmetic, name_of, operator
from tilewright.sim.nki.psum import Content
from tilewright.sim.nki.tensor import NkiTensor

Scalar = float | NkiTensor

_WORDS = ("int32", "uint32")
_CYCLES_AN_ELEMENT = {"rsqrt": costs.RSQRT_CYCLES, "power": costs.POWER_CYCLES}
_SCALAR_ENGINE_PAIRS = (("multiply", "add"), ("multiply", None), ("add", None))


def tensor_copy(
    dst: NkiTensor, src: NkiTensor, engine: Engine = Engine.unknown, name: str | None = None
) -> Instruction:
    """Copy on chip: bit for bit if the types are equal, else through FP32."""
    core = current()
    n = operands.tiles(dst=dst, src=src)
    unit = unit_for(engine, Unit.VECTOR, Unit.SCALAR, Unit.GPSIMD)
    if unit is Unit.SCALAR:
        operands.needs(
            core,
            Capability.SCALAR_COPY,
            "a copy on the Scalar engine",
            "Use nisa.activation with op=nl.copy.",
        )
    elif unit is Unit.GPSIMD:
        operands.for_gpsimd(dst=dst, src=src)
    cycles, either = _one_input_cycles(core, unit, n, dst, src), _either_engine(engine, n, dst, src)
    if dst.indirection or src.indirection:
        cycles, either = max(cycles, costs.DYNAMIC_OFFSET_CYCLES), None
    instruction = core.issue("tensor_copy", unit, cycles, (dst,), (src,), name, either)
    if core.computes:
        if dst.kind is src.kind:
            dst.put(src.array())
        else:
            dst.put_floats(src.floats())
    return instruction


def memset(
    dst: NkiTensor, value: float, engine: Engine = Engine.unknown, name: str | None = None
) -> Instruction:
    core = current()
    n = operands.tiles(dst=dst)
    unit = unit_for(engine, Unit.VECTOR, Unit.GPSIMD)
    if unit is Unit.GPSIMD:
        operands.for_gpsimd(dst=dst)
    fill = operands.number(value, "value")
    if not dst.kind.is_float and not (fill.is_integer() and -(1 << 31) <= fill < 1 << 32):
        raise KernelError(f"a tile of {dst.dtype} cannot be filled with {value}", "Give a 32-bit integer.")
    if fill and dst.dtype in PACKED_TYPES:
        raise KernelError(f"a tile of {dst.dtype} can be filled only with 0")
    cycles = n / 2 if dst.kind.is_half and fill == 0 else n
    content = Content.ZEROS if fill == 0 else Content.OTHER
    instruction = core.issue("memset", unit, cycles, (dst,), (), name, content=content)
    if core.computes:
        filler = dst.kind.narrow(np.array([fill], np.float32)) if dst.kind.is_float else np.array([int(fill)])
        dst.array().view(dst.kind.bits).fill(filler.astype(dst.kind.numpy).view(dst.kind.bits)[0])
    return instruction


def tensor_tensor(
    dst: NkiTensor,
    data1: NkiTensor,
    data2: NkiTensor,
    op: Any,
    engine: Engine = Engine.unknown,
    name: str | None = None,
) -> Instruction:
    """`data1 op data2`. With 32-bit integers throughout it runs on GpSimd, where it is exact."""
    core = current()
    n = operands.tiles(dst=dst, data1=data1, data2=data2)
    alu = operator(op)
    if alu.unary and alu.name != "bypass":
        raise KernelError(f"nl.{alu.name} takes one input", "Use nisa.tensor_scalar or nisa.activation.")
    in_psum = data1.storage.memory == "psum" or data2.storage.memory == "psum"
    operands.two_inputs(data1, data2)
    words = dst.kind.name in _WORDS and data1.kind.name in _WORDS and data2.kind.name in _WORDS
    if alu.name == "power":
        unit = unit_for(engine, Unit.GPSIMD)
    elif words and not (alu.bitwise or in_psum or dst.storage.memory == "psum"):
        unit = unit_for(engine, Unit.GPSIMD, Unit.VECTOR)
    else:
        unit = unit_for(engine, Unit.VECTOR, Unit.GPSIMD)
    if alu.bitwise:
        _check_integers(dst, data1, data2)
        _check_bitwise_engine(core, engine)
    if unit is Unit.GPSIMD:
        operands.for_gpsimd(dst=dst, data1=data1, data2=data2)
        cycles = costs.gpsimd_cycles(n * (costs.POWER_CYCLES if alu.name == "power" else 2))
    else:
        halves = dst.kind.is_half and data1.kind.is_half and data2.kind.is_half
        mirrored = not halves and (data1.storage.mirrors_psum or data2.storage.mirrors_psum)
        cycles = costs.tensor_tensor_cycles(core.device, n, half_floats=halves, psum=in_psum or mirrored)
    instruction = core.issue("tensor_tensor", unit, cycles, (dst,), (data1, data2), name)
    if not core.computes:
        return instruction
    if alu.bitwise:
        put_bits(dst, alu.apply(bits_of(data1), bits_of(data2)))
    elif words and unit is Unit.GPSIMD and alu.name != "power":
        put_bits(dst, alu.apply(data1.rows().astype(np.int64), data2.rows().astype(np.int64)))
    else:
        dst.put_floats(alu.apply(data1.floats(), data2.floats()))
    return instruction


def tensor_scalar(
    dst: NkiTensor,
    data: NkiTensor,
    op0: Any,
    operand0: Scalar | None = None,
    reverse0: bool = False,
    op1: Any = None,
    operand1: Scalar | None = None,
    reverse1: bool = False,
    engine: Engine = Engine.unknown,
    name: str | None = None,
) -> Instruction:
    """`(data op0 operand0) op1 operand1`, where an operand is a number, or one for each partition."""
    core = current()
    n = operands.tiles(dst=dst, data=data)
    steps = [(operator(op0), operand0, reverse0)]
    if op1 is not None:
        steps.append((operator(op1), operand1, reverse1))
    elif operand1 is not None:
        raise KernelError("operand1 is given without op1", "Give both or neither.")
    first, bitwise = steps[0][0], steps[0][0].bitwise
    if steps[-1][0].bitwise != bitwise:
        raise KernelError(
            "one instruction cannot mix bitwise and arithmetic operators", "Use two instructions."
        )
    for number, (alu, operand, _) in enumerate(steps):
        if not (alu.unary and operand is None):
            operands.per_partition(operand, f"operand{number}", data.shape[0], fp32=not bitwise)
    if bitwise:
        _check_integers(dst, data, operand0, operand1)
        unit_for(engine, Unit.VECTOR, Unit.SCALAR, Unit.GPSIMD)
        _check_bitwise_engine(core, engine)
        unit = Unit.VECTOR
    elif first.name in ("rsqrt", "power"):
        unit = unit_for(engine, Unit.GPSIMD)
    else:
        unit = unit_for(engine, Unit.VECTOR, Unit.SCALAR, Unit.GPSIMD)
    if unit is Unit.GPSIMD:
        operands.for_gpsimd(dst=dst, data=data, operand0=operand0, operand1=operand1)
    elif unit is Unit.SCALAR and (first.name, op1 and steps[1][0].name) not in _SCALAR_ENGINE_PAIRS:
        raise KernelError(
            "the Scalar engine can only multiply, add, or multiply and then add", "Use engine.vector."
        )
    each = max(_CYCLES_AN_ELEMENT.get(alu.name, 1) for alu, _, _ in steps)
    cycles = _one_input_cycles(core, unit, n * each, dst, data)
    instruction = core.issue("tensor_scalar", unit, cycles, (dst,), (data, operand0, operand1), name)
    if core.computes:
        values = bits_of(data) if bitwise else data.floats()
        for alu, operand, reverse in steps:
            values = apply_scalar(alu, values, operand, reverse)
        if bitwise:
            put_bits(dst, values)
        else:
            dst.put_floats(values)
    return instruction


def scalar_tensor_tensor(
    dst: NkiTensor,
    data: NkiTensor,
    op0: Any,
    operand0: Scalar,
    op1: Any,
    operand1: NkiTensor,
    reverse0: bool = False,
    reverse1: bool = False,
    reduce_cmd: Command = Command.idle,
    reduce_op: Any = None,
    reduce_res: NkiTensor | None = None,
    name: str | None = None,
) -> Instruction:
    """`(data op0 operand0) op1 operand1`, where operand1 is a whole tile. It can also sum the results."""
    core = current()
    n = operands.tiles(dst=dst, data=data, operand1=operand1)
    operands.two_inputs(data, operand1)
    operands.per_partition(operand0, "operand0", data.shape[0], fp32=False)
    first, second = arithmetic(op0), arithmetic(op1)
    in_psum = "psum" in (data.storage.memory, operand1.storage.memory)
    cycles = costs.tensor_tensor_cycles(core.device, n, psum=in_psum)
    if reduction := _sum(core, Unit.VECTOR, data.shape[0], reduce_cmd, reduce_op, reduce_res):
        core.needs_release("0.7", "a reduction in this instruction")
    cycles += costs.MIN_CYCLES if reduce_res is not None else 0
    writes, reads = [dst, *(reduction.writes if reduction else ())], (data, operand0, operand1)
    instruction = core.issue("scalar_tensor_tensor", Unit.VECTOR, cycles, writes, reads, name)
    if core.computes:
        pair = (apply_scalar(first, data.floats(), operand0, reverse0), operand1.floats())
        values = second.apply(*(pair[::-1] if reverse1 else pair))
        if reduction is not None:
            reduction.add(values)
        dst.put_floats(values)
    return instruction


def reciprocal(dst: NkiTensor, data: NkiTensor, name: str | None = None) -> Instruction:
    core = current()
    n = operands.tiles(dst=dst, data=data)
    instruction = core.issue("reciprocal", Unit.VECTOR, 8 * n, (dst,), (data,), name)
    if core.computes:
        dst.put_floats(1 / data.floats())
    return instruction


def activation(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    bias: Scalar | None = None,
    scale: Scalar = 1.0,
    reduce_op: Any = None,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: Command = Command.idle,
    name: str | None = None,
    engine: Engine = Engine.scalar,
) -> Instruction:
    """`op(data * scale + bias)` on the Scalar engine, which can also sum the results in each partition."""
    core = current()
    n, partitions = operands.tiles(dst=dst, data=data), data.shape[0]
    function_name, function = activation_function(core, op)
    if engine is Engine.gpsimd:
        refuse_unmodelled("an activation on GpSimd", "Leave `engine` out.")
    unit_for(engine, Unit.SCALAR)
    operands.per_partition(scale, "scale", partitions)
    if bias is not None:
        operands.per_partition(bias, "bias", partitions, fp32=False)
        if type(bias) is not NkiTensor:
            operands.needs(
                core,
                Capability.IMMEDIATE_BIAS,
                "a number as bias",
                "Put it in a tile of shape [partitions, 1].",
            )
        if function_name == "reciprocal":
            operands.needs(
                core,
                Capability.RECIPROCAL_BIAS,
                "a bias with nl.reciprocal",
                "Add it first, with nisa.tensor_scalar.",
            )
    reduction = _sum(core, Unit.SCALAR, partitions, reduce_cmd, reduce_op, reduce_res)
    writes = [dst, *(reduction.writes if reduction else ())]
    cycles = n + (costs.MIN_CYCLES if reduce_res is not None else 0)
    instruction = core.issue(
        "activation", Unit.SCALAR, cycles, writes, (data, bias, scale), name, function.table
    )
    if core.computes:
        values = data.floats()
        if type(scale) is NkiTensor or scale != 1:
            values = values * operands.scalar_values(scale)
        if bias is not None:
            values = values + operands.scalar_values(bias)
        values = function.apply(within_range(core, function_name, function, values))
        if reduction is not None:
            reduction.add(values)
        dst.put_floats(values)
    return instruction


def activation_reduce(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    reduce_op: Any,
    reduce_res: NkiTensor | None,
    bias: Scalar | None = None,
    scale: Scalar = 1.0,
    name: str | None = None,
) -> Instruction:
    """`activation` with a sum that starts from zero."""
    return activation(dst, op, data, bias, scale, reduce_op, reduce_res, Command.reset_reduce, name)


def activation_function(core: Core, op: Any) -> tuple[str, Activation]:
    name = name_of(op)
    if name in ("prelu", "log1p"):
        operands.needs(core, Capability.V4_FUNCTIONS, f"nl.{name}")
    if name not in ACTIVATIONS:
        raise KernelError(f"the Scalar engine has no function nl.{name}", suggest(name, ACTIVATIONS))
    return name, ACTIVATIONS[name]


def apply_scalar(alu: Operator, values: Array, operand: Any, reverse: bool) -> Array:
    if alu.unary:
        return alu.apply(values, None)
    other: Any
    if not alu.bitwise:
        other = operands.scalar_values(operand)
    else:
        other = bits_of(operand) if type(operand) is NkiTensor else np.uint32(int(operand) & 0xFFFFFFFF)
    return alu.apply(other, values) if reverse else alu.apply(values, other)


def bits_of(operand: NkiTensor) -> Array:
    return operand.rows().view(operand.kind.bits).astype(np.uint32, copy=False)


def put_bits(dst: NkiTensor, values: Array) -> None:
    """Store integers, keeping their low bits."""
    dst.put(values.astype(dst.kind.bits).view(dst.kind.numpy))


def _sum(core: Core, unit: Unit, partitions: int, command: Command, op: Any, result: Any) -> Reduction | None:
    if command is Command.idle and result is None:
        return None
    return Reduction(
        core, unit, partitions, command, operator(op, ["add"]) if op else OPERATORS["add"], result
    )


def _check_bitwise_engine(core: Core, engine: Engine) -> None:
    if engine in (Engine.scalar, Engine.gpsimd):
        core.deprecate("0.8", f"a bitwise operator on the {engine.name} engine", "Leave `engine` out.")


def _check_integers(*values: object) -> None:
    for value in values:
        if isinstance(value, NkiTensor) and value.kind.is_float:
            raise KernelError(
                f"a bitwise operator cannot take {value.dtype}", "Use .view() with an integer type."
            )
        if isinstance(value, float) and not value.is_integer():
            raise KernelError(f"a bitwise operator cannot take {value}", "Give an integer.")


def _one_input_cycles(core: Core, unit: Unit, n: int, dst: NkiTensor, src: NkiTensor) -> float:
    if unit is Unit.GPSIMD:
        return costs.gpsimd_cycles(n)
    if unit is Unit.SCALAR:
        return costs.scalar_copy_cycles(core.device, n, half_floats=dst.kind.is_half and src.kind.is_half)
    contiguous = dst.strides[-1] == 1 and src.strides[-1] == 1
    in_sbuf = dst.storage.memory == src.storage.memory == "sbuf"
    halves = dst.kind.is_half and src.kind.is_half and (contiguous or in_sbuf)
    return costs.copy_cycles(core.device, n, half_floats=halves, streaming=contiguous and in_sbuf)


def _either_engine(asked: Engine, n: int, dst: NkiTensor, src: NkiTensor) -> EitherEngine | None:
    """The Scalar engine computes in FP32, so only floats are sure to pass through it unchanged."""
    if asked is not Engine.unknown or not (dst.kind.is_float and src.kind.is_float):
        return None
    return EitherEngine(_one_input_cycles(current(), Unit.SCALAR, n, dst, src))


def within_range(core: Core, name: str, function: Activation, values: Array) -> Array:
    """Inputs for which the engine's tables are wrong become NaN, so that no test passes on them."""
    if function.magnitudes is None:
        return values
    low, high = function.magnitudes
    magnitude = np.abs(values)
    outside = ((magnitude < low) & (magnitude > 0)) | ((magnitude > high) & (magnitude < np.inf))
    if not outside.any():
        return values
    core.warn(
        f"nl.{name} gets {values[outside][0]:.6g}, and the Scalar engine is right only for magnitudes from "
        f"{low:.3g} to {high:.3g}; such results are NaN here",
        "Bring the input into that range.",
    )
    return np.where(outside, np.float32(np.nan), values)
