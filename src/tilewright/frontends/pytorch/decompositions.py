"""Our own forms of the operators that PyTorch's exporter refuses, or whose results it changes."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from tilewright.frontends.onnx.table import PYTORCH_DOMAIN

aten = torch.ops.aten

_INTERPOLATIONS = {
    "nearest": ("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d"),
    "nearest-exact": ("_upsample_nearest_exact1d", "_upsample_nearest_exact2d", "_upsample_nearest_exact3d"),
    "linear": ("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", "_upsample_bilinear2d_aa"),
    "cubic": ("upsample_bicubic2d", "_upsample_bicubic2d_aa"),
}


def decomposed(program: Any) -> Any:
    """It traces the program again, so it is done only for one that needs it."""
    table = dict(_table())
    blocks = [module for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    nodes = (node for block in blocks for node in block.graph.nodes)
    return program.run_decompositions(table) if any(_needs(node, table) for node in nodes) else program


def _needs(node: Any, table: dict[Any, Any]) -> bool:
    if node.target is aten.scaled_dot_product_attention.default:
        return any(x.meta["val"].dim() != 4 for x in node.args[:3])
    in_place = (aten.expm1_, aten.log1p_, aten.scatter_reduce_, aten.index_reduce_)
    return node.target in table or getattr(node.target, "overloadpacket", None) in in_place


def _table() -> Iterator[tuple[Any, Callable[..., Any]]]:
    yield aten.scaled_dot_product_attention.default, _attention
    yield aten.scatter_reduce.two, _scatter_mean
    yield aten.index_reduce.default, _index_reduce
    yield aten.expm1.default, partial(_elementwise, "Expm1")
    yield aten.log1p.default, partial(_elementwise, "Log1p")
    for mode, names in _INTERPOLATIONS.items():
        for name in names:
            for overload in (getattr(aten, name).vec, getattr(aten, name).default):
                yield overload, partial(_interpolate, overload, mode)


def _ours(name: str, operands: list[Any], dtype: Any, shape: Any, **attributes: Any) -> Any:
    return torch.onnx.ops.symbolic(
        f"{PYTORCH_DOMAIN}::{name}", operands, attributes, dtype=dtype, shape=shape, version=1
    )


def _elementwise(name: str, x: Any) -> Any:
    """The exporter adds or subtracts the 1, which loses what these functions are for."""
    x = x if x.is_floating_point() else x.float()
    return _ours(name, [x], x.dtype, x.shape)


def _interpolate(overload: Any, mode: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    """ONNX's scales are float32, which changes sizes and neighbours, so these travel as text."""
    given = dict(zip((item.name for item in overload._schema.arguments[1:]), args, strict=False)) | kwargs
    names = [item.name for item in overload._schema.arguments if item.name.startswith("scales")]
    scales = given.get("scale_factors") or [given.get(name) for name in names] or [None] * (x.dim() - 2)
    sizes = given["output_size"] or [torch.sym_int(n * s) for n, s in zip(x.shape[2:], scales, strict=True)]
    return _ours(
        "Interpolate",
        [x, torch.zeros(sizes, dtype=torch.bool)],
        x.dtype,
        (*x.shape[:2], *sizes),
        mode=mode,
        scales=" ".join(repr(float(scale or 0)) for scale in scales),
        align_corners=int(given.get("align_corners", False)),
        antialias=int("_aa" in overload.__name__),
    )


def _attention(q: Any, k: Any, v: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
    """ONNX's attention has exactly four axes."""
    if q.dim() == k.dim() == v.dim() == 4:
        return NotImplemented
    rank = max(x.dim() for x in (q, k, v))
    # Three axes are a batch with one head, unless the heads come in groups.
    kept = 3 if rank > 3 or kwargs.get("enable_gqa") else 2
    outer = torch.broadcast_shapes(*(x.shape[:-kept] for x in (q, k, v)))

    def with_four_axes(x: Any) -> Any:
        inner = (1, 1, *x.shape[-kept:])[-3:]
        return x.expand(*outer, *inner[-kept:]).reshape(-1, *inner)

    mask = attn_mask if attn_mask is None or attn_mask.dim() <= 2 else with_four_axes(attn_mask)
    result = aten.scaled_dot_product_attention(*map(with_four_axes, (q, k, v)), mask, *args, **kwargs)
    return result.reshape(*outer, *result.shape[-kept:])


def _scatter_mean(x: Any, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True) -> Any:
    """The exporter takes a mean for a plain scatter."""
    if reduce != "mean":
        return NotImplemented
    counts = torch.zeros_like(x).scatter_add(dim, index, torch.ones_like(src))
    start = x if include_self else torch.where(counts == 0, x, 0)
    divisor = counts + 1 if include_self else counts.clamp(min=1)
    rounding = None if x.is_floating_point() else "floor"
    return torch.div(start.scatter_add(dim, index, src), divisor, rounding_mode=rounding)


def _index_reduce(x: Any, dim: int, index: Any, src: Any, reduce: str, *, include_self: bool = True) -> Any:
    along = index.reshape([-1 if axis == dim % x.dim() else 1 for axis in range(x.dim())]).expand(src.shape)
    scatter = _scatter_mean if reduce == "mean" else aten.scatter_reduce.two
    return scatter(x, dim, along, src, reduce, include_self=include_self)
