"""What wrote each part of a PSUM tile, which decides whether a matmul may add to it."""

from enum import IntEnum

import numpy as np

from tilewright.hardware.neuron.timing.trace import boxes_overlap
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.view import View

PSUM_WORD = 4
"""Bytes: `nl.tile_size.psum_min_align`."""


class Content(IntEnum):
    FRESH = 0
    MATMUL = 1
    ZEROS = 2
    OTHER = 3


def note_write(view: View, content: Content) -> None:
    storage = view.storage
    if storage.psum_writes is None:
        storage.psum_writes = {}
    key = (view.offset, view.shape, view.strides, view.kind.size)
    # The dictionary is in order of the latest write.
    storage.psum_writes.pop(key, None)
    storage.psum_writes[key] = (view.region().box, content)


def content_of(view: View) -> Content | Array:
    """What the view holds: one answer for all of it, or one for each element."""
    writes = view.storage.psum_writes
    if writes is None:
        return Content.FRESH
    own_key, own_box = (view.offset, view.shape, view.strides, view.kind.size), view.region().box
    for key in reversed(writes):
        box, content = writes[key]
        if key == own_key:
            return Content(content)
        if boxes_overlap(box, own_box):
            break
    else:
        return Content.FRESH
    marks = np.zeros(view.storage.partitions * view.storage.row_bytes, np.uint8)
    for key, (box, content) in writes.items():
        if boxes_overlap(box, own_box):
            _marks_of(marks, *key)[...] = content * 0x01010101 >> 8 * (4 - key[3])
    found: Array = _marks_of(marks, *own_key) & 0xFF
    return Content(int(found.min())) if found.min() == found.max() else found


def _marks_of(
    marks: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], size: int
) -> Array:
    return np.ndarray(shape, f"u{size}", marks, offset * size, [stride * size for stride in strides])
