"""Settings that a live model acts on, but leaves out of its configuration."""

import sys
from typing import Any

from tilewright.frontends.keras.qkeras.settings import PARAMETERS


def complete(entry: Any, layer: Any) -> None:
    """Adds them to the entry of this layer or model, and to the entries within it."""
    config = entry["config"]
    config["supports_masking"] = getattr(layer, "supports_masking", None)
    if entry["class_name"] == "QAdaptiveActivation":
        config["relu_upper_bound"] = layer.relu_upper_bound
    held = {part.name: part for part in getattr(layer, "layers", ())}
    for key, value in config.items():
        if key == "layers":
            for inner in value:
                if inner["config"].get("name") in held:
                    complete(inner, held[inner["config"]["name"]])
        elif isinstance(value, dict) and value.get("class_name") in PARAMETERS:
            quantizer = getattr(layer, f"{key}_internal", None) or getattr(layer, key, None)
            lacking = PARAMETERS[value["class_name"]].keys() - value["config"].keys()
            value["config"] |= {
                name: getattr(quantizer, name) for name in lacking if hasattr(quantizer, name)
            }
        elif isinstance(value, dict) and value.get("class_name") == "HardTanhConfig":
            owner = layer if key == "config" else getattr(getattr(layer, "cell", layer), key.split("_")[0])
            value["config"]["overflow_mode"] = owner.quantizer.overflow_mode
        elif key in ("layer", "backward_layer") and value:
            complete(value, getattr(layer, "forward_layer" if key == "layer" else key, None) or layer.layer)


def qkeras_sigmoid() -> str:
    """The kind that `qkeras.set_internal_sigmoid` chose."""
    function = getattr(sys.modules.get("qkeras.quantizers"), "_sigmoid", None)
    return getattr(function, "__name__", "hard_sigmoid").removesuffix("sigmoid").rstrip("_") or "real"
