"""Loops, the launch grid, and what a kernel can ask about its core."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api.isa.reductions import BN_STATS_MAX
from tilewright.sim.nki.api.isa.scalars import NkiScalar
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.registers import Register, VirtualRegister
from tilewright.sim.nki.tensor import DynamicSlice, NkiTensor


class TileSize:
    pmax = 128
    gemm_stationary_fmax = 128
    gemm_moving_fmax = 512
    bn_stats_fmax = BN_STATS_MAX
    psum_fmax = psum_bank_fmax = 512
    psum_bank_fmax_bytes = 2048
    psum_num_banks = 8
    psum_min_align = sbuf_min_align = 4

    @property
    def sbuf_size_bytes(self) -> int:
        return current().device.sbuf_bytes

    @property
    def sbuf_fmax_bytes(self) -> int:
        return current().device.sbuf_bytes_per_partition

    total_available_sbuf_size = sbuf_fmax_bytes

    @property
    def sbuf_fmax(self) -> int:
        return self.sbuf_fmax_bytes // 4


tile_size = TileSize()


def ds(start: Any, size: int) -> DynamicSlice:
    """`size` positions from `start`, which may be a register."""
    return DynamicSlice(start, size if type(size) is int else layout.whole_number(size, "a slice's size"))


def static_range(start: int, stop: int | None = None, step: int = 1) -> range:
    """Python's `range`: the loop is unrolled."""
    bounds = (0, start, step) if stop is None else (start, stop, step)
    return range(*(layout.whole_number(bound, "a loop's bound") for bound in bounds))


affine_range = sequential_range = static_range


def dynamic_range(start: Any, stop: Any = None, step: int = 1) -> Iterator[VirtualRegister]:
    """A loop that runs on the device; its index is a register."""
    core = current()
    core.needs_parser("nl.dynamic_range", "Use nl.fori_loop(lower, upper, body, step).")
    first, end = (0, start) if stop is None else (start, stop)
    return (VirtualRegister(value, read_only=True) for value in _turns(core, first, end, step))


def fori_loop(
    lower: Any, upper: Any, body_fun: Callable[[Any], Any], step: int = 1, unroll: bool = False
) -> None:
    core = current()
    in_register = core.launch.parses or any(isinstance(bound, VirtualRegister) for bound in (lower, upper))
    if unroll:
        core.needs_release("0.8", "`unroll`")
    for value in static_range(lower, upper, step) if unroll else _turns(core, lower, upper, step):
        index = VirtualRegister(value, read_only=True) if in_register else NkiScalar(value)
        if _scoped(core, body_fun, index) is not None:
            raise KernelError(
                "the body of the loop returns a value", "Keep results in a tile allocated before it."
            )


def while_loop(init: Any, body_fun: Callable[[Any], Any]) -> None:
    """Call the body for as long as the condition, at first `init` and then what it returns, is not zero."""
    core = current()
    _check_may_loop(core)
    kind = VirtualRegister if isinstance(init, VirtualRegister) else NkiScalar
    condition = init
    while True:
        if not (isinstance(condition, Register) or (type(condition) is int and not core.launch.parses)):
            raise KernelError(
                f"the loop's condition is {condition!r}", "Start with a scalar or a register, and return one."
            )
        core.fence()
        if not (value := _steering(core, condition, "int32")):
            return
        condition = _scoped(core, body_fun, kind(value))


def if_else(cond: Any, then_fn: Callable[[], None], else_fn: Callable[[], None] | None = None) -> None:
    """A branch on the device or, if the condition is a Python value, at compile time."""
    core, on_device = current(), isinstance(cond, Register)
    if chosen := then_fn if _steering(core, cond, "int32", "uint32") else else_fn:
        if on_device:
            core.fence()
        if (_scoped(core, chosen) if on_device else chosen()) is not None:
            raise KernelError("a branch returns a value", "Keep results in a tile allocated before it.")
    if on_device:
        core.fence()


def _turns(core: Core, first: object, end: object, step: int) -> Iterator[int]:
    _check_may_loop(core)
    if layout.whole_number(step, "a device loop's step") < 1:
        raise KernelError(f"a device loop cannot have the step {step}", "Count upwards.")
    lower, upper = (_steering(core, bound, "int32", "uint32") for bound in (first, end))
    for value in range(lower, upper, step):
        core.fence()
        yield value
    core.fence()


def _steering(core: Core, value: object, *dtypes: str) -> int:
    """The value of a bound or a condition, on which every engine's sequencer branches."""
    if isinstance(value, NkiScalar) and (value.dtype not in dtypes or value.engine is not None):
        raise KernelError(
            f"{value!r} cannot steer a loop or a branch",
            f"It must be {' or '.join(dtypes)}, and loaded without `engine`.",
        )
    return core.loop_value(value)


def _scoped(core: Core, body: Callable[..., Any], *arguments: Register) -> Any:
    core.loop_tiles.append([])
    result = body(*arguments)
    for storage in core.loop_tiles.pop():
        storage.expired = True
    return result


def _check_may_loop(core: Core) -> None:
    if core.in_order is not None:
        raise KernelError(
            "a device loop cannot be inside no_reorder", "Move no_reorder into the loop's body."
        )


@contextmanager
def no_reorder() -> Iterator[None]:
    """Within the block, each engine keeps to the order of the source."""
    core = current()
    outer = core.in_order
    core.in_order = {} if outer is None else outer
    try:
        yield
    finally:
        core.in_order = outer


def profiler_region_open(label: str, color: str = "") -> None:
    """Begin a region for AWS's profiler, which costs no time."""
    core = current()
    core.open_regions.append(core.site())


def profiler_region_close() -> None:
    if not current().open_regions:
        raise KernelError("no region is open", "Open one with nl.profiler_region_open.")
    current().open_regions.pop()


def program_id(axis: int = 0) -> int:
    """Which physical core of the logical core this is."""
    if axis != 0:
        raise KernelError(
            f"the launch grid has no axis {axis}", "It has one axis: the cores of a logical core."
        )
    return current().index


def num_programs(axes: Any = 0) -> int:
    return current().launch.lnc


def program_ndim() -> int:
    return int(current().launch.lnc > 1)


def device_print(print_prefix: str, tensor: NkiTensor) -> None:
    operands.tensor(tensor, "tensor")
    print(print_prefix, tensor.array() if current().computes else tensor)
