"""`nki.compiler`: a kernel's options for AWS's compiler. They are checked, and change no result or time."""

from dataclasses import dataclass
from enum import Enum
from typing import get_args, get_type_hints

from tilewright.sim.nki.errors import KernelError

__all__ = [
    "AddressRotation",
    "Allocation",
    "AllocationMode",
    "CompileConfig",
    "OptLevel",
    "SchedulingHeuristic",
    "SpecializationConfig",
]


class AddressRotation(Enum):
    AUTO = "auto"
    ENABLE = "enable"
    DISABLE = "disable"


Allocation = Enum("Allocation", ["COLORING", "LINEAR"])
AllocationMode = Enum("AllocationMode", ["RING", "FAST", "MAX_REUSE"])
OptLevel = Enum("OptLevel", ["O0", "O1", "O2"])
SchedulingHeuristic = Enum("SchedulingHeuristic", ["ASAP", "CRITICAL_PATH", "DMA_PREFETCH", "TRIVIAL"])


class ConfigError(KernelError, ValueError, TypeError):
    """Also of the two types that AWS raises for a bad option."""


@dataclass(frozen=True, kw_only=True)
class CompileConfig:
    """None leaves an option at the compiler's default."""

    address_rotation: AddressRotation = AddressRotation.AUTO
    allocation: Allocation | None = None
    barrier_check: bool | None = None
    dead_code_elim: bool | None = None
    dma_copy_elim: bool | None = None
    element_widening: bool | None = None
    engine_balancing: bool | None = None
    experimental_allocation_mode: AllocationMode | None = None
    experimental_hbm_allocation_mode: AllocationMode | None = None
    experimental_psum_allocation_mode: AllocationMode | None = None
    experimental_sbuf_allocation_mode: AllocationMode | None = None
    experimental_scheduling_heuristic: SchedulingHeuristic | None = None
    nki_alloc_fallback: bool | None = None
    non_ssa_legalization: bool | None = None
    opt_level: OptLevel | None = None
    prefetch_auto: bool | None = None
    register_load_reuse: bool | None = None
    remove_overwritten_writes: bool | None = None
    remove_unused_instructions: bool | None = None
    sbuf_allocation_fallback: bool | None = None
    scheduling: bool | None = None
    split_reused_buffers: bool | None = None
    tensor_copy_elim: bool | None = None

    def __post_init__(self) -> None:
        for option, hint in get_type_hints(CompileConfig).items():
            if not isinstance(value := getattr(self, option), hint):
                kind = (get_args(hint) or [hint])[0]
                wanted = "True or False" if kind is bool else f"a member of nki.compiler.{kind.__name__}"
                raise ConfigError(f"{option} is {value!r}", f"Pass {wanted}.")
        if self.scheduling and self.allocation is not Allocation.LINEAR:
            raise ConfigError("NKI schedules only what it allocates", "Set allocation=Allocation.LINEAR too.")
        if self.experimental_scheduling_heuristic and not self.scheduling:
            raise ConfigError("a heuristic has no effect unless NKI schedules", "Set scheduling=True too.")


@dataclass(frozen=True, kw_only=True)
class SpecializationConfig:
    allow_nested_config_override: bool = False
