"""What the loop that generates text must know of a model, beside its entry points."""

from dataclasses import dataclass, field

DECODE = "decode"
"""The entry point that takes one token of each row. It is the artifact's main program."""


def entry_name(bucket: int) -> str:
    """Of the entry point for a prompt, or for an encoder's input. An input of one fixed size is bucket 0."""
    return f"prefill_{bucket}" if bucket else "prefill"


@dataclass(frozen=True, kw_only=True)
class Generation:
    batch: int
    max_length: int
    """Of a prompt and its continuation together."""
    buckets: tuple[int, ...]
    vocabulary: int
    source_input: str | None
    """The encoder's input, if the model has an encoder."""
    start: tuple[tuple[int, ...], ...]
    """With an encoder: for each of the decoder's first tokens, those from which it is chosen."""
    stop: tuple[int, ...]
    pad: int
    suppressed: tuple[int, ...]
    suppressed_first: tuple[int, ...]
    tokenizer: str | None = field(default=None, repr=False)
    """As the `tokenizers` library stores one."""
