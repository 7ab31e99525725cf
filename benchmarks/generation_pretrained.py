"""Generates with pretrained models through the emitted kernels, beside PyTorch. It downloads the models.

    python -m benchmarks.generation_pretrained [fp32] [bf16] [whisper] [t5] [int8] [fp8] [int4]

Times are measured CPU seconds of the simulator.
"""

import io
import subprocess
import sys
import time
import wave
from typing import Any

import numpy as np
import torch
import transformers

import tilewright
from tilewright.runtime.text import TextGenerator

SMOL, WHISPER, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai/whisper-tiny", "google-t5/t5-small"
PROMPT = "The three most important things to know about compilers are"
SPEECH = "The quick brown fox jumps over the lazy dog."
TOKENS, POSITIONS = 32, 64


def compiled(name: str, **options: Any) -> tilewright.Artifact:
    return tilewright.compile(f"hf:{name}", target="trn2", task="text-generation", max_length=128, **options)


def smol(count: int) -> tuple[Any, list[int], int]:
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOL, dtype=torch.float32)
    ids = transformers.AutoTokenizer.from_pretrained(SMOL)(PROMPT, return_tensors="pt").input_ids
    return model, model.generate(ids, max_new_tokens=count, do_sample=False)[0].tolist(), ids.shape[1]


def report(name: str, net: tilewright.Model, inputs: Any, count: int, wanted: list[int]) -> bool:
    times = []
    found = net.generate(inputs, count, on_token=lambda *_: times.append(time.process_time())).tolist()
    verdict = "PyTorch's" if found == wanted else f"NOT PyTorch's: {found} against {wanted}"
    print(f"{name}: {len(times)} tokens, {verdict}; {np.median(np.diff(times)):.2f} s a token", flush=True)
    return found == wanted


def fp32() -> bool:
    _, wanted, given = smol(TOKENS)
    net = tilewright.load(compiled(SMOL, buckets=[16], auto_cast="none"))
    return report(f"{SMOL} in FP32", net, wanted[:given], TOKENS, wanted)


def agreement(weights: str | None) -> bool:
    """Each step is given PyTorch's tokens, so that one difference does not cause the next."""
    _, wanted, given = smol(POSITIONS)
    call = TextGenerator(compiled(SMOL, buckets=[16], quantize_weights=weights)).session()
    ids = np.pad(wanted[:given], (0, 16 - given))[None]
    found = [call("prefill_16", {"input_ids": ids, "last": np.array([given - 1])})["logits"].argmax()]
    start = time.process_time()
    for place in range(given, len(wanted) - 1):
        inputs = {"input_ids": np.array([[wanted[place]]]), "positions": np.array([place])}
        found.append(call("decode", inputs)["logits"].argmax())
    each, same = (time.process_time() - start) / (len(found) - 1), np.equal(found, wanted[given:])
    print(
        f"{SMOL} in {weights or 'BF16'}: the next token at {same.sum()} of {len(same)}; {each:.2f} s a token"
    )
    return bool(weights or same.mean() >= 0.95)


def whisper() -> bool:
    """The project ships no recording, so `espeak-ng` speaks the sentence."""
    spoken = subprocess.run(["espeak-ng", "--stdout", SPEECH], capture_output=True, check=True).stdout
    with wave.open(io.BytesIO(spoken)) as file:
        rate, samples = file.getframerate(), np.frombuffer(file.readframes(file.getnframes()), np.int16)
    sound = np.interp(np.arange(0, len(samples), rate / 16_000), np.arange(len(samples)), samples / 2**15)
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    features = extractor(sound, sampling_rate=16_000, return_tensors="pt").input_features
    model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(WHISPER)
    wanted = model.generate(features, max_new_tokens=12, return_dict_in_generate=True).sequences[0].tolist()
    return report(
        WHISPER, tilewright.load(compiled(WHISPER, auto_cast="none")), features[0].numpy(), 12, wanted
    )


def t5() -> bool:
    text = "translate English to German: The compiler writes the kernels."
    ids = transformers.AutoTokenizer.from_pretrained(T5)(text, return_tensors="pt").input_ids
    wanted = (
        transformers.AutoModelForSeq2SeqLM.from_pretrained(T5).generate(ids, max_new_tokens=12)[0].tolist()
    )
    return report(T5, tilewright.load(compiled(T5, buckets=[32])), ids[0], 12, wanted)


def main(names: list[str]) -> int:
    whole = {"fp32": fp32, "whisper": whisper, "t5": t5, "bf16": lambda: agreement(None)}
    passed = [whole[name]() if name in whole else agreement(name) for name in names or whole]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
