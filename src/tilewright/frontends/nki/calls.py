"""Turns the calls that a PyTorch model makes of NKI kernels, while it is traced, into ops."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch

from tilewright.errors import Refusal
from tilewright.frontends.nki.bundle import Bundle
from tilewright.ir import DType, TensorType
from tilewright.ir.ops.foreign import KernelCode
from tilewright.sim.nki import KernelError, Simulator, load_sources, torch_neuronx
from tilewright.sim.nki.kernel import Kernel, launcher
from tilewright.sim.nki.releases import NEWEST

Record = Callable[[KernelCode, Sequence[Any]], Sequence[Any]]
"""From a call and its operands to a tensor for each of its results."""

_TARGETS = ("trn2", "trn3")
"""The second has all that the first has, and MX types."""
_NARROWED = {torch.float64: torch.float32, torch.int64: torch.int32, torch.bool: torch.uint8}


@contextmanager
def recording(record: Record) -> Iterator[None]:
    token = launcher.set(partial(_call, record))
    try:
        with _Inlined() if torch_neuronx.bodies else nullcontext():
            yield
    finally:
        launcher.reset(token)


class _Inlined(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """An `nki_op` hides its kernels from a tracer, so its own Python runs in its place."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        packet = func.overloadpacket if isinstance(func, torch._ops.OpOverload) else func
        if (
            isinstance(packet, torch._ops.OpOverloadPacket)
            and packet._qualified_op_name in torch_neuronx.bodies
        ):
            with self:
                return torch_neuronx.bodies[packet._qualified_op_name](*args, **kwargs or {})
        return func(*args, **kwargs or {})


def _call(record: Record, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if kernel.config is not None or kernel.schedule:
        what = f"the kernel {kernel.func.__name__} has a configuration or a schedule of its own"
        raise Refusal(what, "Leave that out: it becomes part of one kernel for the whole model.")
    kernel.bind(args, kwargs)
    tensors: list[Any] = []

    def placeholder(value: object) -> str | None:
        if not isinstance(value, torch.Tensor):
            return None
        tensors.append(value)
        return f"x{len(tensors) - 1}"

    bundle = Bundle(placeholder)
    listed = [
        *map(bundle.expression, args),
        *(f"{name}={bundle.expression(x)}" for name, x in kwargs.items()),
    ]
    launch = f"{bundle.expression(kernel)}({', '.join(listed)})"
    operands = [x.to(_NARROWED[x.dtype]) if x.dtype in _NARROWED else x for x in tensors]
    if not (kinds := tuple(map(_type_of, tensors))):
        raise Refusal(
            f"the kernel {kernel.func.__name__} is given no tensor", "Call it outside of the model."
        )
    files = bundle.files(f"def launch({_names(len(kinds))}):\n    return {launch}")
    unknown = KernelCode(kernel.func.__name__, tuple(files.items()), kinds, (), (), kernel.lnc, "")
    code, count = _examined(unknown)
    results = record(code, [x.reshape(kind.shape) for x, kind in zip(operands, kinds, strict=True)])
    returned = list(results[: count or 1])
    for place, new in zip(code.written, results[len(returned) :], strict=True):
        tensors[place].copy_(new.reshape(tensors[place].shape))
    return tuple(returned) if count else returned[0]


def _type_of(tensor: Any) -> TensorType:
    name = str(_NARROWED.get(tensor.dtype, tensor.dtype)).removeprefix("torch.")
    return TensorType(tuple(tensor.shape) or (1,), DType(name))


def _names(count: int) -> str:
    return ", ".join(f"x{place}" for place in range(count))


@lru_cache(maxsize=64)
def _examined(code: KernelCode) -> tuple[KernelCode, int]:
    """With its results, which a run without arithmetic shows. Also how many it returns, if as a tuple."""
    errors = []
    for target in _TARGETS:
        try:
            return _examined_on(replace(code, target=target))
        except KernelError as error:
            errors.append(error)
    raise errors[0]


def _examined_on(code: KernelCode) -> tuple[KernelCode, int]:
    files, seen = dict(code.files), dict[str, Any]()
    simulator = Simulator(code.target, arithmetic=False, release=NEWEST)
    launch = load_sources(files).module("call").launch

    def watched(*operands: Any) -> Any:
        seen.setdefault("operands", operands)
        return launch(*operands)

    blanks = [np.broadcast_to(np.zeros((), x.dtype.numpy), x.shape) for x in code.operands]
    given = simulator.call(Kernel(watched), *blanks, lnc=code.cores or 1)
    is_several = isinstance(given, tuple | list)
    arrays = list(given) if is_several else [given]
    if not all(isinstance(x, np.ndarray) for x in arrays):
        raise Refusal(
            f"the kernel {code} returns something other than tensors", "Return a tensor, or a tuple."
        )
    if any(DType.of(x.dtype) is DType.F8E4M3 for x in arrays):
        raise Refusal(f"the kernel {code} returns float8_e4m3, which PyTorch lacks", "Return BF16 from it.")
    stores = {
        x.buffer for trace in simulator.executions[0] for item in trace.instructions for x in item.writes
    }
    written = tuple(n for n, x in enumerate(seen["operands"]) if x.storage.buffer in stores)
    results = (
        *(TensorType(x.shape, DType.of(x.dtype)) for x in arrays),
        *(code.operands[n] for n in written),
    )
    parts = [
        *(f"given[{n}]" if is_several else "given" for n in range(len(arrays))),
        *(f"x{n}" for n in written),
    ]
    flat = "".join(f"{part}.reshape(({kind.size},)), " for part, kind in zip(parts, results, strict=True))
    names = _names(len(code.operands))
    files["call.py"] += f"\n\ndef call({names}):\n    given = launch({names})\n    return ({flat.strip()})\n"
    # Two cores that do the same work could each update an operand that the other has updated.
    cores = code.cores or (
        1 if written and not any("program_id" in text for text in files.values()) else None
    )
    known = replace(code, files=tuple(files.items()), results=results, written=written, cores=cores)
    return known, len(arrays) * is_several
