"""A routine as it is written: its arrays of constants, and loop nests whose statements hoist themselves."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tilewright.counting import round_up
from tilewright.hardware.aie.timing.constants import UNROLLED_TRIPS
from tilewright.ir import Array, DType
from tilewright.targets.aie.model.layer import ALIGNMENT, LOOP_CYCLES, START_CYCLES
from tilewright.targets.aie.model.text import indented

STEP, PANELS, ROWS = range(3)
"""The levels of a nest, from the outside."""
INSTRUCTION_BYTES = 5
"""As the timing model counts them."""
_PIPELINED_COPIES = 3
"""A long loop is in the program for its start, its steady state and its end."""
_SLOTS = ("multiply", "move", "store")
_BANKS = ("weights", "table", "data")


class Pool:
    """An array of constants, which grows."""

    def __init__(self, name: str, dtype: DType) -> None:
        self.name, self.dtype = name, dtype
        self._bytes = bytearray()
        self._free_words: list[int] = []

    def __len__(self) -> int:
        return max(len(self._bytes), ALIGNMENT) // self.dtype.itemsize

    def array(self) -> Array:
        return np.frombuffer(bytes(self._bytes.ljust(ALIGNMENT, b"\0")), self.dtype.numpy)

    def add(self, values: Array) -> str:
        """Gives the C++ for their address."""
        start, data = len(self._bytes), values.tobytes()
        self._bytes += data.ljust(round_up(len(data), ALIGNMENT), b"\0")
        return f"{self.name} + {start // self.dtype.itemsize}"

    def word(self, value: int) -> str:
        """Gives the C++ for its value."""
        if not self._free_words:
            self._free_words = list(range(len(self._bytes), len(self._bytes) + ALIGNMENT, 4))
            self._bytes += bytes(ALIGNMENT)
        start = self._free_words.pop(0)
        self._bytes[start : start + 4] = np.int32(value).tobytes()
        return f"{self.name}[{start // 4}]"


@dataclass
class Nest:
    """A loop over panels around one over rows. A statement goes to the outermost level that it can."""

    panels: int
    rows: int
    row_step: int
    _lines: tuple[list[str], ...] = field(default_factory=lambda: ([], [], []))
    _work: tuple[Counter[str], ...] = field(default_factory=lambda: (Counter(), Counter(), Counter()))
    _levels: dict[str, int] = field(default_factory=lambda: {"panel": PANELS, "row": ROWS})
    _names: dict[str, str] = field(default_factory=dict)

    @property
    def row_names(self) -> list[str]:
        """Of the blocks that one pass makes, each 4 rows below the last."""
        if self.rows == self.row_step:
            return [str(row) for row in range(0, self.rows, 4)]
        return ["row", *(f"(row + {row})" for row in range(4, self.row_step, 4))]

    def let(self, stem: str, text: str, level: int = STEP, **work: float) -> str:
        """Names a value. `work` counts its instructions by slot, and its accesses by bank."""
        if text not in self._names:
            level = max([level, *(self._levels.get(word, STEP) for word in re.findall(r"\w+", text))])
            name = self._names[text] = f"{stem}{len(self._names)}"
            self._levels[name] = level
            self.do(f"const auto {name} = {text};", level, **work)
        return self._names[text]

    def do(self, statement: str, level: int, **work: float) -> None:
        self._lines[level].append(statement)
        self._work[level].update(work)

    def entry(self, values: Sequence[int], index: str) -> str:
        """C++ for `values[index]`, with no table where they are evenly spaced."""
        first, steps = int(values[0]), set(np.diff(values).tolist())
        if steps <= {0}:
            return str(first)
        if len(steps) == 1:
            return f"({first} + {index} * {steps.pop()})".replace("(0 + ", "(").replace(" * 1)", ")")
        name = f"starts{len(self._lines[STEP])}"
        self.do(f"static constexpr unsigned {name}[] = {{{', '.join(map(str, values))}}};", STEP)
        return self.let("start", f"{name}[{index}]", data=1)

    def lines(self) -> list[str]:
        outer, middle, inner = self._lines
        if self.rows > self.row_step:
            head = f"for (unsigned row = 0; row < {self.rows}; row += {self.row_step})"
            inner = [f"{head} chess_prepare_for_pipelining {{", *indented(inner), "}"]
        head = f"for (unsigned panel = 0; panel < {self.panels}; ++panel)"
        head += " chess_prepare_for_pipelining" * (self.rows == self.row_step)
        return [*outer, f"{head} {{", *indented([*middle, *inner]), "}"]

    @property
    def _trips(self) -> int:
        return self.rows // self.row_step

    @property
    def cycles(self) -> float:
        """The busiest slot or bank binds."""
        total: Counter[str] = Counter()
        for work, times in zip(self._work, (1, self.panels, self.panels * self._trips), strict=True):
            total.update({name: count * times for name, count in work.items()})
        busiest = max(sum(total[bank] for bank in _BANKS) / 2, *(total[name] for name in (*_SLOTS, *_BANKS)))
        return busiest + START_CYCLES + LOOP_CYCLES * self.panels * (self._trips > UNROLLED_TRIPS)

    @property
    def code_bytes(self) -> float:
        outer, middle, inner = (sum(work.values()) for work in self._work)
        if self._trips > UNROLLED_TRIPS:
            inner *= _PIPELINED_COPIES
        elif self.panels > UNROLLED_TRIPS:
            middle, inner = _PIPELINED_COPIES * middle, _PIPELINED_COPIES * inner
        return INSTRUCTION_BYTES * (outer + middle + inner)
