"""Every operator that can be read, by family and name."""

from collections.abc import Mapping

from tilewright.frontends.onnx.call import Family, Translator
from tilewright.frontends.onnx.operators import (
    attention,
    control,
    defined,
    dense,
    dynamic,
    elementwise,
    fused,
    indexing,
    norms,
    pytorch,
    qonnx,
    quantization,
    quark,
    recurrent,
    reductions,
    resize,
    shapes,
    signal,
    windows,
)

NEWEST_OPSET = 29
"""An operator that ONNX has changed since may no longer mean what its translator assumes."""

PYTORCH_DOMAIN = "tilewright.pytorch"

_STANDARD = (
    attention, control, defined, dense, elementwise, indexing, norms, quantization, recurrent, reductions,
    resize, shapes, signal, windows,
)  # fmt: skip

OPERATORS: Mapping[Family, Mapping[str, Translator]] = {
    Family.STANDARD: {
        name: translator for module in _STANDARD for name, translator in module.operator.items()
    },
    Family.QONNX: qonnx.operator,
    Family.CHANNELS_LAST: qonnx.channels_last_operator,
    Family.RUNTIME: fused.operator | dynamic.operator,
    Family.QUARK: quark.operator,
    Family.PYTORCH: pytorch.operator,
}

FAMILY_OF_DOMAIN: Mapping[str, Family] = {
    "": Family.STANDARD,
    "ai.onnx": Family.STANDARD,
    "qonnx.custom_op.general": Family.QONNX,
    "finn.custom_op.general": Family.QONNX,
    "onnx.brevitas": Family.QONNX,
    "qonnx.custom_op.channels_last": Family.CHANNELS_LAST,
    "com.microsoft": Family.RUNTIME,
    "com.amd.quark": Family.QUARK,
    "com.vai.quantize": Family.QUARK,
    PYTORCH_DOMAIN: Family.PYTORCH,
}
