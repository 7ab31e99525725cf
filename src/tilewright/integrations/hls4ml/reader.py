"""Builds the graph of an hls4ml model whose types have been inferred."""

import math
from typing import Any

from tilewright.errors import Refusal
from tilewright.frontends.damage import Conversion, Results, unsupported
from tilewright.frontends.lowerings.quantizers import FLOAT32_CODES
from tilewright.integrations.hls4ml.fixed import Fixed, Grid, Unrounded, is_bipolar
from tilewright.integrations.hls4ml.layers import LAYERS, WITHOUT_HLS4ML
from tilewright.ir import Builder, Graph, Node

# In any other layer the C++ takes a bipolar bit for 0 or 1.
_TAKE_BIPOLAR = ("Dense", "Pooling1D", "Pooling2D", "Reshape")


def read(model: Any, batch: int) -> Graph:
    conversion = Conversion()
    values: Results[str, Fixed] = Results()
    inputs, outputs = {}, {}
    for layer in model.get_layers():
        with conversion.layer(layer.name) as b:
            if layer.name in model.inputs:
                inputs[layer.name] = b.input(layer.name, [batch, *layer.get_output_variable().shape])
                result = Fixed(inputs[layer.name], 0, -math.inf, math.inf)
            else:
                result = _convert(b, layer, values)
            # A reshape shares the array of its input, whatever type it was given.
            if _kind(layer) != "Reshape" or layer.outputs[0] in model.outputs:
                result = result.stored(b, Grid.of(layer.get_output_variable().type.precision))
            values[layer.outputs[0]] = result.on(result.node.named(layer.name))
    for name, variable in zip(model.outputs, model.get_output_variables(), strict=True):
        with conversion.layer(name) as b:
            outputs[name] = _port(b, values[name], variable.type.precision)
    conversion.refuse_if_any()
    return Graph(model.config.get_project_name(), {name: inputs[name] for name in model.inputs}, outputs)


def read_unrounded(model: Any) -> Graph:
    """The layers in floats, for a model that `read` accepts. The result of every layer is an output."""
    values: Results[str, Fixed] = Results()
    for layer in model.get_layers():
        b = Unrounded(layer.name)
        if layer.name in model.inputs:
            result = Fixed(b.input(layer.name, [1, *layer.get_output_variable().shape]), 1, -1, 1)
        else:
            result = _convert(b, layer, values)
        # Steps and ranges only serve rounding.
        values[layer.outputs[0]] = Fixed(result.node, 1, -1, 1)
    nodes = {name: value.node for name, value in values.items()}
    return Graph(model.config.get_project_name(), {name: nodes[name] for name in model.inputs}, nodes)


def _kind(layer: Any) -> str:
    return str(type(layer).__name__.removeprefix("Vivado"))


def _convert(b: Builder, layer: Any, values: Results[str, Fixed]) -> Fixed:
    if (kind := _kind(layer)) not in LAYERS:
        raise Refusal(f"the layer {kind} is not supported through hls4ml", WITHOUT_HLS4ML)
    precisions = [layer.get_input_variable(name).type.precision for name in layer.inputs]
    if any(map(is_bipolar, precisions)) and kind not in _TAKE_BIPOLAR:
        raise unsupported(f"a binary input to {kind}")
    result = LAYERS[kind](b, layer, *(values[name] for name in layer.inputs))
    found, stated = list(result.node.shape), [int(size) for size in layer.get_output_variable().shape]
    if math.prod(found[1:]) != math.prod(stated):
        what = f"hls4ml takes its result for {stated}, but the settings that it read give {found[1:]}"
        raise Refusal(f"{what}, as with PyTorch's padding='same' and an even kernel", WITHOUT_HLS4ML)
    return result.on(b.reshape(result.node, [found[0], *stated]))


def _port(b: Builder, value: Fixed, precision: Any) -> Node:
    """Floats, or codes where float32 would round them."""
    if is_bipolar(precision):
        return b.mul(b.add(value.node, 1), 0.5)
    node = value.coded(b)
    return node.inputs[0] if max(-value.low, value.high) / value.step > FLOAT32_CODES else node
