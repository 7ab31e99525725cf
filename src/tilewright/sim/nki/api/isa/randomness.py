"""Random numbers. Seeds and saved states repeat a sequence, though not the one that the chip draws."""

import numpy as np

from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Region, Unit, register_region
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa.constants import engine as Engine
from tilewright.sim.nki.api.isa.elementwise import Scalar, put_bits
from tilewright.sim.nki.api.isa.engines import unit_for
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError, refuse_unmodelled
from tilewright.sim.nki.tensor import NkiTensor

_STATE_WORDS = 6


class _Generator:
    """Six words for each lane. The last counts the draws, and a hash of all six gives the next."""

    def __init__(self, lanes: int, seed: int) -> None:
        self.region: Region = register_region()
        self.words: Array = np.zeros((lanes, _STATE_WORDS), np.uint32)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self.words[...] = np.random.default_rng(seed).integers(1 << 32, size=self.words.shape)

    def draw(self, partitions: int, n: int) -> Array:
        words = self.words[:partitions]
        key = np.zeros(partitions, np.uint64)
        for column in words.T[:-1]:
            key = _mixed(key + column)
        bits = _mixed(key[:, None] + words[:, -1:] + np.arange(n, dtype=np.uint64))
        words[:, -1] += np.uint32(n)
        return bits.astype(np.uint32)

    def uniform(self, partitions: int, n: int) -> Array:
        return (self.draw(partitions, n) >> 8).astype(np.float32) / (1 << 24)


def _mixed(x: Array) -> Array:
    for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
        x = (x ^ (x >> 31)) * np.uint64(multiplier)
    return x >> 16


def generator_of(core: Core, unit: Unit) -> _Generator:
    if unit not in core.random_states:
        seed = (core.launch.rank.index * 2 + core.index) * len(Unit) + unit
        core.random_states[unit] = _Generator(core.device.partitions, seed)
    found: _Generator = core.random_states[unit]
    return found


def rng(dst: NkiTensor, engine: Engine = Engine.vector, name: str | None = None) -> Instruction:
    """Fill an integer tile with random bits."""
    core = current()
    n = operands.tiles(dst=dst)
    unit = unit_for(engine, Unit.VECTOR, Unit.GPSIMD)
    if unit is Unit.GPSIMD:
        operands.needs(core, Capability.GPSIMD_RANDOM, "rng on GpSimd", "Use engine.vector.")
        operands.for_gpsimd(dst=dst)
    if dst.kind.is_float:
        raise KernelError(f"dst is {dst.dtype}", "Draw integers, and scale them.")
    generator = generator_of(core, unit)
    instruction = core.issue("rng", unit, n, (dst, generator.region), (), name)
    if core.computes:
        put_bits(dst, generator.draw(dst.shape[0], n))
    return instruction


def rand2(dst: NkiTensor, min: Scalar, max: Scalar, name: str | None = None) -> Instruction:
    """Uniform numbers between two bounds."""
    core = current()
    operands.needs(core, Capability.V4_FUNCTIONS, "nisa.rand2", "Use nisa.rng.")
    n = operands.tiles(dst=dst)
    operands.per_partition(min, "min", dst.shape[0])
    operands.per_partition(max, "max", dst.shape[0])
    generator, cycles = generator_of(core, Unit.VECTOR), n / costs.V4_ELEMENTS_A_CYCLE
    instruction = core.issue("rand2", Unit.VECTOR, cycles, (dst, generator.region), (min, max), name)
    if core.computes:
        low, high = operands.scalar_values(min), operands.scalar_values(max)
        if np.any(low >= high):
            raise KernelError("min must be less than max")
        dst.put_floats(low + (high - low) * generator.uniform(dst.shape[0], n))
    return instruction


def dropout(dst: NkiTensor, data: NkiTensor, prob: Scalar, name: str | None = None) -> Instruction:
    """Zero each element with probability `prob`. The others are not rescaled."""
    core = current()
    n = operands.tiles(dst=dst, data=data)
    operands.same_type(dst, data)
    operands.per_partition(prob, "prob", dst.shape[0], fp32=not data.kind.is_float)
    generator = generator_of(core, Unit.VECTOR)
    cycles = n
    instruction = core.issue("dropout", Unit.VECTOR, cycles, (dst, generator.region), (data, prob), name)
    if core.computes:
        dropped = generator.uniform(dst.shape[0], n) < operands.scalar_values(prob)
        dst.put(np.where(dropped, np.zeros(1, data.kind.numpy), data.rows()))
    return instruction


def set_rng_seed(src_seeds: NkiTensor, name: str | None = None) -> Instruction:
    """Seed the Vector engine's generator."""
    core = current()
    if operands.sized(src_seeds, "src_seeds", 1, 1).kind.size != 4:
        raise KernelError(f"src_seeds is {src_seeds.dtype}", "Give a 32-bit value.")
    generator = generator_of(core, Unit.VECTOR)
    instruction = core.issue(
        "set_rng_seed", Unit.VECTOR, costs.MIN_CYCLES, (generator.region,), (src_seeds,), name
    )
    if core.computes:
        generator.seed(int(src_seeds.rows().view(np.uint32)[0, 0]))
    return instruction


def rand_set_state(
    src_seeds: NkiTensor, engine: Engine = Engine.gpsimd, name: str | None = None
) -> Instruction:
    core = current()
    generator = _checked_state(core, src_seeds, "src_seeds", engine)
    cycles = costs.gpsimd_cycles(_STATE_WORDS)
    instruction = core.issue("rand_set_state", Unit.GPSIMD, cycles, (generator.region,), (src_seeds,), name)
    if core.computes:
        generator.words[: src_seeds.shape[0]] = src_seeds.rows()
    return instruction


def rand_get_state(dst: NkiTensor, engine: Engine = Engine.gpsimd, name: str | None = None) -> Instruction:
    core = current()
    generator = _checked_state(core, dst, "dst", engine)
    cycles = costs.gpsimd_cycles(_STATE_WORDS)
    instruction = core.issue("rand_get_state", Unit.GPSIMD, cycles, (dst,), (generator.region,), name)
    if core.computes:
        dst.put(generator.words[: dst.shape[0]])
    return instruction


def _checked_state(core: Core, state: NkiTensor, role: str, engine: Engine) -> _Generator:
    operands.needs(core, Capability.GPSIMD_RANDOM, "this instruction", "Use nisa.set_rng_seed.")
    if unit_for(engine, Unit.GPSIMD, Unit.VECTOR) is Unit.VECTOR:
        refuse_unmodelled("the state of the Vector engine's generator", "Use engine.gpsimd.")
    operands.typed(
        operands.sized(state, role, operands.tensor(state, role).shape[0], _STATE_WORDS), role, ["uint32"]
    )
    operands.for_gpsimd(**{role: state})
    return generator_of(core, Unit.GPSIMD)
