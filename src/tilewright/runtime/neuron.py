"""Runs and times a Neuron program's emitted kernels on the NKI simulator."""

import math
import threading
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np

from tilewright import records
from tilewright.artifact.program import Program
from tilewright.errors import Refusal
from tilewright.files import Content
from tilewright.hardware.neuron.devices import device
from tilewright.hardware.profile import Profile
from tilewright.ir import Array, DType, Node, Weights, ops
from tilewright.ir.parameter import recipe_key
from tilewright.ir.traffic import weight_bytes_read
from tilewright.options import Options
from tilewright.runtime import neuron_sdk
from tilewright.sim.nki import Simulator, load_sources
from tilewright.sim.nki.releases import NEWEST
from tilewright.targets.neuron.capacity import hbm_bytes
from tilewright.targets.neuron.interface import PLAN_VERSION, Plan, Port, Recorded

State: TypeAlias = dict[str, list[Array]]
"""Each rank's part of each state, by name. Kernels write these arrays in place."""


class NeuronExecutor:
    def __init__(
        self, program: Program, options: Options, store: dict[Hashable, Array] | None = None
    ) -> None:
        """Executors that share a `store` hold one copy of the weights that they have in common."""
        self._store = {} if store is None else store
        self._state: State = {}
        self._turn = threading.Lock() if program.graph.state else nullcontext()
        self._program = program
        self._options = options
        if program.plan.get("version") != PLAN_VERSION:
            raise Refusal("the artifact's plan is of an unknown version", "Upgrade Tilewright.")
        try:
            self._plan = records.convert(program.plan, Plan)
        except msgspec.ValidationError as error:
            raise Refusal(f"the artifact's plan is damaged ({error})", "Compile the model again.") from error

    @cached_property
    def _sources(self) -> Any:
        return load_sources(self._program.sources)

    @cached_property
    def _weights(self) -> dict[str, Array]:
        weights = self._program.weights
        if not isinstance(weights, Weights):
            return dict(weights)
        recipes = {name: recipe_key(node) for name, node in weights.nodes.items()}
        self._store |= {
            recipe: weights[name] for name, recipe in recipes.items() if recipe not in self._store
        }
        return {name: self._store[recipe] for name, recipe in recipes.items()}

    def _simulator(self, **settings: bool) -> Simulator:
        return Simulator(self._options.target, release=NEWEST, **settings)

    def run(self, inputs: Mapping[str, Array], threads: int | None) -> dict[str, Array]:
        with self._turn:
            calls = [self.call(call, self._state) for call in _each_call(inputs)]
        return {port.name: np.stack([call[port.name] for call in calls]) for port in self._plan.outputs}

    def call(self, inputs: Mapping[str, Array], state: State) -> dict[str, Array]:
        return self._call(inputs, state, self._simulator(timing=False))

    def call_ranks(self, inputs: Sequence[Mapping[str, Array]]) -> list[dict[str, Array]]:
        """For a program without state whose ranks each have inputs and outputs of their own."""
        by_rank = [
            [*self._packed(own), *(self._weights[key] for key in keys)]
            for own, keys in zip(inputs, self._plan.weights, strict=True)
        ]
        simulator, host = self._simulator(timing=False), self._sources.module("host")
        results = simulator.call_ranks(self._sources.module("model").forward, by_rank, lnc=self._plan.cores)
        return [dict(host.unpack(self._program.plan, own)) for own in results]

    def record(self, inputs: Mapping[str, Array]) -> dict[Node, Array]:
        graph = self._program.graph
        calls, state = [], State()
        for call in _each_call(inputs):
            simulator = self._simulator(timing=False, keep=True)
            outputs = self._call(call, state, simulator, trace=True)
            values = {
                graph.nodes[item.node]: self._seen(item, simulator.tensors) for item in self._plan.recorded
            }
            calls.append(values | {graph.outputs[name]: array for name, array in outputs.items()})
        return {node: np.stack([call[node] for call in calls]) for node in calls[0]}

    def profile(self, operations: int) -> Profile:
        simulator = self._simulator(arithmetic=False, fold=True)
        host = self._sources.module("host")

        def blank(port: Port) -> Array:
            return np.broadcast_to(np.zeros((), host.element_type(port.stored)), port.matrix or ())

        blanks = [blank(port) for port in self._plan.inputs if port.matrix]
        state = {port.name: [blank(port)] * len(self._plan.weights) for port in self._plan.state}
        weights = self._program.weights
        self._launch(
            blanks, state, weights.blanks() if isinstance(weights, Weights) else weights, simulator, False
        )
        starts = [*self._plan.layers, (self._program.sources["model.py"].count("\n") + 1, "")]
        layers = {n: name for (first, name), (end, _) in pairwise(starts) for n in range(first, end)}
        profile = simulator.profile(operations, layers)
        # The simulator knows only what the kernels do move, which is more than they must.
        moving_us = self._least_hbm_bytes() / device(self._options.target).hbm_bytes_per_ns / 1e3
        roofline_us = max(profile.latency_us * profile.peak_fraction, moving_us)
        return replace(profile, roofline_us=roofline_us, hbm_bytes=hbm_bytes([self._program]))

    def export(self) -> Mapping[str, Content]:
        return neuron_sdk.package(self._program, self._options)

    def require_vendor_tools(self) -> None:
        neuron_sdk.require_sdk()

    def build(self, folder: Path) -> list[Path]:
        return neuron_sdk.build(folder)

    def arguments(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """What the first rank's kernel takes for the inputs of one call, by the names of its parameters."""
        weights = (self._program.weights[key] for key in self._plan.weights[0])
        arrays = [*self._packed(inputs), *map(self._empty, self._plan.state), *weights]
        return dict(zip(neuron_sdk.parameters(self._program), arrays, strict=True))

    def _empty(self, state: Port) -> Array:
        return np.zeros(state.matrix or (), self._sources.module("host").element_type(state.stored))

    def _packed(self, inputs: Mapping[str, Array]) -> list[Array]:
        try:
            return list(self._sources.module("host").pack(self._program.plan, inputs))
        except OverflowError as error:
            raise Refusal(str(error), "A NeuronCore has no wider integers.") from error

    def _least_hbm_bytes(self) -> float:
        """For one rank: the ports, the state that is read, and its share of the weights, each once."""
        graph = self._program.graph
        is_read = {
            name
            for name, x in graph.state.items()
            if any(not isinstance(u.op, ops.UpdateSlice) for u in graph.users[x])
        }
        ports = (*self._plan.inputs, *self._plan.outputs, *(x for x in self._plan.state if x.name in is_read))
        at_ports = sum(math.prod(port.shape) * DType(port.stored).itemsize for port in ports)
        return at_ports + weight_bytes_read(self._program.graph) / len(self._plan.weights)

    def _call(
        self, inputs: Mapping[str, Array], state: State, simulator: Simulator, trace: bool = False
    ) -> dict[str, Array]:
        host, weights = self._sources.module("host"), self._weights
        for port in self._plan.state:
            if port.name not in state:
                state[port.name] = [self._empty(port) for _ in self._plan.weights]
        results = self._launch(self._packed(inputs), state, weights, simulator, trace)
        return dict(host.unpack(self._program.plan, results))

    def _launch(
        self,
        arguments: list[Array],
        state: State,
        weights: Mapping[str, Array],
        simulator: Simulator,
        trace: bool,
    ) -> Any:
        """Every rank ends with the same outputs, so the first one's are taken."""
        by_rank = [
            [
                *arguments,
                *(state[port.name][rank] for port in self._plan.state),
                *(weights[key] for key in keys),
            ]
            for rank, keys in enumerate(self._plan.weights)
        ]
        forward = partial(self._sources.module("model").forward, trace=trace)
        return simulator.call_ranks(forward, by_rank, lnc=self._plan.cores)[0]

    def _seen(self, item: Recorded, tensors: Mapping[str, Array]) -> Array:
        node, flat = self._program.graph.nodes[item.node], tensors[item.tensor].reshape(-1)
        strides = [stride * flat.itemsize for stride in item.strides]
        return node.dtype.store(
            np.ndarray(node.shape, flat.dtype, flat.view(np.uint8), item.offset * flat.itemsize, strides)
        )


def _each_call(inputs: Mapping[str, Array]) -> list[dict[str, Array]]:
    count = len(next(iter(inputs.values()))) if inputs else 1
    return [{name: array[call] for name, array in inputs.items()} for call in range(count)]
