"""Takes the place of a mixture's loop over its experts, through the library's interface for that."""

from typing import Any

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends.huggingface.aten import wide
from tilewright.frontends.huggingface.tracing import Traced, builder, node_of
from tilewright.ir import DType, Node, ops
from tilewright.ir.ops import Fn, Reduction


def experts_forward(module: Any, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Traced:
    b, count = builder(), module.down_proj.shape[0]
    if module.has_bias or module.has_post_expert_norm or not module.has_gate:
        raise Refusal(
            "only gated experts without a bias or a norm are supported", "Choose another model.", b.layer
        )
    x, chosen, shares = wide(b, node_of(hidden_states)), node_of(top_k_index), wide(b, node_of(top_k_weights))
    # With many tokens every expert is needed, and reading each once beats reading one for each token.
    takes_all = chosen.type.size >= count

    def product(rows: Node, stored: Any) -> Node:
        weights = wide(b, node_of(stored) if module.is_transposed else b.swap_axes(node_of(stored), 1, 2))
        return b.matmul(rows, weights) if takes_all else b.apply(ops.ExpertMatMul(), rows, weights, chosen)

    gated = module._apply_gate(Traced(product(b.unsqueeze(x, [0 if takes_all else 1]), module.gate_up_proj)))
    results = product(node_of(gated), module.down_proj)
    if takes_all:
        every = b.constant(np.arange(count).reshape(-1, 1, 1), DType.F32)
        is_chosen = b.cast(b.map(Fn.EQUAL, b.cast(chosen, DType.F32), every), DType.F32)
        weighted = b.mul(results, b.reduce(Reduction.SUM, b.mul(is_chosen, shares), [-1]))
    else:
        weighted = b.mul(results, b.unsqueeze(shares, [2]))
    return Traced(b.reduce(Reduction.SUM, weighted, [0 if takes_all else 1], keep=False))
