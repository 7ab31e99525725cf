"""Whether programs fit a rank's HBM together, and over how many ranks an instance can spread them."""

from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace

from tilewright import records
from tilewright.artifact.program import Program
from tilewright.counting import byte_size
from tilewright.errors import Refusal
from tilewright.hardware.neuron import device
from tilewright.ir import DType, Weights
from tilewright.ir.parameter import recipe_key
from tilewright.options import Options
from tilewright.targets.neuron.interface import Plan

HBM = "HBM"
_DEGREES = {"trn1": (1, 2, 8, 32), "inf2": (1, 2, 4, 8, 12, 24)}
"""The sizes of group that AWS's guides to tensor parallelism list for the runtime."""
_TORUS_DEGREES = (1, 2, 4, 8, 16, 32, 64)
"""From Trainium2 on: part of a chip's four logical cores, or whole rows of the 4 x 4 torus of chips."""


def degrees(target: str) -> tuple[int, ...]:
    return _DEGREES.get(device(target).name, _TORUS_DEGREES)


def unconnected(options: Options) -> tuple[str, str] | None:
    """What is wrong with the number of ranks, and what to do."""
    if options.tensor_parallel in degrees(options.target):
        return None
    listed = ", ".join(map(str, degrees(options.target)))
    return f"{options.target} cannot connect {options.tensor_parallel} ranks", f"Choose from: {listed}."


def hbm_bytes(programs: Iterable[Program]) -> int:
    """Of one rank. Weights and states count once, and of the rest the most that any one program needs."""
    shared: dict[Hashable, int] = {}
    most = 0
    for program in programs:
        plan, weights = records.convert(program.plan, Plan), program.weights
        own: list[tuple[Hashable, int]] = [
            (port.name, rows * columns * DType(port.stored).itemsize)
            for port in plan.state
            for rows, columns in [port.matrix or (0, 0)]
        ]
        if isinstance(weights, Weights):
            own += [
                (recipe_key(weights.nodes[key]), weights.nodes[key].type.nbytes) for key in plan.weights[0]
            ]
        most = max(most, _used(program) - sum(size for _, size in own))
        shared |= own
    return most + sum(shared.values())


def require_room(
    programs: Collection[Program], options: Options, lower: Callable[[Options], Mapping[str, Program]]
) -> None:
    """The advice has been tried: `lower` compiles the model for other options."""
    needed, room, ranks = hbm_bytes(programs), device(options.target).hbm_bytes, options.tensor_parallel
    if needed <= room:
        return
    worth_trying = (n for n in degrees(options.target) if n > ranks and n * room >= needed * ranks / 2)
    trials = (replace(options, tensor_parallel=n, optlevel=min(options.optlevel, 2)) for n in worth_trying)
    least = next((x.tensor_parallel for x in trials if hbm_bytes(lower(x).values()) <= room), None)
    smaller = "a smaller batch or --max-length, or --quantize-weights" if options.task else "a smaller batch"
    fix = (
        f"The least tensor parallelism that fits is --tensor-parallel {least}."
        if least
        else f"No degree of tensor parallelism fits: use {smaller}."
    )
    what = (
        f"the model needs {byte_size(needed)} of HBM on each rank, and a logical core has {byte_size(room)}"
    )
    raise Refusal(what, fix)


def require_same_state(programs: Iterable[Program]) -> None:
    shapes: dict[str, tuple[int, ...]] = {}
    for port in (port for program in programs for port in records.convert(program.plan, Plan).state):
        if shapes.setdefault(port.name, port.shape) != port.shape:
            what = f"the entry points would divide the state {port.name!r} in different ways"
            raise Refusal(what, "Choose a degree that divides the attention heads.", "--tensor-parallel")


def _used(program: Program) -> int:
    return next(usage.used for usage in program.summary.usage if usage.resource == HBM)
