"""A loaded model: it runs, profiles and exports an artifact's emitted code."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.artifact.archive import read_artifact
from tilewright.artifact.bundle import Artifact
from tilewright.data.arrays import write_npz
from tilewright.data.calls import Calls
from tilewright.data.layout import Column, Columns, described
from tilewright.data.sources import holds_batches, open_data
from tilewright.errors import Refusal
from tilewright.files import Content, StrPath, write_folder
from tilewright.hardware.profile import Profile
from tilewright.ir import Array, Shape, TensorType
from tilewright.progress import step
from tilewright.runtime.buckets import Padding, alone
from tilewright.runtime.executor import Executor
from tilewright.runtime.watch import Watch

if TYPE_CHECKING:
    from tilewright.runtime.text import TextGenerator

# The NKI simulator takes milliseconds a call, so a whole block would leave the progress line standing.
_MOST_CALLS_AT_ONCE = {"neuron": 64}


def load(
    artifact: StrPath | Artifact, *, threads: int | None = None, simulator: str | None = None
) -> "Model":
    """Open a .twx file, or take what `compile` returned. By default the simulator uses every core.

    `simulator` is "x86simulator" or "aiesimulator", to use AMD's where it is installed and not ours.
    An artifact holds source code, so running one means trusting it.
    """
    if threads is not None and threads < 1:
        raise Refusal(f"cannot be {threads}", "Give a whole number from 1 up.", "--threads")
    return Model(artifact if isinstance(artifact, Artifact) else read_artifact(artifact), threads, simulator)


class Model:
    """Made by `load`. Several threads may call one model."""

    def __init__(self, artifact: Artifact, threads: int | None, simulator: str | None = None) -> None:
        self._threads, self._simulator = threads, simulator
        self._take(artifact)

    @property
    def artifact(self) -> Artifact:
        """After `load_weights`, it holds the new weights."""
        return self._loaded[0]

    @property
    def inputs(self) -> dict[str, TensorType]:
        """As the artifact's."""
        return self.artifact.inputs

    @property
    def outputs(self) -> dict[str, TensorType]:
        """As the artifact's."""
        return self.artifact.outputs

    def __call__(self, *inputs: object) -> Any:
        """Inputs in the source model's order. Gives one array, or a tuple if there are several outputs."""
        if len(inputs) != len(self.inputs):
            names = ", ".join(map(repr, self.inputs))
            raise Refusal(f"{len(inputs)} inputs were given", f"The model takes {len(self.inputs)}: {names}.")
        batched = self.artifact.source.rows_per_call is not None
        in_batches = len(inputs) == 1 and holds_batches(inputs[0], self.inputs, batched)
        outputs = tuple(self.run(inputs[0] if in_batches else inputs).values())
        return outputs[0] if len(outputs) == 1 else outputs

    def run(
        self,
        data: object,
        *,
        columns: Columns = None,
        header: bool | None = None,
        label_column: Column = None,
    ) -> dict[str, Array]:
        """The outputs by name, for any number of rows.

        `data` is a dict by input name, an array, a data file, or an iterable of batches.
        """
        with self._running(described(data, columns, header, label_column)) as (_, shapes, results):
            blocks = list(results)
        whole = blocks[0] if len(blocks) == 1 else {n: np.concatenate([x[n] for x in blocks]) for n in shapes}
        return {name: np.ascontiguousarray(whole[name]).reshape(shape) for name, shape in shapes.items()}

    def run_to_file(
        self,
        data: object,
        path: StrPath,
        *,
        columns: Columns = None,
        header: bool | None = None,
        label_column: Column = None,
    ) -> int:
        """As `run`, but streams the outputs to a .npz file. Gives the number of samples."""
        with self._running(described(data, columns, header, label_column)) as (samples, shapes, results):
            write_npz(path, shapes, results)
        return samples

    def generate(
        self,
        inputs: object,
        max_new_tokens: int | None = None,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        decoder_input_ids: object = None,
        on_token: Callable[[int, int], object] | None = None,
    ) -> Any:
        """The prompt and its continuation, from an artifact compiled with `task="text-generation"`.

        `inputs` is a row of token ids, an array of rows, a list of rows of any lengths, or text, and the
        result has the same form. For a model with an encoder they are the encoder's input, and the result is
        the decoder's tokens. Decoding is greedy unless a temperature, `top_k`, `top_p` or a seed is given.
        `on_token` is told the row and the token as each is made.
        """
        sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        more = {"decoder_input_ids": decoder_input_ids, "on_token": on_token}
        return self._generator().generate(inputs, max_new_tokens, sampling, **more)

    def profile(self) -> Profile:
        """The modelled timing of one call of the compiled batch."""
        artifact, executor, _ = self._loaded
        if artifact.generation:
            return self._generator().profile()
        with step("Profiling"):
            profile = executor.profile(artifact.source.operations)
        rate = profile.samples_per_second * (artifact.source.rows_per_call or 1)
        return replace(profile, samples_per_second=rate, host_ops=artifact.program.summary.host_ops)

    def export(self, folder: StrPath, *, force: bool = False) -> None:
        """Write the sources, ready for the vendor's tools, into a new or empty folder."""
        artifact, executor, _ = self._loaded
        with step("Exporting"):
            write_folder(
                folder,
                _package(artifact) if artifact.entries or artifact.source.buckets else executor.export(),
                overwrite=force,
            )

    def build(self, folder: StrPath, *, force: bool = False) -> list[Path]:
        """Export to `folder` and run the vendor's tools there. Gives the files that they made."""
        self._loaded[1].require_vendor_tools()
        self.export(folder, force=force)
        with step("Running the vendor's tools"):
            return self._loaded[1].build(Path(folder))

    def load_weights(
        self,
        model: object,
        *,
        calibrate: object = None,
        example_inputs: object = None,
        columns: Columns = None,
        header: bool | None = None,
        label_column: Column = None,
    ) -> None:
        """Take the weights and scales of a retrained model of the same structure, with no rebuild.

        Raises Refusal, and changes nothing, if the emitted code would have to differ.
        """
        from tilewright.compiler import with_new_weights

        calibrate = described(calibrate, columns, header, label_column)
        artifact = with_new_weights(self.artifact, model, example_inputs, calibrate)
        self._take(artifact)

    def __repr__(self) -> str:
        return f"<Model {self.artifact.name!r} for {self.artifact.target}>"

    def _repr_html_(self) -> str:
        return self.artifact._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        """As the bytes of its artifact. The copy builds or finds its own simulator."""
        with tempfile.TemporaryDirectory() as folder:
            self.artifact.save(path := Path(folder, "model.twx"))
            return _unpickle, (path.read_bytes(), self._threads, self._simulator)

    def _take(self, artifact: Artifact) -> None:
        """In one assignment, since other threads may be running the model."""
        self._loaded = artifact, make_executor(artifact, self._simulator), Watch(artifact)
        self._in_bucket = cache(partial(_in_bucket, artifact, self._threads))
        self._generator = cache(partial(_text_generator, artifact))

    @contextmanager
    def _running(self, data: object) -> Iterator[tuple[int, dict[str, Shape], Iterator[dict[str, Array]]]]:
        """The number of samples, the shape of each result, and their blocks."""
        if self.artifact.generation:
            raise Refusal(
                "the artifact generates text", "Use `tilewright generate`, or `generate` in Python."
            )
        rows = self.artifact.source.rows_per_call
        with open_data(data, self.inputs, rows is not None) as found:
            padding = Padding(self.artifact, found)
            model = self._in_bucket(padding.bucket) if padding.bucket else self
            calls = Calls(padding.data, model.inputs, rows, self._loaded[2].warn)
            shapes = {
                name: padding.cut_shape(name, calls.result_shape(x)) for name, x in model.outputs.items()
            }
            blocks = (
                {name: padding.cut(name, x) for name, x in block.items()} for block in model._results(calls)
            )
            yield calls.samples, shapes, blocks

    def _results(self, calls: Calls) -> Iterator[dict[str, Array]]:
        artifact, executor, watch = self._loaded
        outputs = artifact.outputs
        if not calls.samples:
            yield {name: np.empty(0, port.dtype.numpy) for name, port in outputs.items()}
        done, room = 0, sum(port.nbytes for port in outputs.values())
        for block in calls.blocks(room, _MOST_CALLS_AT_ONCE.get(artifact.options.family)):
            with step(f"Running ({done:,} of {calls.samples:,} samples done)"):
                results = executor.run(block.inputs, self._threads)
            watch.look(block.inputs, results)
            done += block.samples
            yield {name: calls.trim(results[name], block) for name in outputs}


def _in_bucket(artifact: Artifact, threads: int | None, bucket: int) -> Model:
    return Model(alone(artifact, bucket), threads)


def _text_generator(artifact: Artifact) -> "TextGenerator":
    from tilewright.runtime.text import TextGenerator

    return TextGenerator(artifact)


def _package(artifact: Artifact) -> Mapping[str, Content]:
    from tilewright.runtime.neuron_sdk import package

    return package(
        artifact.program, artifact.options, artifact.entries, artifact.generation, artifact.source.buckets
    )


def _unpickle(content: bytes, threads: int | None, simulator: str | None) -> Model:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.twx")).write_bytes(content)
        return load(path, threads=threads, simulator=simulator)


def make_executor(artifact: Artifact, simulator: str | None = None) -> Executor:
    if simulator is not None or artifact.options.family == "aie":
        from tilewright.runtime.aie import AieExecutor
        from tilewright.runtime.aie_turns import TurnsExecutor
        from tilewright.targets.aie.schedule import takes_turns

        executor: Callable[..., AieExecutor] = AieExecutor
        if simulator is not None:
            from tilewright.runtime.vitis_simulators import VitisExecutor

            executor = partial(VitisExecutor, simulator=simulator)
        if takes_turns(artifact.program):
            return TurnsExecutor(artifact.program, artifact.options, executor)
        return executor(artifact.program, artifact.options)
    from tilewright.runtime.neuron import NeuronExecutor

    return NeuronExecutor(artifact.program, artifact.options)
