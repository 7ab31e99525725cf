"""What a tiling costs in buffer descriptors (BDs), and whether a DMA can express it at all.

The counts follow AMD's tutorial on tiling parameters, and aie4ml's measurements of the vendor's compiler.
Where neither has a case (a repetition, a stride of 0), a loop is taken to be unrolled, which errs high.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from math import prod

import numpy as np

from tilewright.counting import ceil_div
from tilewright.hardware.aie.devices import WORD_BYTES, Dma
from tilewright.hardware.aie.tiling import Tiling

MEMORY_TILE_PHASES = 2
"""The vendor's compiler writes every walk of a memory tile twice, for even and odd turns."""


@dataclass(frozen=True)
class Walk:
    descriptors: int
    faults: tuple[str, ...] = ()
    """Why the DMA cannot do it, in words."""


@dataclass(frozen=True)
class _Loop:
    step: int
    wrap: int
    padding: int = 0


def port_walk(tilings: Sequence[Tiling], elements: int, bits: int, buffers: int, dma: Dma) -> Walk:
    """The cost of one port, over all its `buffers` of `elements` of `bits` each."""
    walks = [walk(tiling, bits, dma) for tiling in tilings or [Tiling.linear(elements)]]
    faults = [fault for each in walks for fault in each.faults]
    faults += [
        f"its tiling describes a buffer of {prod(tiling.buffer_dimension)} elements, but there are {elements}"
        for tiling in tilings
        if prod(tiling.buffer_dimension) > elements
    ]
    phases = MEMORY_TILE_PHASES if dma.max_padding else 1
    return Walk(sum(each.descriptors for each in walks) * buffers * phases, tuple(dict.fromkeys(faults)))


@lru_cache(maxsize=4096)
def walk(tiling: Tiling, bits: int, dma: Dma) -> Walk:
    """The cost of one pass over one buffer."""
    if faults := tuple(_shape_faults(tiling, dma)) or tuple(_word_faults(tiling, bits)):
        return Walk(1, faults)
    per_word = WORD_BYTES * 8 / bits
    outer = [
        _Loop(int(loop.stride * tiling.pitches[loop.dimension] / per_word), loop.wrap)
        for loop in tiling.tile_traversal
        if loop.wrap > 1
    ]
    runs = _padded_runs(tiling, dma) if tiling.is_padded else [(None, prod(loop.wrap for loop in outer))]
    total = 0
    found: list[str] = []
    for padding, tiles in runs:
        inner = _tile_loops(tiling, padding, per_word, dma)
        loops = [*inner, *_spanned(outer, tiles)]
        if padding is None and _is_linear(loops):
            loops = [_Loop(1, prod(loop.wrap for loop in loops))]
        held = _held_by_one_descriptor(loops, dma)
        if len(loops) == 1 and loops[0].padding and loops[0].wrap > dma.max_wrap:
            # AMD's Radio-ML tutorial pads a row longer than any wrap, which is taken to be cut in pieces.
            held = [_Loop(1, dma.max_wrap, loops[0].padding)]
        found += _field_faults(held, dma)
        total += ceil_div(prod(loop.wrap for loop in inner) * tiles, prod(loop.wrap for loop in held))
    return Walk(total * tiling.repetition, tuple(dict.fromkeys(found)))


def _shape_faults(tiling: Tiling, dma: Dma) -> Iterator[str]:
    rank = len(tiling.buffer_dimension)
    if {len(tiling.tiling_dimension), len(tiling.offset), len(tiling.bounds)} != {rank}:
        yield "the fields of its tiling differ in their number of dimensions"
    elif any(not 0 <= loop.dimension < rank for loop in tiling.tile_traversal):
        yield "its tiling traverses a dimension that the buffer does not have"
    elif tiling.volume <= 0:
        yield "its tiling moves nothing"
    elif rank > dma.dimensions:
        yield f"its tiling has {rank} dimensions, and this DMA has {dma.dimensions}"
    elif any(bound > size for bound, size in zip(tiling.bounds, tiling.buffer_dimension, strict=True)):
        yield "its tiling's boundary lies outside the buffer"
    elif tiling.is_padded and not dma.max_padding:
        yield "its tiling leaves the buffer, and only a memory tile can pad"


def _word_faults(tiling: Tiling, bits: int) -> Iterator[str]:
    lengths = [("buffer", tiling.buffer_dimension[0]), ("tile", tiling.tiling_dimension[0])]
    lengths += [("offset", tiling.offset[0]), ("boundary", tiling.bounds[0])]
    lengths += [
        ("stride", loop.stride) for loop in tiling.tile_traversal if loop.dimension == 0 and loop.wrap > 1
    ]
    for name, length in lengths:
        if length * bits % (WORD_BYTES * 8):
            yield f"its {name} of {length} {bits}-bit elements in dimension 0 is not whole 32-bit words"
            return


def _padded_runs(tiling: Tiling, dma: Dma) -> list[tuple[tuple[int, ...] | None, int]]:
    """Stretches of equally padded tiles: the wider of the two pads in each dimension, and the tile count."""
    origins, extent = tiling.origins(), np.array(tiling.tiling_dimension)
    before = np.clip(-origins, 0, extent)
    after = np.clip(origins + extent - np.array(tiling.bounds), 0, extent)
    empty = (before + after >= extent).any(axis=1)
    shapes = np.where(empty[:, None], -1, np.hstack([before, after]))
    starts = np.flatnonzero(np.r_[True, (shapes[1:] != shapes[:-1]).any(axis=1)])
    leading = min(tiling.offset) < 0
    sweep = next((loop.wrap for loop in tiling.tile_traversal if loop.wrap > 1), 1)
    runs: list[tuple[tuple[int, ...] | None, int]] = []
    for start, stop in zip(starts.tolist(), [*starts[1:].tolist(), len(shapes)], strict=True):
        if not empty[start]:
            pads = tuple(np.maximum(before[start], after[start]).tolist())
            runs.append((pads if any(pads) else None, stop - start))
        elif leading:  # Zeros that end one sweep and zeros that begin the next take a descriptor each.
            runs += [(None, 1)] * (1 + (start % sweep > 0 and start // sweep != (stop - 1) // sweep))
        elif not (runs and runs[-1][0] is None and stop - start <= dma.max_padding[-1]):
            runs.append((None, 1))  # Otherwise the zeros become the padding of the whole tiles before them.
    return runs


def _tile_loops(tiling: Tiling, padding: tuple[int, ...] | None, per_word: float, dma: Dma) -> list[_Loop]:
    pads = padding or (0,) * len(tiling.offset)
    loops = [_Loop(1, int(tiling.tiling_dimension[0] / per_word), int(pads[0] / per_word))]
    for extent, pitch, pad in zip(tiling.tiling_dimension[1:], tiling.pitches[1:], pads[1:], strict=True):
        last, step = loops[-1], int(pitch / per_word)
        joins = last.step * last.wrap == step and not (pad or last.padding)
        if joins and last.wrap * extent <= dma.max_wrap:
            loops[-1] = _Loop(last.step, last.wrap * extent)
        elif extent > 1:
            loops.append(_Loop(step, extent, pad))
    return loops


def _spanned(loops: list[_Loop], tiles: int) -> Iterator[_Loop]:
    for loop in loops:
        if tiles > 1:
            yield _Loop(loop.step, min(loop.wrap, tiles))
        tiles = ceil_div(tiles, loop.wrap)


def _is_linear(loops: list[_Loop]) -> bool:
    return all(outer.step == inner.step * inner.wrap for inner, outer in pairwise(loops))


def _held_by_one_descriptor(loops: list[_Loop], dma: Dma) -> list[_Loop]:
    held = loops[: dma.dimensions]
    return held[: next((index for index, loop in enumerate(held) if loop.step <= 0), None)]


def _field_faults(loops: list[_Loop], dma: Dma) -> Iterator[str]:
    for index, loop in enumerate(loops):
        # The length ends the outermost loop, so that one needs no wrap.
        if loop.wrap - loop.padding > dma.max_wrap and (index < len(loops) - 1 or loop.padding):
            yield f"a loop of {loop.wrap} steps is over the wrap limit of {dma.max_wrap}"
        if loop.step > dma.max_step_words:
            yield f"a step of {loop.step} words is over the limit of {dma.max_step_words}"
        limit = dma.max_padding[index] if index < len(dma.max_padding) else 0
        if loop.padding > limit:
            yield f"padding of {loop.padding} in BD dimension {index} is over the limit of {limit}"
    length = prod(loop.wrap for loop in loops)
    if length > dma.max_length_words:
        yield f"a transfer of {length} words is over the limit of {dma.max_length_words}"
