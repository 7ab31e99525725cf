"""Bounds on input, set well above real use, so that a damaged or hostile file is refused quickly."""

from collections.abc import Sequence
from zipfile import ZipInfo

from tilewright.errors import Refusal

MODEL_BYTES = 8 << 30
"""Of a file that is read whole. Weights in ONNX's external data are not."""
GRAPH_NODES = 200_000
TENSOR_ELEMENTS = 1 << 31
TENSOR_RANK = 12
UNPACKED_BYTES = 16 << 30
ARTIFACT_BYTES = 1 << 40
"""Over three times what 70 billion parameters take in FP32."""
ARCHIVE_MEMBERS = 20_000
RANKS = 1024
"""Sixteen times the logical cores of the largest instance."""
POSITIONS = 1 << 21
"""Of a language model's cache: sixteen times the 128K of the common open models."""
LAYERS = 2_000
"""In a Hugging Face configuration. With 100 nodes in each, they reach GRAPH_NODES."""


def require_within(amount: int, limit: int, what: str, where: str = "") -> None:
    """Refuse `amount` of `what`, such as "bytes", if it is past `limit`."""
    if amount > limit:
        raise Refusal(
            f"has {amount:,} {what}; the limit is {limit:,}",
            "If the file is sound, use a smaller batch or split the model.",
            where,
        )


def require_small_archive(members: Sequence[ZipInfo], where: str) -> None:
    require_within(len(members), ARCHIVE_MEMBERS, "members", where)
    require_within(sum(member.file_size for member in members), UNPACKED_BYTES, "bytes unpacked", where)
