"""A model as PyTorch itself runs it, in FP32. The caller's object is left as it was."""

import copy
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
import transformers

from tilewright.errors import Refusal
from tilewright.frontends import examples
from tilewright.frontends.huggingface import loading
from tilewright.frontends.huggingface.generation import generating_class
from tilewright.frontends.huggingface.tracing import Traced
from tilewright.ir import Array
from tilewright.ir.parameter import values_of

_GIVE_THE_SOURCE = "Give the model that the artifact was compiled from."


def runnable(source: object, choose_class: Callable[[Any], Any]) -> Any:
    if isinstance(source, transformers.PreTrainedModel):
        return (
            source
            if source.dtype is torch.float32 and not source.training
            else copy.deepcopy(source).float().eval()
        )
    if not isinstance(source, str | os.PathLike):
        raise Refusal(
            f"an object of type {type(source).__name__} is not a Hugging Face model", _GIVE_THE_SOURCE
        )
    folder = loading.folder_of(os.fspath(source), with_weights=True)
    config = loading.configuration(folder)
    if getattr(config, "quantization_config", None):
        return _dequantized(loading.load(folder, choose_class, with_weights=True).model)
    with loading.quiet(), examples.tracing("transformers", "Download the model again."):
        kind = choose_class(config)
        return kind.from_pretrained(folder, config=config, dtype=torch.float32, use_safetensors=True)


def _dequantized(model: Any) -> Any:
    """The library would need each quantizer's own package, and for most a GPU."""
    real = cache(lambda node: torch.from_numpy(values_of(node).astype(np.float32)))
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            tensors.update({name: real(x.node) for name, x in tensors.items() if isinstance(x, Traced)})
    return model


class Reference:
    def __init__(self, source: object) -> None:
        self._model = runnable(source, generating_class)

    def logits(self, tokens: Array, source: Array | None, vocabulary: int) -> Array:
        """At every position, with no cache. `source` is the encoder's input."""
        ids = torch.tensor(tokens)[None]
        with torch.inference_mode(), loading.quiet(), examples.tracing("PyTorch", _GIVE_THE_SOURCE):
            if source is None:
                results = self._model(ids, use_cache=False)
            else:
                given = torch.tensor(source.astype(np.float32 if source.ndim > 1 else np.int64))[None]
                results = self._model(given, decoder_input_ids=ids, use_cache=False)
            logits = np.asarray(results.logits[0].double().numpy())
        if logits.shape[-1] != vocabulary:
            what = f"the model has {logits.shape[-1]:,} tokens, and the artifact has {vocabulary:,}"
            raise Refusal(what, _GIVE_THE_SOURCE)
        return logits
