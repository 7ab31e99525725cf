"""Modelled times of text generation at batch 1, for models that are sized without their weights.

    python -m benchmarks.generation [NAME ...]

The roofline is the time to read the weights in use and the cache once. A figure with more than one rank rests
on the model of collectives, which is calibrated only loosely, and only for trn1.
"""

import resource
import sys
import tempfile
import time
from typing import Any, NamedTuple

import transformers

import tilewright


def llama(width: int, inner: int, layers: int, heads: int, key_heads: int, words: int, **more: Any) -> Any:
    return transformers.AutoConfig.for_model(
        more.pop("kind", "llama"), hidden_size=width, intermediate_size=inner, num_hidden_layers=layers,
        num_attention_heads=heads, num_key_value_heads=key_heads, vocab_size=words,
        max_position_embeddings=8192, dtype="bfloat16", **more,
    )  # fmt: skip


class Case(NamedTuple):
    config: Any
    target: str
    ranks: int
    length: int
    bucket: int
    weights: str | None = None


# The sizes are those of each model's published config.json.
LLAMA_8B = llama(4096, 14336, 32, 32, 8, 128256)
CASES = {
    "SmolLM2-135M": Case(llama(576, 1536, 30, 9, 3, 49152, tie_word_embeddings=True), "trn2", 1, 512, 128),
    "Llama-3-8B": Case(LLAMA_8B, "trn2", 4, 2048, 1024),
    "Llama-3-8B-fp8": Case(LLAMA_8B, "trn2", 4, 2048, 1024, "fp8"),
    "Llama-3-8B-int8": Case(LLAMA_8B, "trn2", 4, 2048, 1024, "int8"),
    "Llama-3-8B-int4": Case(LLAMA_8B, "trn2", 4, 2048, 1024, "int4"),
    "Llama-3-70B": Case(llama(8192, 28672, 80, 64, 8, 128256), "trn1", 32, 1152, 1024),
    "Mixtral-8x7B": Case(llama(4096, 14336, 32, 32, 8, 32000, kind="mixtral"), "trn2", 8, 2048, 128),
}


def compiled(case: Case) -> tilewright.Artifact:
    with tempfile.TemporaryDirectory() as folder:
        case.config.save_pretrained(folder)
        return tilewright.compile(
            folder, target=case.target, task="text-generation", max_length=case.length, buckets=[case.bucket],
            tensor_parallel=case.ranks, quantize_weights=case.weights, no_weights=True,
        )  # fmt: skip


def main(names: list[str]) -> None:
    print("| Model | Target | Ranks | Cache | Token, ms | x roofline | Prefill | ms | Of peak | GB | CPU s |")
    print("|---" * 11 + "|")
    for name in names or CASES:
        case, start = CASES[name], time.process_time()
        found = tilewright.load(compiled(case)).profile()
        cells = (
            name, case.target, case.ranks, case.length, f"{found.token_us / 1e3:.3g}",
            f"{found.token_us / found.roofline_us:.2f}", case.bucket,
            f"{found.prefill_us[case.bucket] / 1e3:.3g}",
            f"{found.prefill_peak_fraction[case.bucket]:.0%}", f"{found.hbm_bytes / 2**30:.2f}",
            f"{time.process_time() - start:.0f}",
        )  # fmt: skip
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
    print(f"\nThe process took at most {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.1f} GB.")


if __name__ == "__main__":
    main(sys.argv[1:])
