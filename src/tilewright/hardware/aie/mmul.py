"""The `aie::mmul` shapes that each generation does best, by the types of the operands, tallest first."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Mmul:
    """`aie::mmul<m, k, n>`, and how many of its blocks of sums a kernel keeps in the accumulators."""

    m: int
    k: int
    n: int
    tag: str
    cycles: int
    """Of one call, on the multiplier."""
    block_rows: int
    block_columns: int
    in_cascade: tuple[int, int]
    """The rows and columns of blocks in a cascade, which runs best on what its FIFO can hold at once."""


MmulShapes = Mapping[tuple[str, str], tuple[Mmul, ...]]

AIE_ML_SHAPES: MmulShapes = {
    ("int8", "int4"): (Mmul(4, 16, 8, "acc32", 1, 2, 2, (2, 1)),),
    ("int8", "int8"): (
        Mmul(8, 8, 8, "acc32", 2, 2, 2, (1, 1)),
        Mmul(4, 8, 8, "acc32", 1, 1, 2, (1, 2)),
        Mmul(2, 8, 8, "acc32", 1, 1, 2, (1, 2)),
    ),
    ("int16", "int8"): (Mmul(4, 4, 8, "acc32", 1, 2, 2, (2, 1)), Mmul(2, 8, 8, "acc64", 1, 2, 2, (2, 1))),
    ("int8", "int16"): (Mmul(4, 4, 8, "acc64", 2, 2, 1, (1, 1)),),
    ("int16", "int16"): (Mmul(4, 4, 8, "acc64", 2, 1, 2, (1, 1)), Mmul(2, 4, 8, "acc64", 1, 1, 2, (1, 2))),
    ("bfloat16", "bfloat16"): (
        Mmul(8, 8, 8, "accfloat", 4, 1, 2, (1, 1)),
        Mmul(4, 8, 4, "accfloat", 1, 1, 4, (1, 4)),
    ),
    ("float32", "float32"): (Mmul(4, 8, 4, "accfloat", 6, 1, 2, (1, 2)),),
}
AIE_MLV2_SHAPES: MmulShapes = {
    ("int8", "int4"): (Mmul(8, 8, 8, "acc32", 1, 2, 2, (2, 2)),),
    ("int8", "int8"): (Mmul(8, 8, 8, "acc32", 1, 1, 2, (1, 2)), Mmul(4, 8, 8, "acc32", 1, 1, 2, (1, 2))),
    ("int16", "int8"): (Mmul(4, 8, 8, "acc64", 2, 1, 2, (1, 1)),),
    ("int8", "int16"): (Mmul(4, 4, 8, "acc64", 1, 1, 2, (1, 2)),),
    ("int16", "int16"): (Mmul(4, 4, 8, "acc64", 1, 1, 2, (1, 2)),),
    ("bfloat16", "bfloat16"): (Mmul(4, 8, 8, "accfloat", 1, 2, 2, (2, 2)),),
    ("float8_e4m3fn", "float8_e4m3fn"): (Mmul(8, 8, 8, "accfloat", 1, 2, 2, (2, 2)),),
    ("float32", "float32"): (Mmul(4, 8, 4, "accfloat", 3, 1, 2, (1, 2)),),
}
