"""The loop that generates tokens. It needs only NumPy, since an exported package has a copy of this file.

`facts` are the fields of `Generation`, and `call(entry, inputs)` runs one entry point on the model's state.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

Call = Callable[[str, Mapping[str, NDArray[Any]]], Mapping[str, NDArray[Any]]]
Listener = Callable[[int, int], object]
"""It is told the row and the token."""


class CannotGenerate(ValueError):
    """Its arguments say what is wrong, and what to do."""


@dataclass(frozen=True)
class Sampling:
    """Greedy, unless one of the fields is given. A temperature of 0 is greedy too."""

    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    seed: int | None = None

    def __post_init__(self) -> None:
        ranges = {
            "temperature": (Real, 0, 1e6, "a number from 0 up"),
            "top_k": (Integral, 1, math.inf, "a whole number from 1 up"),
            "top_p": (Real, 1e-9, 1, "a number above 0, and at most 1"),
            "seed": (Integral, 0, math.inf, "a whole number from 0 up"),
        }
        for name, (kind, low, high, wanted) in ranges.items():
            value: Any = getattr(self, name)
            if value is not None and not (isinstance(value, kind) and low <= getattr(self, name) <= high):
                raise CannotGenerate(f"{name} cannot be {value!r}", f"Give {wanted}.")

    def pick(self, logits: NDArray[Any], random: np.random.Generator) -> int:
        if self == Sampling() or self.temperature == 0:
            return int(logits.argmax())
        order = np.argsort(-logits, kind="stable")[: self.top_k]
        shares = np.cumsum(np.exp((logits[order] - logits[order[0]]) / (self.temperature or 1)))
        shares = shares[: np.searchsorted(shares, (self.top_p or 1) * shares[-1]) + 1]
        return int(order[np.searchsorted(shares, random.random() * shares[-1], side="right")])


@dataclass
class _Row:
    number: int
    tokens: list[int]
    choices: list[Sequence[int]]
    """For each further token of the prompt, those from which the model picks it."""
    random: np.random.Generator
    new: list[int] = field(default_factory=list)
    cached: int = 0
    left: int = 0


def generate(
    facts: Mapping[str, Any],
    call: Call,
    inputs: Any,
    max_new_tokens: int | None = None,
    sampling: Sampling | None = None,
    decoder_input_ids: Any = None,
    on_token: Listener | None = None,
) -> Any:
    """Each prompt with its continuation, in the form of `inputs`: one row, an array of rows, or a list."""
    if max_new_tokens is not None and not (isinstance(max_new_tokens, Integral) and max_new_tokens >= 0):
        raise CannotGenerate(f"max_new_tokens cannot be {max_new_tokens!r}", "Give a whole number from 0 up.")
    given, is_single = _samples(inputs, 1 if facts["buckets"] else 2)
    sources = [_token_ids(row, facts) for row in given] if facts["buckets"] else given
    sampling = sampling or Sampling()
    rows = [
        _Row(
            number,
            tokens,
            choices,
            np.random.default_rng(None if sampling.seed is None else [sampling.seed, number]),
        )
        for number, (tokens, choices) in enumerate(_prompts(facts, sources, decoder_input_ids))
    ]
    for row in rows:
        row.left = _tokens_to_make(len(row.tokens) + len(row.choices), max_new_tokens, facts["max_length"])
    for start in range(0, len(rows), facts["batch"]):
        part = slice(start, start + facts["batch"])
        _Batch(facts, call, rows[part], sampling, on_token).run(sources[part])
    results = [np.array(row.tokens, np.int64) for row in rows]
    if is_single or not hasattr(inputs, "shape"):
        return results[0] if is_single else results
    longest = max(map(len, results))
    return np.stack([np.pad(row, (0, longest - len(row)), constant_values=facts["pad"]) for row in results])


def _samples(inputs: Any, rank: int) -> tuple[list[Any], bool]:
    try:
        is_single = np.ndim(inputs[0]) < rank
        return [np.asarray(row) for row in ([inputs] if is_single else inputs)], is_single
    except (LookupError, TypeError, ValueError):
        what = "token ids" if rank == 1 else "features"
        raise CannotGenerate(
            f"the input is not an array of {what}", "Give one sample, or several as rows."
        ) from None


def _token_ids(row: NDArray[Any], facts: Mapping[str, Any]) -> list[int]:
    if row.ndim != 1 or not row.size or row.dtype.kind not in "iu":
        raise CannotGenerate("a prompt is not a row of token ids", "Give at least one, as whole numbers.")
    if outside := [token for token in row.tolist() if not 0 <= token < facts["vocabulary"]]:
        what = f"token {outside[0]} is outside the vocabulary, 0..{facts['vocabulary'] - 1}"
        raise CannotGenerate(what, "Use the model's own tokenizer.")
    return list(row.tolist())


def _prompts(facts: Mapping[str, Any], sources: list[Any], given: Any) -> list[tuple[list[int], list[Any]]]:
    if not facts["source_input"]:
        if given is not None:
            raise CannotGenerate("the model has no encoder", "Leave out decoder_input_ids.")
        return [(list(tokens), []) for tokens in sources]
    if facts["buckets"] and (longest := max(map(len, sources))) > max(facts["buckets"]):
        what = f"the input has {longest:,} tokens, and the largest bucket takes {max(facts['buckets']):,}"
        raise CannotGenerate(what, "Shorten it, or compile with larger --buckets.")
    if given is None:
        return [(list(facts["start"][0]), list(facts["start"][1:])) for _ in sources]
    rows = [_token_ids(row, facts) for row in _samples(given, 1)[0]]
    if len(rows) not in (1, len(sources)):
        raise CannotGenerate(f"there are {len(rows)} decoder prompts", "Give one, or one for each input.")
    return [(list(rows[number % len(rows)]), []) for number in range(len(sources))]


def _tokens_to_make(prompt: int, wanted: int | None, max_length: int) -> int:
    room = max_length - prompt
    if room < (1 if wanted is None else wanted):
        what = (
            f"a prompt of {prompt:,} tokens and {wanted or 1:,} more do not fit the cache of {max_length:,}"
        )
        shorter = f"Ask for at most {room}" if room > 0 else "Shorten the prompt"
        raise CannotGenerate(what, f"{shorter}, or compile with a larger --max-length.")
    return room if wanted is None else wanted


class _Batch:
    def __init__(
        self,
        facts: Mapping[str, Any],
        call: Call,
        rows: list[_Row],
        sampling: Sampling,
        on_token: Listener | None,
    ) -> None:
        self._facts, self._call, self._rows, self._sampling, self._on_token = (
            facts,
            call,
            rows,
            sampling,
            on_token,
        )

    def run(self, sources: list[Any]) -> None:
        """What the largest bucket does not take of a prompt goes in one token at a time."""
        rows, logits = self._rows, self._prefill(sources)
        while True:
            for place, row in enumerate(rows):
                if row.left and row.cached == len(row.tokens):
                    self._extend(row, np.array(logits[place], np.float64))
            if not any(row.left for row in rows):
                return
            ids = self._padded([row.tokens[row.cached : row.cached + 1] for row in rows], 1)
            positions = self._padded([[row.cached * bool(row.left)] for row in rows], 1)[:, 0]
            logits = self._call("decode", {"input_ids": ids, "positions": positions})["logits"]
            for row in rows:
                row.cached += bool(row.left)

    def _prefill(self, sources: list[Any]) -> Any:
        facts = self._facts
        if not facts["buckets"]:
            if len({x.shape for x in sources}) > 1:
                raise CannotGenerate(
                    "the inputs have different shapes", "Pad them as the model's processor does."
                )
            filled = [*sources, *[sources[0]] * (facts["batch"] - len(sources))]
            return self._call("prefill", {facts["source_input"]: np.stack(filled)})
        longest = max(map(len, sources))
        bucket = min((size for size in facts["buckets"] if size >= longest), default=max(facts["buckets"]))
        taken = [tokens[:bucket] for tokens in sources]
        inputs = {"input_ids": self._padded(taken, bucket)}
        if facts["source_input"]:
            seen = self._padded([[1] * len(tokens) for tokens in taken], bucket)
            return self._call(f"prefill_{bucket}", inputs | {"attention_mask": seen})
        for row, tokens in zip(self._rows, taken, strict=True):
            row.cached = len(tokens)
        last = self._padded([[len(tokens) - 1] for tokens in taken], 1)[:, 0]
        return self._call(f"prefill_{bucket}", inputs | {"last": last})["logits"]

    def _padded(self, rows: Sequence[Sequence[int]], length: int) -> NDArray[Any]:
        array = np.zeros((self._facts["batch"], length), np.int32)
        for place, row in enumerate(rows):
            array[place, : len(row)] = row
        return array

    def _extend(self, row: _Row, logits: NDArray[Any]) -> None:
        if not np.isfinite(logits.max()):
            raise CannotGenerate("the model's logits are not finite", "Compile it with --auto-cast none.")
        if row.choices:
            row.tokens.append(max(row.choices.pop(0), key=logits.__getitem__))
            return
        barred = [*self._facts["suppressed"], *([] if row.new else self._facts["suppressed_first"])]
        logits[[token for token in barred if token < len(logits)]] = -np.inf
        token = self._sampling.pick(logits, row.random)
        row.tokens.append(token)
        row.new.append(token)
        row.left = 0 if token in self._facts["stop"] else row.left - 1
        if self._on_token:
            self._on_token(row.number, token)
