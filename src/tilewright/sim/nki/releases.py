"""The releases of NKI that the simulator can stand in for, and the names that each brought."""

from tilewright.errors import Refusal, suggest

RELEASES = ("0.6", "0.7", "0.8")
NEWEST = RELEASES[-1]

_ADDED = {
    "0.7": {
        "nki": "compiler",
        "nki.collectives": """all_gather_v_prepare all_gather_v_trigger all_to_all_v_prepare
            all_to_all_v_trigger rg_partition_op""",
        "nki.dtype": "int64 uint64",
        "nki.isa": "NkiScalar scalar_load scalar_store sendrecv_compute",
        "nki.language": """NkiBlockGrid NkiGrid NkiTileGrid alloc_blocks alloc_tiles blocks int64 log1p
            profiler_region_close profiler_region_open tiles uint64""",
    },
    "0.8": {
        "nki": "MultiRankExecutionError execute lnc multi_rank_execute multi_rank_simulate",
        "nki.compiler": "Allocation AllocationMode OptLevel SchedulingHeuristic",
        "nki.isa": "scalar_alu",
        "nki.language": "NkiStreamBuffers alloc_stream_buffers if_else",
    },
}
_FIRST_RELEASE = {
    f"{module}.{name}": release
    for release, modules in _ADDED.items()
    for module, names in modules.items()
    for name in names.split()
}


def first_release(name: str) -> str:
    """The oldest of our releases that has the module or function with this dotted name."""
    return _FIRST_RELEASE.get(name, RELEASES[0])


def release_named(name: str) -> str:
    if name not in RELEASES:
        raise Refusal(f"the simulator has no NKI release {name!r}", suggest(str(name), RELEASES))
    return name
