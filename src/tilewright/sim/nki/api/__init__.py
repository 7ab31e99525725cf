"""What kernels import as `nki`: the surface of NKI 0.6 to 0.8 for NeuronCore-v2 to v4."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from tilewright.sim.nki.api.compiler import CompileConfig, ConfigError, SpecializationConfig
from tilewright.sim.nki.errors import KernelError, MissingName
from tilewright.sim.nki.kernel import Kernel
from tilewright.sim.nki.ranks import MultiRankExecutionError, calls_from_pairs
from tilewright.sim.nki.simulator import launch_ranks

__all__ = [
    "Kernel",
    "MultiRankExecutionError",
    "execute",
    "jit",
    "multi_rank_execute",
    "multi_rank_simulate",
    "simulate",
]


def jit(
    fn: Callable[..., Any] | None = None,
    compile_config: CompileConfig | None = None,
    specialization_config: SpecializationConfig | None = None,
    **options: Any,
) -> Any:
    """Mark a function as a kernel. The options of older releases have no effect."""
    fixes = {"lnc": "Launch it as kernel[2](...).", "platform_target": "Choose the target when you run it."}
    for option in options.keys() - {"mode", "debug_kernel", "show_compiler_tb", "experimental_flags"}:
        raise KernelError(f"nki.jit has no option {option!r}", fixes.get(option, "Leave it out."))
    for config, kind in ((compile_config, CompileConfig), (specialization_config, SpecializationConfig)):
        if config is not None and not isinstance(config, kind):
            raise ConfigError(f"nki.jit gets {config!r}", f"Pass an nki.compiler.{kind.__name__}.")
    if fn is None:
        return partial(jit, compile_config=compile_config, specialization_config=specialization_config)
    if isinstance(fn, Kernel) and not (compile_config or specialization_config):
        return fn
    overrides = bool(specialization_config and specialization_config.allow_nested_config_override)
    return Kernel(fn.func if isinstance(fn, Kernel) else fn, config=compile_config, overrides=overrides)


def simulate(kernel: Callable[..., Any]) -> Any:
    """The kernel, to be run on the CPU, which here is where every kernel runs."""
    return jit(kernel)


def execute(kernel: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Run a kernel, or a plain function as one."""
    return jit(kernel)(*args, **kwargs)


def multi_rank_execute(kernel: Callable[..., Any], *, world_size: int, per_rank_inputs: Any) -> list[Any]:
    """Run a kernel on each rank with that rank's (args, kwargs), and return what each gives."""
    return launch_ranks(jit(kernel), calls_from_pairs(world_size, per_rank_inputs))


multi_rank_simulate = multi_rank_execute


def __getattr__(name: str) -> NoReturn:
    legacy = name in ("baremetal", "benchmark", "profile", "simulate_kernel")
    fix = "It belongs to the legacy API: call the kernel, and time it with `tilewright sim --profile`."
    raise MissingName(f"nki has no {name!r}", fix if legacy else "")
