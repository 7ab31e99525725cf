"""Takes the place of a model's attention, through the interfaces that `transformers` has for that.

The model runs without a cache of its own. Whatever entry point is being traced decides what attention means.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import transformers
from transformers.integrations.moe import ExpertsInterface

from tilewright.errors import Refusal
from tilewright.frontends.huggingface.aten import wide
from tilewright.frontends.huggingface.experts import experts_forward
from tilewright.frontends.huggingface.tracing import Traced, builder, node_of
from tilewright.ir import Array, Builder, Node

_NAME = "tilewright"
_UNSUPPORTED = {"softcap": "caps its scores", "s_aux": "has sinks", "alibi": "has linear biases"}
_ROWS_TESTED = 64
UNKNOWN_ARCHITECTURE = (
    "Llama, Mistral, Qwen, GPT-2, Mixtral, Whisper, T5 and models built like them are supported."
)


@dataclass(frozen=True, eq=False)
class Mask:
    """What a model gets in place of a mask: the rule that would have filled it."""

    allows: Callable[..., Any]
    padding: Any = None
    """The model's `attention_mask`."""

    def rows(self, length: int) -> tuple[Array, Array]:
        """For some queries, the distance back to each key, and whether they may see it."""
        queries, keys = torch.linspace(0, length - 1, _ROWS_TESTED).long()[:, None], torch.arange(length)
        zero = torch.zeros((), dtype=torch.long)
        allowed = torch.as_tensor(self.allows(zero, zero, queries, keys)).expand(_ROWS_TESTED, length)
        return (queries - keys).numpy(), allowed.numpy()

    def window(self, length: int) -> int:
        """How many of the latest tokens a causal mask shows."""
        distances, allowed = self.rows(length)
        window = int(allowed[-1].sum())
        if not np.array_equal(allowed, (distances >= 0) & (distances < window)):
            raise Refusal(
                "has a mask that is neither causal nor a sliding window",
                UNKNOWN_ARCHITECTURE,
                builder().layer,
            )
        return window


@dataclass(frozen=True)
class Call:
    """One attention layer's operands. `q` is [B, H, G, T, D], and `k` and `v` are [B, H, S, D]."""

    module: Any
    q: Node
    k: Node
    v: Node
    scale: float
    mask: Mask | None
    position_bias: Any


Attend = Callable[[Builder, Call], Node]
_attend: ContextVar[Attend] = ContextVar("attend")


def take_over(model: Any) -> None:
    transformers.AttentionInterface.register(_NAME, _attention_forward)
    transformers.AttentionMaskInterface.register(
        _NAME, lambda mask_function, attention_mask=None, **_: Mask(mask_function, attention_mask)
    )
    ExpertsInterface.register(_NAME, experts_forward)
    for module in model.modules():
        if isinstance(config := getattr(module, "config", None), transformers.PreTrainedConfig):
            config._attn_implementation = config._experts_implementation = _NAME


@contextmanager
def attending(attend: Attend) -> Iterator[None]:
    token = _attend.set(attend)
    try:
        yield
    finally:
        _attend.reset(token)


def _attention_forward(
    module: Any, query: Any, key: Any, value: Any, mask: Any, scaling: float | None = None, **options: Any
) -> tuple[Traced, None]:
    b = builder()
    q, k, v = (wide(b, node_of(x)) for x in (query, key, value))
    faults = [what for name, what in _UNSUPPORTED.items() if options.get(name) is not None]
    faults += ["makes its own mask"] * (mask is not None and not isinstance(mask, Mask))
    faults += ["has keys and values of different sizes"] * (k.shape != v.shape)
    if faults:
        raise Refusal(
            f"this attention {faults[0]}, which cannot be decoded with a cache", UNKNOWN_ARCHITECTURE, b.layer
        )
    grouped = b.reshape(q, (q.shape[0], k.shape[1], -1, *q.shape[2:]))
    scale = q.shape[-1] ** -0.5 if scaling is None else float(scaling)
    result = _attend.get()(b, Call(module, grouped, k, v, scale, mask, options.get("position_bias")))
    return Traced(b.swap_axes(b.reshape(result, q.shape), 1, 2)), None
