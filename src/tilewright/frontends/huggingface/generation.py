"""From a language model to the graphs and the facts that generate text with it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
import transformers

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends import examples
from tilewright.frontends.huggingface import attention, loading, tracing
from tilewright.frontends.huggingface.entries import Entry
from tilewright.generation import DECODE, Generation, entry_name
from tilewright.ir import Builder, DType, Graph
from tilewright.options import Options

_DEFAULT_MAX_LENGTH = 2048
_DEFAULT_BUCKETS = (128, 512, 2048)
"""Each is four times the one before, so that at most three quarters of a prefill is padding."""
_CACHED_LAYERS = {"full_attention", "sliding_attention"}


@dataclass(frozen=True)
class TextModel:
    graphs: dict[str, Graph]
    """By entry point."""
    generation: Generation


def read(source: object, options: Options, cache_type: DType) -> TextModel:
    with torch.inference_mode(), loading.quiet():
        loaded = loading.load(source, generating_class, not options.no_weights)
        model, batch = loaded.model, options.batch or 1
        _require_only_attention(model)
        length = _max_length(model.config, options.max_length)
        takes_text = model.main_input_name == "input_ids"
        buckets = _buckets(options.buckets, length, model.config.is_encoder_decoder, takes_text)
        attention.take_over(model)
        entry = partial(Entry, model, batch, length, cache_type)
        with tracing.named_layers(model), examples.tracing("PyTorch", attention.UNKNOWN_ARCHITECTURE):
            graphs, source_length = {}, 0
            for bucket in buckets or (0,):
                if not model.config.is_encoder_decoder:
                    graphs[entry_name(bucket)] = entry().prefill(loaded.name, bucket)
                    continue
                shape, dtype = ((bucket,), DType.I32) if takes_text else (_feature_shape(model), DType.F32)
                port = Builder(model.main_input_name).input(model.main_input_name, (batch, *shape), dtype)
                graphs[entry_name(bucket)], source_length = entry().encode(
                    loaded.name, port, max(buckets, default=None)
                )
            graphs = {
                DECODE: entry().decode(loaded.name, source_length, bool(source_length and buckets)),
                **graphs,
            }
        settings = model.generation_config
        stop = _tokens(settings.eos_token_id)
        generation = Generation(
            batch=batch,
            max_length=length,
            buckets=buckets,
            vocabulary=graphs[DECODE].outputs["logits"].shape[-1],
            source_input=model.main_input_name if model.config.is_encoder_decoder else None,
            start=_first_tokens(model) if model.config.is_encoder_decoder else (),
            stop=stop,
            pad=next(iter((*_tokens(settings.pad_token_id), *stop)), 0),
            suppressed=_tokens(settings.suppress_tokens),
            suppressed_first=_tokens(settings.begin_suppress_tokens),
            tokenizer=loading.tokenizer_text(loaded.folder) if loaded.folder else None,
        )
    return TextModel(graphs, generation)


def generating_class(config: Any) -> Any:
    tables = (
        transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
        transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING,
    )
    for table in tables if config.is_encoder_decoder else (transformers.MODEL_FOR_CAUSAL_LM_MAPPING,):
        if type(config) in table:
            return table[type(config)]
    raise Refusal(
        f"the architecture {config.model_type!r} does not generate text", attention.UNKNOWN_ARCHITECTURE
    )


def _require_only_attention(model: Any) -> None:
    name, kinds = type(model).__name__, set(getattr(model.config, "layer_types", None) or ())
    if not model.can_generate() or model.get_output_embeddings() is None:
        raise Refusal(f"{name} has no head that predicts tokens", "Load it with AutoModelForCausalLM.")
    if kinds - _CACHED_LAYERS:
        raise Refusal(
            f"{name} keeps other state than a cache of keys and values", attention.UNKNOWN_ARCHITECTURE
        )


def _max_length(config: Any, wanted: int | None) -> int:
    limit = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
    if wanted and limit and wanted > limit:
        raise Refusal(
            f"is {wanted:,}, but the model has only {limit:,} positions",
            f"Give at most {limit}.",
            "--max-length",
        )
    if wanted and wanted > limits.POSITIONS:
        raise Refusal(
            f"is {wanted:,}; the limit is {limits.POSITIONS:,}", "Give a shorter one.", "--max-length"
        )
    return wanted or min(limit or _DEFAULT_MAX_LENGTH, _DEFAULT_MAX_LENGTH)


def _buckets(given: Sequence[int], length: int, has_encoder: bool, takes_text: bool) -> tuple[int, ...]:
    if not takes_text:
        if given:
            raise Refusal(
                "does not apply, since the model's input has a fixed size", "Leave it out.", "--buckets"
            )
        return ()
    if given and (min(given) < 2 or (max(given) > length and not has_encoder)):
        raise Refusal(
            f"cannot be {list(given)}",
            f"Give lengths from 2 to --max-length, which is {length}.",
            "--buckets",
        )
    return tuple(given or sorted({min(size, max(length, 2)) for size in _DEFAULT_BUCKETS}))


def _feature_shape(model: Any) -> tuple[int, ...]:
    if model.main_input_name != "input_features" or not hasattr(model.config, "num_mel_bins"):
        raise Refusal(
            f"the shape of the input {model.main_input_name!r} is unknown", attention.UNKNOWN_ARCHITECTURE
        )
    # Whisper's second convolution halves the frames.
    return model.config.num_mel_bins, 2 * model.config.max_source_positions


def _first_tokens(model: Any) -> tuple[tuple[int, ...], ...]:
    """Whisper goes on with a language of its choice, the task, and the wish for no timestamps."""
    settings = model.generation_config
    start = _tokens(settings.decoder_start_token_id) or _tokens(
        getattr(model.config, "decoder_start_token_id", None)
    )
    if not start:
        raise Refusal("the model names no token for its decoder to start with", "Set decoder_start_token_id.")
    languages = tuple((getattr(settings, "lang_to_id", None) or {}).values())
    task = _tokens((getattr(settings, "task_to_id", None) or {}).get("transcribe"))
    return tuple(
        filter(None, (start, languages, task, _tokens(getattr(settings, "no_timestamps_token_id", None))))
    )


def _tokens(value: int | Sequence[int] | None) -> tuple[int, ...]:
    return () if value is None else (value,) if isinstance(value, int) else tuple(value)
