"""Resizing an image, and sampling it on a grid."""

import math
from typing import get_args

import numpy as np

from tilewright.frontends.lowerings import resize as resizing
from tilewright.frontends.lowerings import sampling
from tilewright.frontends.onnx.call import Call, Operators, Result
from tilewright.frontends.onnx.operators.windows import channels_first, channels_last
from tilewright.ir import Builder, Node, Rounding

operator = Operators()

_ROUNDINGS = {
    "round_prefer_floor": Rounding.HALF_DOWN,
    "round_prefer_ceil": Rounding.HALF_UP,
    "floor": Rounding.FLOOR,
    "ceil": Rounding.CEIL,
}
_NEAR_A_TIE = 1e-6
"""ONNX Runtime takes a coordinate this close to a half for a tie."""
_INTERPOLATIONS: dict[str, sampling.Interpolation] = {
    "nearest": "nearest", "linear": "linear", "bilinear": "linear", "cubic": "cubic", "bicubic": "cubic",
}  # fmt: skip
_PADDINGS: dict[str, sampling.Padding] = {name: name for name in get_args(sampling.Padding)}


@operator("Resize", "Upsample")
def resize(b: Builder, c: Call) -> Result:
    mode = "asymmetric" if _is_old(c) else c.string("coordinate_transformation_mode", "half_pixel")
    if mode == "tf_crop_and_resize":
        raise c.unsupported("cropping", "Crop with Slice, or sample with GridSample.")
    changes = {
        axis: (size, scale)
        for axis, (size, scale) in _sizes_and_scales(c).items()
        if size != c.x.shape[axis] or scale not in (None, 1)
    }
    if min(changes, default=0) < 2:
        return _sample(b, c, c.x, mode, changes)
    moved = {axis - 1: change for axis, change in changes.items()}
    return channels_first(b, _sample(b, c, channels_last(b, c.x), mode, moved))


@operator("GridSample", attributes="align_corners mode padding_mode")
def grid_sample(b: Builder, c: Call) -> Result:
    mode, padding = c.choice("mode", "linear", _INTERPOLATIONS), c.choice("padding_mode", "zeros", _PADDINGS)
    x, aligned = channels_last(b, c.x), c.flag("align_corners")
    return channels_first(b, sampling.grid_sample(b, x, c.input(1), mode, padding, align_corners=aligned))


@operator("AffineGrid")
def affine_grid(b: Builder, c: Call) -> Result:
    sizes = c.constant(1, "size").tolist()[2:]
    return sampling.affine_grid(b, c.x, sizes, align_corners=c.flag("align_corners"))


def _sample(b: Builder, c: Call, x: Node, mode: str, changes: dict[int, tuple[int, float | None]]) -> Node:
    interpolation = c.choice("mode", "nearest", _INTERPOLATIONS)
    if interpolation == "nearest":
        return _nearest(b, c, x, mode, changes)
    kernel = resizing.keys(c.real("cubic_coeff_a", -0.75)) if interpolation == "cubic" else resizing.TRIANGLE
    for axis, (size, scale) in changes.items():
        along = resizing.coordinates(mode, x.shape[axis], size, scale)
        width = max(1 / (scale or size / x.shape[axis]), 1) if c.flag("antialias") else 1
        x = resizing.filtered(b, x, axis, along, kernel, width, inside_only=c.flag("exclude_outside"))
    return x


def _nearest(b: Builder, c: Call, x: Node, mode: str, changes: dict[int, tuple[int, float | None]]) -> Node:
    if _is_old(c) and any(size < x.shape[axis] for axis, (size, _) in changes.items()):
        raise c.unsupported("shrinking at opset 10", "Export at opset 11 or later.")
    rounding = Rounding.FLOOR if _is_old(c) else c.choice("nearest_mode", "round_prefer_floor", _ROUNDINGS)
    places = {}
    for axis, (size, scale) in changes.items():
        along = resizing.coordinates(mode, x.shape[axis], size, scale, np.float32)
        ties = np.floor(along) + 0.5
        is_tie = (abs(along - ties) <= _NEAR_A_TIE) & (rounding in (Rounding.HALF_DOWN, Rounding.HALF_UP))
        places[axis] = np.where(is_tie, ties, along)
    return resizing.nearest(b, x, places, rounding)


def _is_old(c: Call) -> bool:
    return c.name == "Upsample" or c.opset < 11


def _sizes_and_scales(c: Call) -> dict[int, tuple[int, float | None]]:
    """For each axis, its new size and, if that was derived from a scale, the scale."""
    axes = [range(c.x.rank)[axis] for axis in c.ints("axes", range(c.x.rank))]
    olds = [c.x.shape[axis] for axis in axes]
    if sizes := c.integers(3, "sizes"):
        policy = c.choice(
            "keep_aspect_ratio_policy", "stretch", {"stretch": None, "not_larger": min, "not_smaller": max}
        )
        if not policy:
            return {axis: (size, None) for axis, size in zip(axes, sizes, strict=True)}
        scale = policy(size / old for size, old in zip(sizes, olds, strict=True))
        return {axis: (math.floor(old * scale + 0.5), scale) for axis, old in zip(axes, olds, strict=True)}
    scales = c.reals("scales") or c.constant(1 if _is_old(c) else 2, "scales").ravel().tolist()
    # The scales are float32, and so is their product, which makes whole what falls just short.
    return {a: (int(np.float32(old * s)), s) for a, old, s in zip(axes, olds, scales, strict=True)}
