"""Says in words what sets a graph's interval."""

from tilewright.hardware.aie.netlist import Endpoint, ExternalBuffer, Gmio, Kernel, Plio, PortKind, Tile
from tilewright.hardware.aie.timing.run import Run
from tilewright.hardware.aie.timing.scheduler import Schedule

_BINDING = 0.93
"""A resource that is in use for this share of the interval is what sets it."""
_TITLES = {Plio: "PLIO", Gmio: "GMIO", ExternalBuffer: "external buffer"}


def bottleneck(run: Run) -> str:
    core = max(run.core_loads, key=run.core_loads.__getitem__, default=None)
    stream = max(run.stream_loads, key=run.stream_loads.__getitem__, default=None)
    findings = [(run.core_loads[core], _core(run, core))] if core else []
    findings += [(run.stream_loads[stream], _stream(run, stream))] if stream else []
    findings += [
        (load, f"DDR: {limit} is busy for {load / run.interval:.0%} of the interval")
        for limit, load in run.ddr_loads.items()
    ]
    load, words = max(findings, default=(0.0, "the streams move data that no kernel touches"))
    if load >= _BINDING * run.interval or not findings:
        return words
    return f"{_waiting(run)}; next to that, {words}"


def _core(run: Run, tile: Tile) -> str:
    kernels = run.layout.cores[tile]
    layers = ", ".join(dict.fromkeys(run.layer_of(kernel.name) for kernel in kernels))
    words = f"{layers} keeps core {tile} busy for {run.core_loads[tile] / run.interval:.0%} of the interval"
    schedules = run.work.schedules[max(kernels, key=lambda kernel: run.busy(kernel.name)).name]
    return f"{words}, {_limit(schedules[-1])}" if schedules else words


def _limit(schedule: Schedule) -> str:
    cycles = max(schedule.cycles, 1)
    slot, slot_cycles = max(schedule.slot_cycles.items(), key=lambda item: item[1])
    bank_cycles = max(schedule.bank_cycles.values(), default=0)
    resource, used = (
        ("one memory bank", bank_cycles) if bank_cycles > slot_cycles else (f"its {slot}", slot_cycles)
    )
    words = f"with {resource} in use for {used / cycles:.0%} of a firing's {cycles:,.0f} cycles"
    losses = {
        "loops and branches": schedule.loop_cycles,
        "division and scalar floats": schedule.routine_cycles,
        "bank conflicts with DMA": schedule.dma_stalls,
    }
    losses["waiting for results and registers"] = cycles - used - sum(losses.values())
    large = [f"{lost / cycles:.0%} goes to {cause}" for cause, lost in losses.items() if lost > 0.03 * cycles]
    return f"{words} ({', '.join(large)})" if large else words


def _stream(run: Run, source: Endpoint) -> str:
    def named(name: str) -> str:
        node = run.netlist.nodes[name]
        if isinstance(node, Kernel):
            return run.layer_of(name)
        return f"{_TITLES.get(type(node), 'buffer')} {name}"

    sink, load = run.netlist.sinks[source][0], run.stream_loads[source]
    return (
        f"the stream from {named(source.node)} to {named(sink.node)} is busy for "
        f"{load / run.interval:.0%} of the interval ({load:,.0f} cycles)"
    )


def _waiting(run: Run) -> str:
    """Why the interval is longer than anything takes by itself."""
    netlist, loads = run.netlist, run.stream_loads
    causes = [(0.0, "")]
    for buffer in netlist.shared_buffers:
        if buffer.buffers == 1:
            feeds = [netlist.sources.get(Endpoint(buffer.name, port)) for port in range(len(buffer.inputs))]
            fill = max((loads.get(feed, 0.0) for feed in feeds if feed), default=0.0)
            drain = max(
                (loads.get(Endpoint(buffer.name, port), 0.0) for port in range(len(buffer.outputs))),
                default=0.0,
            )
            causes.append(
                (fill + drain, f"buffer {buffer.name} is single, so it is filled and read in turns")
            )
    for kernel in netlist.kernels:
        layer, busy = run.layer_of(kernel.name), run.busy(kernel.name)
        if stalled := run.stalled(kernel.name):
            words = f"{layer} stalls in mid-firing for {stalled / run.interval:.0%} of the interval"
            causes.append((busy + stalled, words))
        if any(port.kind is PortKind.BUFFER and port.buffers == 1 for port in kernel.inputs + kernel.outputs):
            causes.append(
                (
                    run.interval * _BINDING,
                    f"{layer} has a single buffer, so it computes and moves data in turns",
                )
            )
    length, words = max(causes)
    if length < 0.5 * run.interval:
        return "stages wait for each other's buffers, as where a short branch has too few to span a long one"
    return words
