"""Models of the `transformers` library, as folders, names or live objects.

Their own `forward` is run on tensors that hold IR nodes, which takes seconds and reads no weight.
"""

from pathlib import Path

from tilewright.extras import import_extra
from tilewright.frontends import pytorch
from tilewright.frontends.format import Format
from tilewright.frontends.request import Request
from tilewright.ir import Graph

HUB_PREFIX = "hf:"
_OF_OTHER_FORMATS = ("model.weights.h5", "saved_model.pb")
"""A Keras folder has a config.json too, and so may a SavedModel."""


def is_hub_name(path: Path) -> bool:
    return str(path).startswith(HUB_PREFIX) and not path.exists()


def name_of(path: Path) -> str:
    whole = path.absolute()
    return (whole.parent if whole.name == "config.json" else whole).name.removeprefix(HUB_PREFIX)


def _matches_file(path: Path, head: bytes) -> bool:
    if path.name == "config.json":
        # Keys are sorted, so a classifier's labels push the type out of the head.
        return b'"model_type"' in head or b'"architectures"' in head
    is_of_another_format = any((path / name).is_file() for name in _OF_OTHER_FORMATS)
    return is_hub_name(path) or ((path / "config.json").is_file() and not is_of_another_format)


def _read(model: object, request: Request) -> Graph:
    if request.example_inputs is not None and not isinstance(model, Path):
        return pytorch.FORMAT.read(model, request)
    import_extra("transformers", extra="transformers", purpose="Hugging Face models")
    from tilewright.frontends.huggingface import forward

    return forward.read(model, request)


FORMAT = Format(
    name="Hugging Face",
    read=_read,
    matches_file=_matches_file,
    classes=("transformers.modeling_utils.PreTrainedModel",),
    order=-1,
)
