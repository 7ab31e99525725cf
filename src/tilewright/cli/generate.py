"""Generate text through an artifact's emitted kernels."""

import argparse
import sys
from pathlib import Path
from typing import Any

from tilewright.cli import arguments
from tilewright.cli.output import print_text

_DEFAULT_TOKENS = 32
_PARTS_OF_PROSE = (
    "\t\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{IDEOGRAPHIC SPACE}\N{SOFT HYPHEN}"
    "\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"
)
"""Python calls these unprintable, but code, emoji and many languages need them. None steers a terminal."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_artifact(parser)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--prompt", metavar="TEXT", help="the text to continue, or an encoder's input")
    about = "token ids in place of text; the result is printed as ids too"
    source.add_argument("--prompt-ids", type=arguments.whole_numbers, metavar="ID,...", help=about)
    source.add_argument("--features", type=Path, metavar="FILE.npy", help="a speech model's input")
    about = f"default: {_DEFAULT_TOKENS}, or as many as the cache has room for"
    parser.add_argument("--max-new-tokens", type=int, metavar="N", help=about)
    group = parser.add_argument_group("sampling", "Without any of these, each token is the likeliest.")
    group.add_argument("--temperature", type=float, metavar="T", help="default: 1")
    group.add_argument("--top-k", type=int, metavar="K", help="draw from the K likeliest tokens")
    group.add_argument("--top-p", type=float, metavar="P", help="draw from the likeliest that add up to P")
    group.add_argument("--seed", type=int, metavar="N", help="the same seed gives the same text")


def run(args: argparse.Namespace) -> int:
    from tilewright.artifact.archive import read_artifact
    from tilewright.data.arrays import in_memory, open_npy
    from tilewright.errors import Refusal
    from tilewright.files import open_file
    from tilewright.runtime.text import TextGenerator

    generator = TextGenerator(artifact := read_artifact(args.artifact))
    facts = artifact.generation
    assert facts
    source: Any
    if args.features:
        with open_file(args.features) as file:
            source = in_memory(open_npy(file, args.features.stat().st_size, str(args.features)))
        if source.ndim > 2 and len(source) > 1:
            raise Refusal(f"has {len(source)} samples", "Give one at a time.", str(args.features))
    else:
        source = args.prompt_ids or generator.encode(args.prompt)
    shown = [] if facts.source_input else [int(token) for token in source]
    stream = _Stream(None if args.prompt_ids or not facts.tokenizer else generator.tokenizer, shown)
    room = max(facts.max_length - len(shown) - len(facts.start), 1)
    count = min(_DEFAULT_TOKENS, room) if args.max_new_tokens is None else args.max_new_tokens
    sampling = {name: getattr(args, name) for name in ("temperature", "top_k", "top_p", "seed")}
    generator.generate(source, count, sampling, on_token=stream.add)
    stream.show(is_last=True)
    return 0


class _Stream:
    """A character may take several tokens, so the text is decoded again each time."""

    def __init__(self, tokenizer: Any, tokens: list[int]) -> None:
        self._tokenizer, self._tokens, self._printed = tokenizer, tokens, 0

    def add(self, _: int, token: int) -> None:
        self._tokens.append(token)
        self.show(is_last=False)

    def show(self, is_last: bool) -> None:
        text = self._tokenizer.decode(self._tokens) if self._tokenizer else ",".join(map(str, self._tokens))
        text = text + "\n" if is_last else text.rstrip("\N{REPLACEMENT CHARACTER}")
        print_text(text[self._printed :], end="", keep=_PARTS_OF_PROSE)
        sys.stdout.flush()
        self._printed = max(self._printed, len(text))
