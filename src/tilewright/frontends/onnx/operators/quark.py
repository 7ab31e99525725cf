"""The quantizers of AMD Quark, and of the Vitis AI quantizer before it. They also round to 16-bit floats."""

from tilewright.frontends.onnx.call import Call, Operators, Result
from tilewright.frontends.onnx.operators import norms, quantization
from tilewright.ir import Builder, DType, Node

operator = Operators()

_HALVES = (DType.BF16, DType.F16)


@operator("ExtendedQuantizeLinear", "VitisQuantizeLinear", attributes="axis")
def quantize(b: Builder, c: Call) -> Result:
    zero_point = c.optional(2)
    if not zero_point or zero_point.dtype not in _HALVES:
        return quantization.quantize_linear(b, c)
    scale, shift = _scale_and_shift(b, c)
    steps = b.add(b.div(b.cast(c.x, DType.F32), scale), shift)
    return b.cast(steps, zero_point.dtype, saturate=zero_point.dtype is DType.F16)


@operator("ExtendedDequantizeLinear", "VitisDequantizeLinear", attributes="axis")
def dequantize(b: Builder, c: Call) -> Result:
    if c.x.dtype not in _HALVES:
        return quantization.dequantize_linear(b, c)
    scale, shift = _scale_and_shift(b, c)
    return b.mul(b.sub(b.cast(c.x, DType.F32), shift), scale)


operator("ExtendedInstanceNormalization", "VitisInstanceNormalization", attributes="epsilon")(
    norms.instance_norm
)


def _scale_and_shift(b: Builder, c: Call) -> list[Node]:
    operands = c.input(1), c.optional(2) or b.constant(0)
    return [quantization.spread(b, b.cast(x, DType.F32), c.x, c.integer("axis", 1)) for x in operands]
