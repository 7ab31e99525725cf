"""The sizes of a tile, which are the same on every NeuronCore."""

from tilewright.ir import DType

PARTITIONS = 128
BANK = 512
"""The FP32 elements of a PSUM bank, which is also the longest moving operand."""
PSUM_WORD = 4
"""Bytes: `nl.tile_size.psum_min_align`."""
MOST_FREE_AXES = 3
SHORTEST_RUN = 64
"""In FP32 elements, about the least that a DMA descriptor is charged for."""
FP8_TYPES = (DType.F8E4M3, DType.F8E4M3FN, DType.F8E5M2)
PAIR_PITCH = 16
"""The Tensor engine takes FP8 rows in pairs only where the two lie a multiple of this many bytes apart."""
