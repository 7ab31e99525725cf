"""A quantizer's name and settings, from the class or the text that a configuration holds."""

import ast
from collections.abc import Mapping
from typing import Any, TypeAlias

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.ir.types import require

Settings: TypeAlias = Mapping[str, Any]

_SCALING = {
    "scale_axis": None,
    "elements_per_scale": None,
    "min_po2_exponent": None,
    "max_po2_exponent": None,
}
_EXPONENTS = {"use_stochastic_rounding": False, "quadratic_approximation": False, "log2_rounding": "rnd"}
_BITS = {
    "bits": 8, "integer": 0, "symmetric": 0, "keep_negative": True, "alpha": None,
    "use_stochastic_rounding": False, "scale_axis": None,
}  # fmt: skip

# Each quantizer's parameters with their defaults, the leading ones in their order.
PARAMETERS: Mapping[str, Settings] = {
    "quantized_bits": {**_BITS, "qnoise_factor": 1, **_SCALING, "post_training_scale": None},
    "quantized_linear": {**_BITS, "symmetric": 1},
    "quantized_hswish": {
        **{name: value for name, value in _BITS.items() if name != "keep_negative"},
        "qnoise_factor": 1, "var_name": None, "use_variables": False, "relu_shift": 3, "relu_upper_bound": 6,
        "keep_negative": True,
    },
    "quantized_relu": {
        "bits": 8, "integer": 0, "use_sigmoid": 0, "negative_slope": 0, "use_stochastic_rounding": False,
        "relu_upper_bound": None, "is_quantized_clip": True,
    },
    "quantized_tanh": {"bits": 8, "use_stochastic_rounding": False, "symmetric": 0, "use_real_tanh": False},
    "quantized_sigmoid": {"bits": 8, "symmetric": 0, "use_real_sigmoid": False},
    "quantized_ulaw": {"bits": 8, "integer": 0, "symmetric": 0, "u": 255},
    "quantized_po2": {"bits": 8, "max_value": None, **_EXPONENTS},
    "quantized_relu_po2": {"bits": 8, "max_value": None, "negative_slope": 0, **_EXPONENTS},
    "binary": {"use_01": False, "alpha": None, "use_stochastic_rounding": False, **_SCALING},
    "ternary": {"alpha": None, "threshold": None, "use_stochastic_rounding": False, "number_of_unrolls": 5},
    "stochastic_binary": {"alpha": None, "temperature": 6, "use_real_sigmoid": True},
    "stochastic_ternary": {
        "alpha": None, "threshold": None, "temperature": 8, "use_real_sigmoid": True, "number_of_unrolls": 5,
    },
}  # fmt: skip
_ONLY_IN_TRAINING = {"use_stochastic_rounding", "use_ste", "use_variables", "var_name", "name"}
# Any other setting must be None.
_ONLY_AT = {"qnoise_factor": 1, "enable_fast_inference": False}


def parse(quantizer: Any) -> tuple[str, Settings]:
    """A quantizer is saved as a class with its settings, or as text such as "quantized_bits(6, 0)"."""
    args: list[Any] = []
    if isinstance(quantizer, str):
        name, _, rest = quantizer.partition("(")
        try:
            call: Any = ast.parse(f"f({rest[:200] or ')'}", mode="eval").body
        except SyntaxError as error:
            raise ValueError(f"{quantizer!r} is not a quantizer") from error
        args = [ast.literal_eval(item) for item in call.args]
        given = {item.arg: ast.literal_eval(item.value) for item in call.keywords}
    else:
        name, given = quantizer["class_name"].removeprefix("qkeras>"), dict(quantizer["config"])
    if name == "bernoulli":
        raise Refusal("the quantizer 'bernoulli' is random even at inference", "Use stochastic_binary.")
    if name not in PARAMETERS:
        raise unsupported(f"the activation or quantizer {name!r}")
    defaults = PARAMETERS[name]
    settings = {**defaults, **dict(zip(list(defaults)[: len(args)], args, strict=True)), **given}
    for key, value in settings.items():
        free = key in _ONLY_IN_TRAINING or (key in defaults and key not in _ONLY_AT)
        if not free and value != _ONLY_AT.get(key):
            raise unsupported(f"{name} with {key}={value!r}")
    require(1 <= settings.get("bits", 1) <= 32, f"cannot quantize to {settings.get('bits')} bits")
    return name.removeprefix("stochastic_"), {key: _plain(value) for key, value in settings.items()}


def _plain(value: Any) -> Any:
    """Keras wraps arrays when it writes them."""
    return value["config"]["value"] if isinstance(value, dict) else value
