"""Makes a private copy of a model whose weights are traced parameters. No code from a folder is ever run."""

import copy
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import torch
import transformers
from transformers.initialization import no_init_weights

from tilewright import limits
from tilewright.errors import Problems, Refusal, listed
from tilewright.frontends import examples
from tilewright.frontends.huggingface import HUB_PREFIX, name_of, quantized
from tilewright.frontends.huggingface.checkpoint import read_weights
from tilewright.frontends.huggingface.tracing import Traced
from tilewright.ir import Array, Builder, DType, Parameter, TensorType, weight_file

_TOKENIZER_FILES = ("tokenizer.json", "vocab.json", "tokenizer.model", "spiece.model")
_SMALL_FILES = ("config.json", "generation_config.json", "*token*.json", "merges.txt", *_TOKENIZER_FILES)
_WEIGHT_FILES = ("model.safetensors", "model-*.safetensors", "model.safetensors.index.json")
_NAMED_WEIGHTS = 3


@dataclass(frozen=True)
class Loaded:
    name: str
    model: Any
    folder: Path | None


def load(source: object, choose_class: Callable[[Any], Any], with_weights: bool) -> Loaded:
    """`choose_class` gives the model's class for a configuration."""
    if isinstance(source, transformers.PreTrainedModel):
        return Loaded(type(source).__name__, _copy_of(source, with_weights), None)
    if not isinstance(source, str | os.PathLike):
        fix = "Give a model of the transformers library, its folder, or hf:ORG/NAME."
        raise Refusal(f"an object of type {type(source).__name__} is not a Hugging Face model", fix)
    folder = folder_of(os.fspath(source), with_weights)
    config = configuration(folder)
    model = _skeleton(choose_class(config), config)
    _fill(model, read_weights(folder, model) if with_weights else _absent(model, str(folder)), str(folder))
    if (folder / "generation_config.json").is_file():
        with examples.tracing("transformers", "Download generation_config.json again."):
            model.generation_config = transformers.GenerationConfig.from_pretrained(folder)
    return Loaded(name_of(Path(source)), model, folder)


def folder_of(source: str, with_weights: bool) -> Path:
    if not source.startswith(HUB_PREFIX) or os.path.exists(source):
        return Path(source).parent if Path(source).name == "config.json" else Path(source)
    try:
        patterns = [*_SMALL_FILES, *_WEIGHT_FILES * with_weights]
        return Path(
            huggingface_hub.snapshot_download(source.removeprefix(HUB_PREFIX), allow_patterns=patterns)
        )
    except Exception as error:
        fix = "Check the name, and that you may download the model; or give its folder."
        raise Refusal(f"cannot be downloaded ({examples.summary(error)})", fix, source) from error


def tokenizer_text(folder: Path) -> str | None:
    """As the `tokenizers` library stores one. None if the folder has none."""
    if not any((folder / name).is_file() for name in _TOKENIZER_FILES):
        return None
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        return str(tokenizer.backend_tokenizer.to_str())
    except Exception as error:
        fix = "Download its files again, or take them away and generate from token ids."
        raise Refusal(
            f"its tokenizer cannot be read ({examples.summary(error)})", fix, str(folder)
        ) from error


def configuration(folder: Path) -> Any:
    path = folder / "config.json"
    if not path.is_file():
        raise Refusal(
            "is not a folder with a config.json", "Give a Hugging Face folder, or hf:ORG/NAME.", str(folder)
        )
    with examples.tracing("transformers", "Download config.json again."):
        settings, _ = transformers.PreTrainedConfig.get_config_dict(folder)
        if (kind := settings.get("model_type")) not in transformers.CONFIG_MAPPING:
            what = f"names the architecture {kind!r}, which the transformers library does not know"
            fix = "Upgrade it. Code in a model's folder is never run: if you trust it, pass the loaded model."
            raise Refusal(what, fix, str(path))
        # These can name kernels to fetch from the hub.
        settings = {key: value for key, value in settings.items() if not key.endswith("_implementation")}
        for key, value in settings.items():
            if key.endswith(("_layers", "_layer")) and isinstance(value, int):
                limits.require_within(value, limits.LAYERS, f"as its {key}", str(path))
        return transformers.CONFIG_MAPPING[kind].from_dict(settings)


def _skeleton(kind: Any, config: Any) -> Any:
    """Its parameters are on the meta device. Its buffers, such as rotary frequencies, are real."""

    def to_meta(_: object, __: str, value: Any) -> Any:
        return None if value.is_meta else torch.nn.Parameter(value.to("meta"), requires_grad=False)

    on_meta = torch.nn.modules.module.register_module_parameter_registration_hook(to_meta)
    with on_meta, no_init_weights(), examples.tracing("transformers", "Check config.json."):
        model = kind(copy.deepcopy(config))
    model.tie_weights()
    return model.eval()


def _copy_of(live: Any, with_weights: bool) -> Any:
    parameters = dict(live.named_parameters())
    if with_weights and any(value.is_meta for value in parameters.values()):
        raise Refusal(
            "the model's weights are on the meta device", "Load them, or size it with no_weights=True."
        )
    odd = [name for name, x in parameters.items() if x.dtype.itemsize < 2 or not x.is_floating_point()]
    if odd := odd + [name for name, _ in live.named_buffers() if name.endswith(".qweight")]:
        raise Refusal(f"{odd[0]!r} is quantized", "Give the model's folder, from which it is read as it is.")
    is_small = sum(value.nbytes for value in parameters.values()) <= weight_file.MOST_BYTES_HELD
    memo: dict[int, Any] = {}
    for name, value in parameters.items():
        read = _reader(value.detach().clone() if is_small else value) if with_weights else None
        memo[id(value)] = _parameter(name, value.shape, value.dtype, read)
    if any(buffer.is_meta for buffer in live.buffers()):
        real = dict(_skeleton(type(live), live.config).named_buffers(remove_duplicate=False))
        memo |= {id(buffer): real[name] for name, buffer in live.named_buffers()}
    else:
        memo |= {id(buffer): buffer.detach().cpu().clone() for buffer in live.buffers()}
    return copy.deepcopy(live, memo).eval()


def _reader(value: Any) -> Callable[[], Array]:
    return partial(_read, value, None if value.is_inference() else value._version)


def _read(value: Any, version: int | None) -> Array:
    if version is not None and value._version != version:
        fix = "A large model's weights are read when needed, so save the artifact before you change them."
        raise Refusal("the model's weights have changed since it was compiled", fix)
    raw = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return np.asarray(raw.view(_element_type(value.dtype).numpy).reshape(value.shape))


def _element_type(dtype: Any) -> DType:
    return DType(str(dtype).removeprefix("torch."))


def _parameter(name: str, shape: Any, dtype: Any, read: Callable[[], Array] | None) -> Traced:
    return Traced(Builder(name).apply(Parameter(name, TensorType(tuple(shape), _element_type(dtype)), read)))


def _absent(model: Any, where: str) -> dict[str, Traced]:
    dtype, scheme = model.config.dtype or torch.float32, quantized.scheme_of(model.config, where)
    coded = quantized.absent_weights(model, scheme, _element_type(dtype)) if scheme else {}
    plain = {name: _parameter(name, x.shape, dtype, None) for name, x in model.named_parameters()}
    return plain | {name: Traced(node) for name, node in coded.items()}


def _fill(model: Any, weights: Mapping[str, Traced], where: str) -> None:
    tied: dict[int, list[str]] = defaultdict(list)
    parameters = dict(model.named_parameters(remove_duplicate=False))
    for name, value in parameters.items():
        tied[id(value)].append(name)
    problems, missing = Problems(), []
    stored_buffers = {
        name: x for name, x in model.named_buffers() if name in weights and name in model.state_dict()
    }
    for name, value in (parameters | stored_buffers).items():
        found = next((weights[key] for key in (name, *tied[id(value)]) if key in weights), None)
        if found is None:
            missing.append(name)
        elif found.shape != value.shape:
            what = f"{name!r} has the shape {list(found.shape)}, and config.json gives {list(value.shape)}"
            problems.add(what, "Download the model again.", where)
        else:
            module = model.get_submodule(name.rpartition(".")[0])
            (module._parameters if name in parameters else module._buffers)[name.rpartition(".")[2]] = found
    if missing:
        problems.add(
            f"lacks the weights {listed(missing, _NAMED_WEIGHTS)}", "Give a complete checkpoint.", where
        )
    problems.refuse_if_any()


@contextmanager
def quiet() -> Iterator[None]:
    level = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(level)
