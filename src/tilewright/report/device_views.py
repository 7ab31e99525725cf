"""The parts of the report that depend on the device family."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilewright.artifact.bundle import Artifact
from tilewright.hardware.profile import Profile
from tilewright.report import traffic
from tilewright.report.breakdown import Part, along_the_critical_path, through_the_pipeline
from tilewright.report.floor_plan import FloorPlan, floor_plan_of
from tilewright.report.lanes import Lanes, lanes_of


@dataclass(frozen=True)
class DeviceView:
    traffic: traffic.Traffic
    parts: Sequence[Part]
    notes: Sequence[str]
    floor_plans: Sequence[FloorPlan] = ()
    """One for each turn."""
    lanes: Lanes | None = None
    prefill_us: Mapping[int, float] | None = None
    hbm_bytes: int | None = None


def view_of(artifact: Artifact, profile: Profile) -> DeviceView:
    return (_array_view if artifact.options.family == "aie" else _neuron_view)(artifact, profile)


def _array_view(artifact: Artifact, profile: Profile) -> DeviceView:
    from tilewright.hardware.aie.devices import device_named
    from tilewright.hardware.aie.timing.profile import AieProfile
    from tilewright.targets.aie.emit.summary import ESTIMATE
    from tilewright.targets.aie.schedule import designs_of

    assert isinstance(profile, AieProfile)
    device, plans = device_named(artifact.target), designs_of(artifact.program)
    return DeviceView(
        traffic.on_the_array(plans, device, profile, artifact.source.rows_per_call or 1),
        through_the_pipeline(profile),
        # The profile replaces the search's estimate.
        [note for note in artifact.program.summary.notes if ESTIMATE not in note],
        [floor_plan_of(plan.netlist, device) for plan in plans],
    )


def _neuron_view(artifact: Artifact, profile: Profile) -> DeviceView:
    from tilewright.sim.nki import NeuronProfile

    assert isinstance(profile, NeuronProfile)
    return DeviceView(
        traffic.on_neuron(profile),
        along_the_critical_path(profile),
        artifact.program.summary.notes,
        lanes=lanes_of(profile),
        prefill_us=profile.prefill_us,
        hbm_bytes=profile.hbm_bytes,
    )
