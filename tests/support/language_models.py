"""Tiny language models with random weights, and what PyTorch generates with them."""

import numpy as np

VOCABULARY = 97
_SIZES = {
    "vocab_size": VOCABULARY, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3,
    "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 2048,
}  # fmt: skip
_NO_STOP = {"bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
SETTINGS = {
    "llama": _SIZES,
    "mistral": {**_SIZES, "sliding_window": 5, "num_key_value_heads": 1},
    "qwen2": {**_SIZES, "tie_word_embeddings": True},
    "qwen3": {**_SIZES, "head_dim": 32},
    "gpt2": {"vocab_size": VOCABULARY, "n_embd": 64, "n_layer": 3, "n_head": 4, "n_positions": 64},
    "mixtral": {**_SIZES, "num_local_experts": 6, "num_experts_per_tok": 2},
    "t5": {
        "vocab_size": VOCABULARY, "d_model": 64, "d_kv": 16, "d_ff": 96, "num_layers": 3, "num_heads": 4,
        "decoder_start_token_id": 0, "relative_attention_num_buckets": 8, "tie_word_embeddings": False,
    },
    "whisper": {
        "vocab_size": VOCABULARY, "d_model": 64, "encoder_layers": 2, "decoder_layers": 3, "num_mel_bins": 8,
        "encoder_attention_heads": 4, "decoder_attention_heads": 4, "encoder_ffn_dim": 96,
        "decoder_ffn_dim": 96, "max_source_positions": 10, "max_target_positions": 64,
        "decoder_start_token_id": 1, "begin_suppress_tokens": None,
    },
}  # fmt: skip
DECODERS = tuple(SETTINGS)[:-2]


def tiny(kind, seed=0, relative=None, **changes):
    """The usual small weights would make every token the last one again."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(relative or kind, **{**_NO_STOP, **SETTINGS[kind], **changes})
    others = {"t5": transformers.AutoModelForSeq2SeqLM, "whisper": transformers.AutoModelForSpeechSeq2Seq}
    model = others.get(kind, transformers.AutoModelForCausalLM).from_config(config).eval()
    random = torch.Generator().manual_seed(seed)
    for name, value in model.named_parameters():
        noise = torch.randn(value.shape, generator=random)
        is_gain = value.dim() == 1 and name.endswith("weight")
        value.data = 1 + noise / 8 if is_gain else noise / (1 if "relative" in name else 6)
    return model


def prompt(length, seed=0):
    return np.random.default_rng([seed, length]).integers(2, VOCABULARY, length)


def logits_of(model, tokens, source=None):
    """For every position, with no cache."""
    import torch

    ids = torch.as_tensor(np.asarray(tokens))[None]
    with torch.no_grad():
        if source is None:
            return model(ids).logits[0].float().numpy()
        return model(torch.as_tensor(source)[None], decoder_input_ids=ids).logits[0].float().numpy()


def greedy(model, tokens, count, source=None):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(int(logits_of(model, tokens, source)[-1].argmax()))
    return tokens
