"""The sizes of a tile, which are the same on every NeuronCore."""

PARTITIONS = 128
BANK = 512
"""The FP32 elements of a PSUM bank, which is also the longest moving operand."""
PSUM_WORD = 4
"""Bytes: `nl.tile_size.psum_min_align`."""
MOST_FREE_AXES = 3
