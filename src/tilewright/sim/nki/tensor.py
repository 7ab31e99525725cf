"""The tensor that kernels handle. Its methods make views and never copy."""

import builtins
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from tilewright.sim.nki import layout
from tilewright.sim.nki.dtypes import element_type
from tilewright.sim.nki.errors import KernelError, refuse_unmodelled
from tilewright.sim.nki.layout import whole_number
from tilewright.sim.nki.memory import MemoryRegion
from tilewright.sim.nki.registers import Register
from tilewright.sim.nki.view import Indirection, View

Pattern = Sequence[str | Sequence[str]]


class DynamicSlice(NamedTuple):
    start: Any
    size: int


class NkiTensor(View):
    __slots__ = ()

    @property
    def dtype(self) -> str:
        return self.kind.name

    @property
    def buffer(self) -> MemoryRegion:
        return self.storage.region

    @property
    def name(self) -> str:
        return self.storage.name

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def data(self) -> "NkiTensor":
        """Itself, so that a tensor can stand where a grid does."""
        return self

    def __repr__(self) -> str:
        return f"NkiTensor(shape={self.shape}, dtype={self.dtype}, buffer={self.buffer})"

    def is_contiguous(self) -> bool:
        first = int(self.storage.on_chip)
        shape = self.shape[first:]
        return layout.contiguous_run(shape, self.strides[first:]) == math.prod(shape)

    def is_indirect(self) -> bool:
        return self.indirection is not None

    def get_pattern(self) -> list[list[int]]:
        return [[stride, size] for stride, size in zip(self.strides, self.shape, strict=True)]

    def __getitem__(self, key: Any) -> "NkiTensor":
        """Index as NumPy does, but a tile keeps its partition axis and at least one free axis."""
        old_shape, old_strides, offset, indirection = self.shape, self.strides, self.offset, self.indirection
        if type(key) is not tuple:
            key = (key,)
        if len(key) != len(old_shape) or key[0] is ... or key[-1] is ... or len(key) > 2:
            key = self._one_index_per_axis(key)
        if indirection is not None and indirection.per_row and not _is_everything(key[0]):
            raise KernelError(
                "the axis that an index tile selects cannot be indexed", "Slice the index tile."
            )
        shape, strides = [], []
        for axis, item in enumerate(key):
            size, stride = old_shape[axis], old_strides[axis]
            if type(item) is builtins.slice:
                start, stop = item.start, item.stop
                if (
                    type(start) is int
                    and type(stop) is int
                    and item.step is None
                    and 0 <= start < stop <= size
                ):
                    shape.append(stop - start)
                    strides.append(stride)
                else:
                    start, count, step = self._slice_of(axis, item)
                    shape.append(count)
                    strides.append(stride * step)
                offset += start * stride
                continue
            start, count = item if type(item) is DynamicSlice else (item, 1)
            if isinstance(start, Register | View):
                _check_single_indirection(indirection)
                indirection = self.run_time_index(start, stride, axis == 0)
            else:
                start = whole_number(start, "an index")
                if start < 0 and type(item) is not DynamicSlice:
                    start += size
                if not 0 <= start <= start + count <= size:
                    raise self._out_of_bounds(axis, item)
                offset += start * stride
            if type(item) is DynamicSlice or (axis == 0 and self.storage.on_chip):
                shape.append(count)
                strides.append(stride)
        if len(shape) < 1 + self.storage.on_chip:
            shape.append(1)
            strides.append(1)
        return NkiTensor(self.storage, self.kind, tuple(shape), tuple(strides), offset, indirection)

    def __setitem__(self, key: Any, value: Any) -> None:
        from tilewright.sim.nki.api import isa

        part = self[key]
        if not isinstance(value, NkiTensor):
            if not isinstance(value, int | float):
                raise KernelError(
                    f"a {type(value).__name__} cannot be assigned to a tensor",
                    "Instructions return no tile: pass this slice to the instruction as dst.",
                )
            isa.memset(part, value)
        elif part.storage.on_chip and value.storage.on_chip:
            isa.tensor_copy(part, value)
        else:
            isa.dma_copy(part, value)

    def _refuse_operator(self, *_: object) -> NoReturn:
        raise KernelError(
            "Python's operators do not work on tensors",
            "Use an instruction such as nisa.tensor_tensor; to add up matmuls, give them one PSUM tile as "
            "dst.",
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse_operator
    __matmul__ = __neg__ = __lt__ = __le__ = __gt__ = __ge__ = __iter__ = _refuse_operator

    def slice(self, dim: int, start: int, end: int, step: int = 1) -> "NkiTensor":
        return self._index_axis(dim, builtins.slice(start, end, step))

    def select(self, dim: int, index: Any) -> "NkiTensor":
        return self._index_axis(dim, index)

    def vector_select(self, dim: int, vector_offset: "NkiTensor") -> "NkiTensor":
        indirection = self._row_indirection(vector_offset, dim)
        shape = (vector_offset.shape[0], *self.shape[1:])
        return NkiTensor(self.storage, self.kind, shape, self.strides, self.offset, indirection)

    def permute(self, dims: Sequence[int]) -> "NkiTensor":
        if sorted(dims) != list(range(self.ndim)):
            raise KernelError(f"{dims} is no permutation of {self.ndim} axes", "Name each axis once.")
        if dims[0] != 0:
            self._free_axis(0)
        return self._with([self.shape[dim] for dim in dims], [self.strides[dim] for dim in dims])

    def broadcast(self, dim: int, size: int) -> "NkiTensor":
        dim = self._unit_axis(dim)
        return self._replacing(dim, dim + 1, layout.as_shape(size), (0,))

    def expand_dim(self, dim: int) -> "NkiTensor":
        dim = self._free_axis(dim, self.ndim + 1)
        stride = self.shape[dim] * self.strides[dim] if dim < self.ndim else 1
        return self._replacing(dim, dim, (1,), (stride,))

    def squeeze_dim(self, dim: int) -> "NkiTensor":
        return self._index_axis(self._unit_axis(dim), 0)

    def reshape_dim(self, dim: int, shape: Sequence[int]) -> "NkiTensor":
        dim = self._axis(dim)
        sizes = layout.as_shape(shape, self.shape[dim])
        if len(sizes) > 1:
            self._free_axis(dim)
        return self._replacing(dim, dim + 1, sizes, layout.row_major(sizes, self.strides[dim]))

    def flatten_dims(self, start_dim: int, end_dim: int) -> "NkiTensor":
        start, stop = self._free_axis(start_dim), self._axis(end_dim) + 1
        return self._reshaped(start, stop, (math.prod(self.shape[start:stop]),))

    def reshape(self, shape: Sequence[int]) -> "NkiTensor":
        sizes = layout.as_shape(shape, self.size)
        if not self._first_axis_is_fixed():
            return self._reshaped(0, self.ndim, sizes)
        if sizes[0] != self.shape[0]:
            raise KernelError(
                f"{self.shape} cannot become {sizes}, because the partition axis would change",
                "Keep the first size; only a DMA or a transpose moves data between partitions.",
            )
        return self._reshaped(1, self.ndim, sizes[1:] or (1,))

    def rearrange(
        self, src_pattern: Pattern, dst_pattern: Pattern, fixed_sizes: dict[str, int] | None = None
    ) -> "NkiTensor":
        """Split, reorder and merge axes by name; a tuple of names stands for one axis."""
        sources, targets = (
            [(g,) if isinstance(g, str) else g for g in p] for p in (src_pattern, dst_pattern)
        )
        names, wanted = ([name for group in groups for name in group] for groups in (sources, targets))
        if len(sources) != self.ndim or sorted(names) != sorted(wanted):
            raise KernelError(
                f"{src_pattern} and {dst_pattern} do not rearrange a tensor of shape {self.shape}",
                "Give one entry for each axis, and the same names in both patterns.",
            )
        result = self
        for dim, group in reversed(list(enumerate(sources))):
            result = result.reshape_dim(dim, [(fixed_sizes or {}).get(name, -1) for name in group])
        result = result.permute([names.index(name) for name in wanted])
        for dim, group in enumerate(targets):
            if len(group) > 1:
                result = result.flatten_dims(dim, dim + len(group) - 1)
        return result

    def view(self, dtype: Any) -> "NkiTensor":
        """The same bytes as another type; the last axis grows or shrinks to match."""
        kind = element_type(dtype)
        old, new = self.kind.size, kind.size
        if old == new:
            return NkiTensor(self.storage, kind, self.shape, self.strides, self.offset, self.indirection)
        lengths = (self.shape[-1], self.offset, *self.strides[:-1])
        if (
            self.indirection
            or (self.strides[-1] != 1 and self.shape[-1] > 1)
            or any(n * old % new for n in lengths)
        ):
            raise KernelError(
                f"this view of shape {self.shape} cannot be read as {kind.name}",
                f"It must be static, and its last axis contiguous and made of whole {new}-byte elements.",
            )
        last, offset, *strides = (length * old // new for length in lengths)
        return NkiTensor(self.storage, kind, (*self.shape[:-1], last), (*strides, 1), offset)

    reinterpret_cast = view

    def ap(
        self,
        pattern: Sequence[Sequence[int]],
        offset: int | None = None,
        scalar_offset: Any = None,
        vector_offset: "NkiTensor | None" = None,
        indirect_dim: int = 0,
        dtype: Any = None,
    ) -> "NkiTensor":
        """A view of the storage by [step, count] pairs, `offset` elements past this view's start.

        Its bounds are checked when it is used: kernels make patterns that they then leave unused.
        """
        kind = self.kind if dtype is None else element_type(dtype)
        shape, strides = layout.as_pattern(pattern)
        start = self.offset * self.kind.size // kind.size + whole_number(offset or 0, "the offset")
        indirection = self.indirection
        if scalar_offset is not None and vector_offset is not None:
            raise KernelError("scalar_offset and vector_offset exclude each other", "Give one of them.")
        if scalar_offset is not None:
            axis = self._axis(indirect_dim)
            indirection = self.run_time_index(scalar_offset, self.strides[axis], axis == 0)
        elif vector_offset is not None:
            indirection = self._row_indirection(vector_offset, indirect_dim)
        row = self.storage.row_bytes // kind.size
        if self.storage.on_chip:
            if len(shape) == 1:
                shape, strides = (*shape, 1), (*strides, 1)
            if shape[0] == 1:
                strides = (row, *strides[1:])
            if strides[0] <= 0 or strides[0] * kind.size % self.storage.row_bytes:
                raise KernelError(
                    f"the pattern's first step is {strides[0]}, but the tile has {row} elements in a "
                    "partition",
                    f"On chip the first pair walks the partitions: make its step {row}.",
                )
        return NkiTensor(self.storage, kind, shape, strides, start, indirection)

    def indirect(self, index: "NkiTensor", num_elem: int | None = None) -> NoReturn:
        refuse_unmodelled("tensor indirection", "Use nisa.nc_n_gather, or a DMA with vector_offset.")

    def _with(self, shape: Sequence[int], strides: Sequence[int]) -> "NkiTensor":
        return NkiTensor(self.storage, self.kind, tuple(shape), tuple(strides), self.offset, self.indirection)

    def _replacing(self, start: int, stop: int, shape: layout.Shape, strides: layout.Shape) -> "NkiTensor":
        return self._with(
            self.shape[:start] + shape + self.shape[stop:],
            self.strides[:start] + strides + self.strides[stop:],
        )

    def _reshaped(self, start: int, stop: int, sizes: layout.Shape) -> "NkiTensor":
        strides = layout.reshaped(self.shape[start:stop], self.strides[start:stop], sizes)
        if strides is None:
            raise KernelError(
                f"a view of shape {self.shape} and strides {self.strides} cannot be reshaped without a copy",
                "Reshape before slicing or permuting, or copy the view to a tile of its own.",
            )
        return self._replacing(start, stop, sizes, strides)

    def _index_axis(self, dim: int, item: Any) -> "NkiTensor":
        return self[(builtins.slice(None),) * self._axis(dim) + (item,)]

    def _axis(self, dim: int, count: int | None = None) -> int:
        count = count or self.ndim
        if not -count <= whole_number(dim, "an axis") < count:
            raise KernelError(f"a tensor of shape {self.shape} has no axis {dim}")
        return dim % count

    def _first_axis_is_fixed(self) -> bool:
        return self.storage.on_chip or (self.indirection is not None and self.indirection.per_row)

    def _free_axis(self, dim: int, count: int | None = None) -> int:
        dim = self._axis(dim, count)
        if dim == 0 and self._first_axis_is_fixed():
            raise KernelError(
                "a view cannot change the partition axis",
                "Leave axis 0 alone; only a DMA or a transpose moves data between partitions.",
            )
        return dim

    def _unit_axis(self, dim: int) -> int:
        dim = self._free_axis(dim)
        if self.shape[dim] != 1:
            raise KernelError(f"axis {dim} of {self.shape} does not have size 1", "Slice it first.")
        return dim

    def _one_index_per_axis(self, key: tuple[Any, ...]) -> tuple[Any, ...]:
        given = [item for item in key if item is not ...]
        missing = len(self.shape) - len(given)
        if missing < 0 or len(key) - len(given) > 1:
            raise KernelError(f"{len(given)} indices are too many for the shape {self.shape}")
        gap = len(key) if len(given) == len(key) else next(i for i, item in enumerate(key) if item is ...)
        return (*given[:gap], *(builtins.slice(None),) * missing, *given[gap:])

    def _slice_of(self, axis: int, item: builtins.slice) -> tuple[int, int, int]:
        size = self.shape[axis]
        if item.start is None and item.stop is None and item.step is None:
            return 0, size, 1
        start = 0 if item.start is None else whole_number(item.start, "a slice's start")
        stop = size if item.stop is None else whole_number(item.stop, "a slice's end")
        step = 1 if item.step is None else whole_number(item.step, "a slice's step")
        if step < 1:
            raise KernelError(f"a slice cannot have the step {step}", "To run backwards, use .ap().")
        start, stop = (bound + size if bound < 0 else bound for bound in (start, stop))
        count = max(0, -((start - stop) // step))
        if count and (start < 0 or start + (count - 1) * step >= size):
            raise self._out_of_bounds(axis, f"{start}:{stop}")
        return start, count, step

    def _out_of_bounds(self, axis: int, item: object) -> KernelError:
        shown = f"{item.start}:{item.start + item.size}" if isinstance(item, DynamicSlice) else item
        return KernelError(
            f"the index {shown} is outside axis {axis} of a tensor of shape {self.shape}",
            "Cut the last tile short, with min().",
        )

    def run_time_index(self, index: Any, stride: int, first_axis: bool) -> Indirection:
        """What moves this view by `stride` elements for each unit of a register or of a 1 x 1 tile."""
        _check_single_indirection(self.indirection)
        if self.storage.on_chip and first_axis:
            raise KernelError(
                "the partition axis of a tile cannot have a run-time index", "Index a free axis."
            )
        if self.storage.on_chip and getattr(index, "dtype", None) == "int64":
            raise KernelError("a 64-bit index can address only HBM", "Load it from an int32 tile.")
        if not isinstance(index, Register):
            _check_index_tile(index)
            if index.size != 1:
                raise KernelError(f"a scalar offset has the shape {index.shape}", "Give a 1 x 1 tile.")
        return Indirection(index, stride * self.kind.size, False)

    def _row_indirection(self, index: Any, axis: int) -> Indirection:
        _check_single_indirection(self.indirection)
        _check_index_tile(index)
        if self.storage.on_chip or axis != 0:
            raise KernelError(
                "an index tile can select only along the first axis of an HBM tensor",
                "Reshape the HBM tensor; on chip, use nisa.nc_n_gather.",
            )
        return Indirection(index, self.strides[0] * self.kind.size, True)


def _is_everything(item: object) -> bool:
    return type(item) is slice and item == slice(None)


def _check_single_indirection(earlier: Indirection | None) -> None:
    if earlier is not None:
        raise KernelError("a view can have only one run-time index", "Combine the indices into one first.")


def _check_index_tile(index: object) -> None:
    if not isinstance(index, NkiTensor) or index.storage.memory != "sbuf" or index.kind.is_float:
        raise KernelError(f"{index!r} cannot be a run-time index", "Give an integer tile in SBUF.")
