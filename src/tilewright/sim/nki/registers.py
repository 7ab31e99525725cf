"""The sequencers' registers, whose values exist only when the kernel runs."""

from typing import NoReturn

import numpy as np

from tilewright.hardware.neuron.timing.trace import register_region
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.objects import NKIObject


class Register(NKIObject):
    """`value` is None until it is set, and wherever timing alone cannot know it."""

    dtype = "int32"

    def __init__(self, value: int | None = None) -> None:
        self.value = value
        self.region = register_region()

    def as_array(self) -> Array:
        if self.value is None:
            raise KernelError("this register was never set", "Load or move a value into it first.")
        return np.array([self.value])


class VirtualRegister(Register):
    """The older kind, which instructions write and which allows no arithmetic."""

    def __init__(self, value: int | None = None, read_only: bool = False) -> None:
        super().__init__(value)
        self.read_only = read_only

    def __bool__(self) -> bool:
        # Only `while register:` gets here with a meaning, and each test is a turn of a device loop.
        from tilewright.sim.nki.core import current

        core = current()
        core.needs_parser("a register as a Python condition", "Use nl.while_loop or nl.if_else.")
        core.fence()
        return core.loop_value(self) != 0

    def _refuse(self, *_: object) -> NoReturn:
        raise KernelError(
            "a register, such as the index of a device loop, has no value at compile time and allows no "
            "arithmetic",
            "Use it as it is: in nl.ds, as an index, or as scalar_offset. From NKI 0.7 on, nisa.scalar_load "
            "gives a value that allows arithmetic.",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __floordiv__ = __truediv__ = _refuse
    __mod__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __index__ = __int__ = __float__ = _refuse
