"""Choosing among a device's `aie::mmul` shapes."""

from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import DType, Node


def mmul_shapes(device: Device, left: DType, right: DType | str, sums: DType) -> list[Mmul]:
    """The shapes that multiply these types and hold `sums`, the tallest first. `right` may be "int4"."""
    names = (left.value, right if isinstance(right, str) else right.value)
    key = names[0].removeprefix("u"), names[1].removeprefix("u")
    found = device.mmul_shapes.get(key, ())
    return [mmul for mmul in found if sums is not DType.I64 or mmul.tag == "acc64"]


def accumulation_delay(mmul: Mmul) -> int:
    """The cycles before the multiplier can add to the same sums again."""
    return 4 if mmul.tag == "accfloat" else 2


def no_mmul(device: Device, node: Node) -> Refusal:
    """For a sum of products that has no shape."""
    left, right = (x.dtype.value for x in node.inputs[:2])
    what = f"{device.name} cannot sum {left} x {right} in {node.dtype.value}"
    return Refusal(what, "Use 8- or 16-bit codes, BF16 or FP32.")
