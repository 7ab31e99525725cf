"""One call of a model's `forward`, on the inputs that its tokenizer or processor would make."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from tilewright.errors import Refusal
from tilewright.frontends import examples, pytorch
from tilewright.frontends.huggingface import attention, loading, tracing
from tilewright.frontends.huggingface.reference import runnable
from tilewright.frontends.request import Declared, Request
from tilewright.ir import Builder, DType, Graph, Node, Shape
from tilewright.ir.ops.decoding import MASKED

_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_WITH_EXAMPLES = "Load it in Python, and pass it to tilewright.compile with example_inputs."


def read(source: object, request: Request) -> Graph:
    with loading.quiet():
        with torch.inference_mode():
            loaded = loading.load(source, _saved_class, not request.no_weights)
        model = loaded.model
        shapes = request.shapes(_declared(model))
        types = {name: DType.I64 if name in _TOKEN_INPUTS else DType.F32 for name in shapes}
        _require_positions(model.config, shapes)
        settings = {"use_cache": False} if getattr(model.config, "use_cache", False) else {}
        try:
            ports = {name: Builder(name).input(name, shape, types[name]) for name, shape in shapes.items()}
            return Graph(loaded.name, ports, _traced(model, ports, settings))
        except Refusal as refusal:
            if request.no_weights:
                fix = "This model is read only with its weights. Leave out --no-weights."
                raise Refusal(replace(item, fix=fix) for item in refusal.problems) from refusal
        # PyTorch's exporter knows far more operators, but is slower and needs the weights.
        given = {name: np.zeros(shape, types[name].numpy) for name, shape in shapes.items()} | settings
        graph = pytorch.FORMAT.read(runnable(source, _saved_class), Request(example_inputs=given))
    return Graph(loaded.name, graph.inputs, graph.outputs)


def _saved_class(config: Any) -> Any:
    """That which saved the weights, and so has their head."""
    kind = getattr(transformers, str((config.architectures or [""])[0]), None)
    if isinstance(kind, type) and issubclass(kind, transformers.PreTrainedModel):
        return kind
    if type(config) not in transformers.MODEL_MAPPING:
        raise Refusal(f"config.json names no class of the architecture {config.model_type!r}", _WITH_EXAMPLES)
    return transformers.MODEL_MAPPING[type(config)]


def _declared(model: Any) -> dict[str, Declared]:
    config, name = model.config, model.main_input_name
    if config.is_encoder_decoder:
        raise Refusal("has an encoder and a decoder", "Add --task text-generation.")
    if name == "input_ids":
        takes = inspect.signature(model.forward).parameters
        ports = _TOKEN_INPUTS[: 3 if getattr(config, "type_vocab_size", 0) > 1 else 2]
        return {port: ("batch", "length") for port in ports if port in takes}
    if name == "pixel_values" and hasattr(config, "num_channels"):
        size = getattr(config, "image_size", ("height", "width"))
        return {name: ("batch", config.num_channels, *((size, size) if isinstance(size, int) else size))}
    raise Refusal(f"the shape of its input {name!r} is unknown", _WITH_EXAMPLES)


def _require_positions(config: Any, shapes: Mapping[str, Shape]) -> None:
    most = getattr(config, "max_position_embeddings", None)
    if most and 0 < most < (length := shapes.get("input_ids", (0,))[-1]):
        raise Refusal(f"has only {most:,} positions, not {length:,}", "Give a shorter length.")


def _traced(model: Any, ports: Mapping[str, Node], settings: Mapping[str, Any]) -> dict[str, Node]:
    biases: dict[attention.Mask, Node] = {}

    def attend(b: Builder, call: attention.Call) -> Node:
        if call.position_bias is not None or (call.mask is None and getattr(call.module, "is_causal", False)):
            raise Refusal("this attention has a bias or a mask of its own", where=b.layer)
        if call.mask and call.mask not in biases:
            biases[call.mask] = _bias(Builder("attention mask"), call.mask, call.k.shape[2])
        bias = biases[call.mask] if call.mask else None
        if call.q.shape[2] == 1:
            return b.attention(b.squeeze(call.q, [2]), call.k, call.v, call.scale, bias)
        k, v = (b.unsqueeze(x, [2]) for x in (call.k, call.v))
        return b.attention(call.q, k, v, call.scale, bias and b.unsqueeze(bias, [2]))

    attention.take_over(model)
    with (
        torch.inference_mode(),
        tracing.named_layers(model),
        attention.attending(attend),
        examples.tracing("PyTorch", _WITH_EXAMPLES),
    ):
        given = {name: tracing.Traced(port) for name, port in ports.items()}
        results = examples.arrays(model(**given, **settings, return_dict=True))
    names = examples.port_names([place for place, _ in results])
    return {name: tracing.node_of(value) for name, (_, value) in zip(names, results, strict=True)}


def _bias(b: Builder, mask: attention.Mask, length: int) -> Node:
    """[B, 1, T, T], or with a single row if every token may see every other."""
    places, zero = torch.arange(length), torch.zeros((), dtype=torch.long)
    allowed = torch.as_tensor(mask.allows(zero, zero, places[:, None], places)).expand(length, length).numpy()
    seen = b.constant(allowed[None, None, : 1 if allowed.all() else None], DType.F32)
    if mask.padding is not None:
        padding = b.cast(b.cast(tracing.node_of(mask.padding), DType.BOOL), DType.F32)
        seen = b.mul(b.reshape(padding, (-1, 1, 1, length)), seen)
    return b.mul(b.sub(1, seen), MASKED)
