"""The text files that stand for PLIOs in the vendor's simulators: decimal values, a bus word per line."""

import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilewright.errors import Refusal
from tilewright.hardware.aie.netlist import Endpoint, Kernel, Merge, Netlist, Plio, TiledBuffer

# A complex element is two numbers.
_NUMBER_TYPES: dict[str, Any] = {
    **{f"{sign}int{bits}": f"<{sign or 'i'}{bits // 8}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "cint16": "<i2",
    "cint32": "<i4",
    "float": "<f4",
    "cfloat": "<f4",
    "float16": "<f2",
    "bfloat16": ml_dtypes.bfloat16,
    "float8": ml_dtypes.float8_e4m3fn,
    "bfloat8": ml_dtypes.float8_e5m2,
}
_NOT_DATA = re.compile(r"^[ \t]*T[ \t]+\S+[ \t]*[a-z]?s[ \t]*\r?$", re.MULTILINE | re.IGNORECASE)
_LAST = re.compile(r"^[ \t]*TLAST[ \t]*\r?$", re.MULTILINE | re.IGNORECASE)
_STAMP = re.compile(r"^T\s+(\d+(?:\.\d*)?)\s*([pnum]?s)\b", re.MULTILINE)
_MICROSECONDS = {"ps": 1e-6, "ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}


def number_type(netlist: Netlist, plio: Plio) -> np.dtype[Any]:
    """A PLIO carries the elements of the port that it is connected to."""
    name = _element_type(netlist, Endpoint(plio.name), plio.is_input)
    if name not in _NUMBER_TYPES:
        raise Refusal(f"the simulator does not implement PLIO files of {name} elements", where=plio.name)
    dtype: np.dtype[Any] = np.dtype(_NUMBER_TYPES[name])
    return dtype


def parse(text: str, dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    """The values of a TXT or CSV file. Time stamps and packet marks are skipped."""
    words, _ = _words_and_ends(text, where)
    try:
        if dtype.kind not in "iu":
            return _rounded(np.array(list(map(float, words))), dtype, where)
        values = list(map(int, words))
    except ValueError as error:
        raise Refusal(f"holds something that is not a {dtype.name} value ({error})", where=where) from error
    # Files often give the bit pattern of a signed value as an unsigned one, or the other way round.
    span = 1 << 8 * dtype.itemsize
    for extreme in (min(values, default=0), max(values, default=0)):
        if not -span // 2 <= extreme < span:
            raise Refusal(f"holds {extreme}, which does not fit in {dtype.name}", where=where)
    return np.array([value % span for value in values], f"<u{dtype.itemsize}").view(dtype)


def packet_ends(text: str, where: str) -> list[int]:
    """How many values have gone by at each TLAST."""
    return _words_and_ends(text, where)[1]


def time_stamps_us(text: str) -> list[float]:
    """The times that aiesimulator writes before each word of an output."""
    return [float(value) * _MICROSECONDS[unit] for value, unit in _STAMP.findall(text)]


def render(values: NDArray[Any], bits: int, ends: Sequence[int] = ()) -> str:
    """`ends` are as from `packet_ends`."""
    if len(ends):
        *packets, rest = (render(part, bits).splitlines(keepends=True) for part in np.split(values, ends))
        return "".join(line for lines in packets for line in (*lines[:-1], "TLAST\n", lines[-1])) + "".join(
            rest
        )
    if values.dtype.kind in "iu":
        words = list(map(str, values.ravel().tolist()))
    else:
        words = [f"{value:.9e}" for value in values.astype(np.float64).ravel().tolist()]
    width = max(1, bits // 8 // values.dtype.itemsize)
    return "".join(" ".join(words[start : start + width]) + "\n" for start in range(0, len(words), width))


def _rounded(values: NDArray[np.float64], dtype: np.dtype[Any], where: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        rounded = values.astype(dtype)
    too_large = values[np.isfinite(values) & ~np.isfinite(rounded)]
    if too_large.size:
        raise Refusal(f"holds {too_large[0]:g}, which does not fit in {dtype.name}", where=where)
    return rounded


def _element_type(netlist: Netlist, end: Endpoint, downstream: bool) -> str:
    other = next(iter(netlist.sinks.get(end, ())), None) if downstream else netlist.sources.get(end)
    if other is None:
        raise Refusal("is not connected", where=end.node)
    node = netlist.nodes[other.node]
    if isinstance(node, TiledBuffer):
        return node.dtype
    if isinstance(node, Kernel):
        return (node.inputs if downstream else node.outputs)[other.port].dtype
    if isinstance(node, Merge) and node.ordered:
        return _element_type(netlist, Endpoint(node.name), downstream)
    return "int32"  # Packets too, whatever they carry.


def _words_and_ends(text: str, where: str) -> tuple[list[str], list[int]]:
    text = text.lstrip("\ufeff \t\r\n")
    if text.upper().startswith(("CMD", "COMMENT")):
        return _csv_words_and_ends(text, where)
    first, *marked = _LAST.split(_NOT_DATA.sub("", text))
    words, ends = first.split(), []
    for part in filter(None, map(str.lstrip, marked)):  # A mark stands before the line that it is for.
        ends.append(len(words) + len(part.partition("\n")[0].split()))
        words += part.split()
    return words, ends


def _csv_words_and_ends(text: str, where: str) -> tuple[list[str], list[int]]:
    rows = [[cell.strip() for cell in line.split(",")] for line in text.splitlines()]
    rows = [row for row in rows if any(row) and not row[0].upper().startswith("COMMENT")]
    header = [cell.upper() for cell in rows[0]] if rows else []
    if "D" not in header:
        raise Refusal("has no header with a D column", "Begin it with a line such as CMD, D, D.", where)
    words: list[str] = []
    ends: list[int] = []
    for row in rows[1:]:
        command, _, count = row[0].upper().partition(":")
        cells = list(zip(header, row, strict=False))
        if command == "STALL":
            continue
        if command != "DATA" or not (count or "1").strip().isdecimal():
            raise Refusal(f"has the command {row[0]!r}, which the simulator does not implement", where=where)
        if any(row[len(header) :]):
            raise Refusal(f"has a row with more cells than the {len(header)} of its header", where=where)
        if any(column == "TKEEP" and cell not in ("", "-1") for column, cell in cells):
            raise Refusal("sets TKEEP, which the simulator does not implement", where=where)
        values = [cell for column, cell in cells if column == "D" and cell]
        for _ in range(int(count or 1)):
            words += values
            ends += [len(words)] * (bool(values) and ("TLAST", "1") in cells)
    return words, ends
