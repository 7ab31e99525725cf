"""Traces the entry points of text generation: a prompt, an encoder's input, and one further token."""

import inspect
from typing import Any

import numpy as np
import torch

from tilewright import limits
from tilewright.counting import round_up
from tilewright.errors import Refusal
from tilewright.frontends.huggingface.attention import UNKNOWN_ARCHITECTURE, Call, attending
from tilewright.frontends.huggingface.tracing import Traced, builder, node_of
from tilewright.ir import Builder, DType, Graph, Node, in_order, ops
from tilewright.ir.ops import Fn
from tilewright.ir.ops.decoding import MASKED

_CACHE_MULTIPLE = 128
"""A NeuronCore's partitions."""
_STAND_IN_TOKENS = 2
"""The length of the encoder's result while one token is traced. It gives cross-attention away."""


class Entry:
    """One graph. Each layer's cache is a pair of states, with the keys transposed as a product needs them."""

    def __init__(self, model: Any, batch: int, max_length: int, cache_type: DType) -> None:
        self._model, self._batch, self._max_length, self._type = model, batch, max_length, cache_type
        self._places = round_up(max_length, _CACHE_MULTIPLE)
        self._inputs: dict[str, Node] = {}
        self._outputs: dict[str, Node] = {}
        self._layers = {"self": 0, "cross": 0}
        self._biases: dict[object, Node | None] = {}
        """Layers that are handed the very same mask and position bias share what is added to their scores."""
        self._source_length = 0

    def prefill(self, name: str, tokens: int) -> Graph:
        ids, last = self._input("input_ids", tokens), self._input("last")

        def only_last(_: object, arguments: tuple[Any, ...]) -> Traced:
            b, hidden = builder(), node_of(arguments[0])
            rows = b.add(last, b.constant(np.arange(self._batch) * tokens, DType.I32))
            return Traced(b.unsqueeze(b.gather(b.reshape(hidden, (-1, hidden.shape[-1])), rows), [1]))

        with (
            attending(self._attend_to_prompt),
            self._model.get_output_embeddings().register_forward_pre_hook(only_last),
        ):
            return self._graph(name, self._logits(ids, torch.arange(tokens)[None]))

    def decode(self, name: str, source_length: int = 0, source_is_masked: bool = False) -> Graph:
        ids, positions = self._input("input_ids", 1), self._input("positions")
        self._source_length = source_length
        if source_is_masked:
            self._state("source_mask", (1, 1, source_length), DType.F32)
        with attending(self._attend_to_cache):
            logits = self._logits(
                ids, Traced(Builder("positions").unsqueeze(positions, [1])), self._stand_in()
            )
        nodes, config = in_order([logits]), self._model.config
        knows_place = any(self._biases.values()) or any(
            positions in node.inputs and not isinstance(node.op, ops.CachedAttention) for node in nodes
        )
        # Anything but attention that looks at earlier tokens would find none in the trace of one.
        depth = 1 if config.is_encoder_decoder else config.get_text_config().num_hidden_layers
        if self._layers["self"] < depth or not knows_place or any(isinstance(x.op, ops.Conv) for x in nodes):
            what = (
                f"{type(self._model).__name__} does not take its attention and positions as Tilewright needs"
            )
            raise Refusal(what, UNKNOWN_ARCHITECTURE)
        return self._graph(name, logits)

    def encode(self, name: str, source: Node, longest: int | None) -> tuple[Graph, int]:
        """Text is padded to the `longest` bucket. Also gives the length of what the decoder attends to."""
        assert isinstance(source.op, ops.Input)
        self._inputs[source.op.port], b, arguments = source, Builder("attention_mask"), {}
        if longest:
            seen = b.cast(self._input("attention_mask", source.shape[1]), DType.F32)
            self._biases["padding"] = padding = b.reshape(
                b.mul(b.sub(1, seen), MASKED), (self._batch, 1, 1, -1)
            )
            self._keep("source_mask", b.pad(padding, [(0, 0)] * 3 + [(0, longest - source.shape[1])], MASKED))
            arguments["attention_mask"] = torch.ones(source.shape, dtype=torch.long)
        with attending(self._attend_to_all):
            encoded = self._model.get_encoder()(Traced(source), **arguments)[0]
        self._source_length = longest or encoded.shape[1]
        with attending(self._keep_source):
            self._logits(
                Builder().input("unused", (self._batch, 1), DType.I32), torch.zeros(1, 1).long(), encoded
            )
        return Graph(name, self._inputs, self._outputs), self._source_length

    def _logits(self, ids: Node, positions: Any, encoded: Any = None) -> Node:
        side = "" if encoded is None else "decoder_"
        ones = torch.ones(ids.shape, dtype=torch.long)
        arguments: dict[str, Any] = {f"{side}input_ids": Traced(ids), f"{side}attention_mask": ones}
        if f"{side}position_ids" in inspect.signature(self._model.forward).parameters:
            arguments[f"{side}position_ids"] = positions
        if encoded is not None:
            arguments["encoder_outputs"] = (encoded,)
        logits = node_of(self._model(**arguments, use_cache=False, return_dict=True).logits)
        return Builder(logits.layer).reshape(logits, (self._batch, -1))

    def _stand_in(self) -> Traced | None:
        if not self._source_length:
            return None
        return Traced(
            Builder().input("unused", (self._batch, _STAND_IN_TOKENS, self._model.config.hidden_size))
        )

    def _graph(self, name: str, logits: Node) -> Graph:
        return Graph(name, self._inputs, {"logits": logits, **self._outputs})

    def _input(self, name: str, *shape: int) -> Node:
        self._inputs[name] = Builder(name).input(name, (self._batch, *shape), DType.I32)
        return self._inputs[name]

    def _state(self, name: str, shape: tuple[int, ...], dtype: DType) -> Node:
        self._inputs[name] = Builder(name).state(name, (self._batch, *shape), dtype)
        return self._inputs[name]

    def _keep(self, name: str, value: Node) -> None:
        self._state(name, value.shape[1:], value.dtype)
        self._outputs[name] = value

    def _names(self, kind: str) -> tuple[str, str]:
        self._layers[kind] += 1
        return f"{kind}_keys.{self._layers[kind] - 1}", f"{kind}_values.{self._layers[kind] - 1}"

    def _cache(self, b: Builder, k: Node, v: Node, starts: Node) -> tuple[Node, Node]:
        """The old keys and values. The new ones are written at `starts`."""
        (_, heads, _, depth), (of_keys, of_values) = k.shape, self._names("self")
        keys = self._state(of_keys, (heads, depth, self._places), self._type)
        values = self._state(of_values, (heads, self._places, depth), self._type)
        self._outputs[of_keys] = b.apply(ops.UpdateSlice(3), keys, b.swap_axes(k, 2, 3), starts)
        self._outputs[of_values] = b.apply(ops.UpdateSlice(2), values, v, starts)
        return keys, values

    def _window(self, call: Call) -> int:
        if call.mask is None:
            raise Refusal(
                "does not build its mask through the library", UNKNOWN_ARCHITECTURE, builder().layer
            )
        return call.mask.window(self._max_length)

    def _attend(self, b: Builder, call: Call, k: Node, v: Node, mask: Node | None) -> Node:
        """`mask` has the axes [B, H x G, T, S]."""
        q, (_, heads, group, _, _) = b.cast(call.q, self._type), call.q.shape
        if call.position_bias is not None and (bias := node_of(call.position_bias)).scalar != 0:
            key = mask, call.position_bias
            mask = self._biases.setdefault(
                key, b.add(mask, b.cast(bias, DType.F32)) if mask else b.cast(bias, DType.F32)
            )
        if group == 1:
            return b.cast(b.attention(b.squeeze(q, [2]), k, v, call.scale, mask), DType.F32)
        if mask:
            mask = (
                b.unsqueeze(mask, [2])
                if mask.shape[1] == 1
                else b.reshape(mask, (-1, heads, group, *mask.shape[2:]))
            )
        return b.cast(b.attention(q, b.unsqueeze(k, [2]), b.unsqueeze(v, [2]), call.scale, mask), DType.F32)

    def _attend_to_prompt(self, b: Builder, call: Call) -> Node:
        k, v = b.cast(call.k, self._type), b.cast(call.v, self._type)
        self._cache(b, k, v, b.constant(np.zeros(self._batch), DType.I32))
        if call.mask not in self._biases:
            tokens = k.shape[2]
            if tokens**2 > limits.TENSOR_ELEMENTS:
                what = f"a bucket of {tokens:,} needs a mask of over {limits.TENSOR_ELEMENTS:,} elements"
                raise Refusal(what, "Use shorter ones: a prompt may be longer than its bucket.", "--buckets")
            is_hidden = ~np.tri(tokens, dtype=bool) | np.tri(tokens, k=-self._window(call), dtype=bool)
            self._biases[call.mask] = Builder("causal mask").constant(
                is_hidden[None, None] * np.float32(MASKED)
            )
        return self._attend(b, call, k, v, self._biases[call.mask])

    def _attend_to_all(self, b: Builder, call: Call) -> Node:
        if call.mask and not call.mask.rows(call.k.shape[2])[1].all():
            raise Refusal("hides some of its input from the encoder", UNKNOWN_ARCHITECTURE, b.layer)
        return self._attend(
            b, call, b.cast(call.k, self._type), b.cast(call.v, self._type), self._biases.get("padding")
        )

    def _keep_source(self, b: Builder, call: Call) -> Node:
        if call.k.shape[2] > 1:
            pads = [(0, 0), (0, 0), (0, self._source_length - call.k.shape[2]), (0, 0)]
            k, v = (b.pad(b.cast(x, self._type), pads) for x in (call.k, call.v))
            for name, value in zip(self._names("cross"), (b.swap_axes(k, 2, 3), v), strict=True):
                self._keep(name, value)
        return call.q

    def _attend_to_cache(self, b: Builder, call: Call) -> Node:
        _, heads, tokens, depth = call.k.shape
        if tokens == _STAND_IN_TOKENS:
            of_keys, of_values = self._names("cross")
            keys = self._state(of_keys, (heads, depth, self._source_length), self._type)
            values = self._state(of_values, (heads, self._source_length, depth), self._type)
            return self._attend(b, call, b.swap_axes(keys, 2, 3), values, self._inputs.get("source_mask"))
        k, v, positions = b.cast(call.k, self._type), b.cast(call.v, self._type), self._inputs["positions"]
        cache, key = self._cache(b, k, v, positions), (call.mask, call.position_bias)
        if key not in self._biases:
            self._biases[key] = self._bias_by_distance(Builder("position bias"), call)
        bias = filter(None, [self._biases[key]])
        return b.apply(
            ops.CachedAttention(call.scale), b.squeeze(call.q, [3]), k, v, *cache, positions, *bias
        )

    def _bias_by_distance(self, b: Builder, call: Call) -> Node | None:
        """For a sliding window, and for relative positions. A token's bias for itself is taken off all."""
        window, places, bias = self._window(call), self._places, None
        positions = b.reshape(b.cast(self._inputs["positions"], DType.F32), (-1, 1, 1, 1))
        distances = b.sub(positions, b.constant(np.arange(places), DType.F32))
        if window < self._max_length:
            bias = b.mul(b.cast(b.map(Fn.LESS_EQUAL, window, distances), DType.F32), MASKED)
        if call.position_bias is not None and node_of(call.position_bias).scalar != 0:
            if not hasattr(call.module, "compute_bias"):
                raise Refusal("has a position bias of an unknown kind", UNKNOWN_ARCHITECTURE, builder().layer)
            latest = b.cast(
                node_of(call.module.compute_bias(1, places, past_seen_tokens=places - 1)), DType.F32
            )
            table = b.swap_axes(
                b.reshape(b.sub(latest, b.slice_axis(latest, -1, -1, None)), (-1, places)), 0, 1
            )
            rows = b.cast(b.sub(places - 1, b.relu(b.reshape(distances, (-1, places)))), DType.I32)
            relative = b.reshape(b.swap_axes(b.gather(table, rows), 1, 2), (*call.q.shape[:3], places))
            bias = b.add(bias, relative) if bias else relative
        return bias
