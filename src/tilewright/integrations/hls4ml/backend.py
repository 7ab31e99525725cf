"""What hls4ml calls. The compiler is imported only once a model is written, since every user of hls4ml pays
for this module."""

from pathlib import Path
from typing import Any

import numpy as np
from hls4ml.backends.backend import Backend, get_backend
from hls4ml.model.flow import register_flow

from tilewright.errors import Refusal

_TARGETS_BY_PART = {"xcve2802": "vek280", "xc2ve3858": "vek385"}


class TilewrightBackend(Backend):  # type: ignore[misc]
    """Layers get their attributes and types from the Vivado back end, whose C simulation is the reference."""

    def __init__(self) -> None:
        super().__init__("Tilewright")
        self._vivado = get_backend("Vivado")
        passes = ["vivado:skip_softmax", "vivado:fix_softmax_table_size", "infer_precision_types"]
        self._flow = register_flow("types", passes, requires=["vivado:quantization"], backend=self.name)

    def create_initial_config(self, target: str | None = None, part: str | None = None, **given: Any) -> Any:
        """Takes the options of `tilewright.compile`. Like every back end, it ignores those of the others."""
        from tilewright.integrations.bridge import OPTIONS

        if part and not target and not (target := _TARGETS_BY_PART.get(part.lower().partition("-")[0])):
            raise Refusal(
                f"the part {part!r} is not a target", "Pass target='vek280' or another target instead."
            )
        options = {name: value for name, value in given.items() if name in OPTIONS}
        return {
            "IOType": "io_parallel",
            "HLSConfig": {},
            "Tilewright": {"target": target or "vek280", **options},
        }

    def create_layer_class(self, layer_class: type) -> Any:
        return self._vivado.create_layer_class(layer_class)

    def convert_precision_string(self, precision: Any) -> Any:
        return self._vivado.convert_precision_string(precision)

    def get_default_flow(self) -> Any:
        return self._flow

    def write(self, model: Any) -> None:
        """Writes PROJECT.twx and a folder of sources, and leaves the loaded model in `model.tilewright`."""
        from tilewright.compiler import compile
        from tilewright.integrations.hls4ml.original import read_if_faithful
        from tilewright.runtime.model import load

        options = {"target": "vek280", **model.config.get_config_value("Tilewright", {})}
        artifact = compile(read_if_faithful(model, options.get("batch") or 1), **options)
        loaded, path = load(artifact), _artifact_path(model)
        loaded.export(_sources(model, artifact.target), force=path.exists())
        artifact.save(path)
        model.tilewright = loaded

    def compile(self, model: Any) -> None:
        """hls4ml has called `write`, and loads what this returns as a library. None is this program."""

    def predict(self, model: Any, x: Any) -> Any:
        from tilewright.integrations.hls4ml.fixed import rounded

        loaded, variables = _loaded(model), model.get_input_variables()
        given = [np.asarray(part) for part in ([x] if len(variables) == 1 else x)]
        if len(given) != len(variables) or any(
            part.size % v.size() for part, v in zip(given, variables, strict=False)
        ):
            shapes = ", ".join(str(list(variable.shape)) for variable in variables)
            raise Refusal("the data does not fit the model's inputs", f"Give samples of shape {shapes}.")
        # Rounding first keeps float64 data from being rounded twice on its way through a float32 port.
        data = [
            rounded(part.reshape(-1, *v.shape), v.type.precision)
            for part, v in zip(given, variables, strict=True)
        ]
        results = loaded.run(dict(zip(loaded.inputs, data, strict=True)))
        dtype = np.float32 if given[0].dtype == np.float32 else np.float64
        rows = [
            loaded.outputs[name].real_values(y).astype(dtype).reshape(len(y), -1)
            for name, y in results.items()
        ]
        rows = [y[0] if len(y) == 1 else y for y in rows]
        return rows[0] if len(rows) == 1 else rows

    def build(self, model: Any, **_: Any) -> list[Path]:
        """Runs the vendor's tools, and gives the files that they made."""
        if not hasattr(model, "tilewright"):
            self.write(model)
        return list(model.tilewright.build(_sources(model, model.tilewright.artifact.target), force=True))


def _loaded(model: Any) -> Any:
    if not hasattr(model, "tilewright"):
        raise Refusal("the model has not been compiled", "Call its compile() first.")
    return model.tilewright


def _artifact_path(model: Any) -> Path:
    return Path(model.config.get_output_dir(), f"{model.config.get_project_name()}.twx")


def _sources(model: Any, target: str) -> Path:
    return Path(model.config.get_output_dir(), f"{model.config.get_project_name()}_{target}")
