"""The HLS kernels between the user's logic and a graph to embed. Their processes are in `adapters.h`."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from importlib.resources import files

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.profile import Profile
from tilewright.ir import Array
from tilewright.targets.aie.board.movers import hls_configuration
from tilewright.targets.aie.model.streams import StreamFormat, Streams
from tilewright.targets.aie.model.text import indented, quoted

BEAT_BYTES = 16


def adapter_files(
    adapters: Sequence[tuple[StreamFormat, Sequence[Array]]], samples: int, device: Device
) -> dict[str, str]:
    """Each adapter comes with its lanes' tables: for each byte that a lane gives, which one it took."""
    found = {"pl/adapters.h": (files(__package__) / "adapters.h").read_text("utf-8")}
    for form, tables in adapters:
        found[f"pl/{form.adapter}.cpp"] = "\n".join(_source(form, tables, samples)) + "\n"
        found[f"pl/{form.adapter}.cfg"] = hls_configuration(form.adapter, device)
    return found | {"system.cfg": "\n".join(_connectivity([form for form, _ in adapters], device)) + "\n"}


def description(streams: Streams, profile: Profile | None, device: Device) -> str:
    """For whoever writes the logic around the graph."""
    rate = profile and profile.samples_per_second * streams.samples
    facts = {
        "clock_mhz": device.pl_clock_mhz,
        "samples_per_call": streams.samples,
        "samples_per_second": rate,
        "system_latency_us": profile and profile.system_latency_us,
        "source": profile and profile.source,
        "streams": [
            {
                "port": form.port,
                "direction": "in" if form.timing.is_input else "out",
                "connect_to": f"{form.adapter}_0.samples",
                "shape": form.shape,
                "dtype": form.dtype,
                "word_bits": 8 * form.word_bytes,
                "words_per_sample": form.timing.words,
                "words_per_second": rate and rate * form.timing.words,
                "scales": form.scales,
                "zero_points": form.zero_points,
                "code_range": form.code_range,
                "rounding": form.rounding,
            }
            for form in streams.formats
        ],
    }
    return json.dumps(facts, indent=2) + "\n"


def _function(head: str, name: str, values: Iterable[int], result: str) -> list[str]:
    rows = textwrap.wrap(", ".join(map(str, values)), 100)
    return [
        f"static {head} {{",
        *indented([f"static const int {name}[] = {{", *indented(rows), "};", result]),
        "}",
    ]


def _source(form: StreamFormat, tables: Sequence[Array], samples: int) -> Iterator[str]:
    port, lanes = form.timing, [f"lane_{n}" for n in range(len(form.timing.lanes))]
    yield f"// {quoted(form.port)}: {form.dtype}{list(form.shape)} a sample. streams.json has its scale."
    yield from ('#include "adapters.h"', "", f"namespace {form.adapter}_layout {{", "", "struct Port {")
    ends = (end for lane in port.lanes for end in (lane.first, lane.last))
    inside = "return ends[2 * lane] <= sample && sample <= ends[2 * lane + 1];"
    yield from indented(
        [
            f"typedef ap_uint<{8 * form.word_bytes}> Word;",
            f"static const int kSamples = {samples}, kWords = {port.words}, kLanes = {len(lanes)};",
            *_function("bool carries(int lane, int sample)", "ends", ends, inside),
        ]
    )
    yield "};"
    orders: dict[tuple[str, ...], str] = {}
    calls = []
    for n, (lane, table) in enumerate(zip(port.lanes, tables, strict=True)):
        sides = ((lane.last + 1 - lane.first) * port.words, form.word_bytes), (lane.beats, BEAT_BYTES)
        (ins, in_bytes), (outs, out_bytes) = sides if port.is_input else sides[::-1]
        members = (
            f"static const int kInWords = {ins}, kInBytes = {in_bytes};",
            f"static const int kOutWords = {outs}, kOutBytes = {out_bytes};",
            *_function("int source(int byte)", "sources", table.tolist(), "return sources[byte];"),
        )
        order = orders.setdefault(members, f"Order{len(orders)}")
        ways = f"queues[{n}], {lanes[n]}" if port.is_input else f"{lanes[n]}, queues[{n}]"
        calls.append(f"tw::gather<{form.adapter}_layout::{order}>({ways});")
    for members, order in orders.items():
        yield from ("", f"struct {order} {{", *indented(members), "};")
    word = f"ap_uint<{8 * form.word_bytes}>"
    arguments = [f"hls::stream<{word}>& samples", *(f"hls::stream<tw::Beat>& {lane}" for lane in lanes)]
    yield from (
        "",
        "}  // namespace",
        "",
        f'extern "C" void {form.adapter}(',
        ",\n".join(indented(arguments)) + ") {",
    )
    yield from (f"#pragma HLS interface axis port = {name}" for name in ("samples", *lanes))
    yield from ("#pragma HLS interface ap_ctrl_none port = return", "#pragma HLS dataflow")
    # A queue holds a lane's next samples while it sends those before.
    depth = 2 * port.words * max(lane.last + 1 - lane.first for lane in port.lanes)
    kind = f"{form.adapter}_layout::Port"
    steps = (
        [f"tw::deal<{kind}>(samples, queues);", *calls]
        if port.is_input
        else [*calls, f"tw::collect<{kind}>(queues, samples);"]
    )
    yield from indented([f"hls::stream<{word}, {depth}> queues[{len(lanes)}];", *steps])
    yield "}"


def _connectivity(formats: Sequence[StreamFormat], device: Device) -> Iterator[str]:
    yield "# Add an sc= line that joins each adapter's port `samples` to your own logic."
    yield "[connectivity]"
    for form in formats:
        yield f"nk={form.adapter}:1:{form.adapter}_0"
        for n, lane in enumerate(form.timing.lanes):
            ends = [f"{form.adapter}_0.lane_{n}", f"ai_engine_0.{lane.plio}"]
            yield "sc=" + ":".join(ends if form.timing.is_input else reversed(ends))
    yield from ("", "[clock]", f"defaultFreqHz={round(device.pl_clock_mhz * 1e6)}")
