"""Gathers what the report shows, and renders it as one page that needs no network."""

import base64
import hashlib
from dataclasses import dataclass, replace
from importlib import resources

from markupsafe import Markup

from tilewright.artifact.bundle import Artifact
from tilewright.artifact.program import LayerInfo, Usage
from tilewright.counting import byte_size
from tilewright.errors import listed
from tilewright.hardware.profile import Profile
from tilewright.pages import template
from tilewright.progress import step
from tilewright.report import device_views
from tilewright.report.figures import Figures
from tilewright.report.roofline import roofline_of
from tilewright.runtime.check import CheckReport, Finding

# Successive multiples of the golden angle keep neighbouring layers far apart in hue, however many there are.
_GOLDEN_ANGLE = 137.508
_FIRST_HUE = 235


@dataclass(frozen=True)
class LayerRow:
    info: LayerInfo
    hue: float
    finding: Finding | None
    """The layer's worst result against the source model."""


@step("Drawing the report")
def render(artifact: Artifact, profile: Profile, check: CheckReport | None) -> str:
    summary = artifact.program.summary
    numbers = {layer.name: number for number, layer in reversed(list(enumerate(summary.layers)))}
    findings = check.findings if check else ()
    layers = [
        LayerRow(layer, (_FIRST_HUE + numbers[layer.name] * _GOLDEN_ANGLE) % 360, _worst(layer, findings))
        for layer in summary.layers
    ]
    view = device_views.view_of(artifact, profile)
    script = (resources.files(__package__) / "page.js").read_text()
    return template(__package__, "page.html.jinja").render(
        artifact=artifact,
        summary=summary,
        profile=profile,
        check=check,
        outputs=[finding for finding in findings if finding.reference == "end-to-end"],
        layers=layers,
        numbers=numbers,
        lanes=view.lanes,
        traffic=view.traffic,
        view=view,
        usage=_usage(artifact, view),
        show=Figures(profile.source),
        size=byte_size,
        listed=listed,
        roofline=roofline_of(profile, view.traffic),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _usage(artifact: Artifact, view: device_views.DeviceView) -> list[Usage]:
    """The fullest resource first. HBM holds all the entry points together, and not only the main one."""
    usage = [
        replace(item, used=view.hbm_bytes) if item.resource == "HBM" and view.hbm_bytes else item
        for item in artifact.program.summary.usage
    ]
    return sorted(usage, key=lambda item: -item.used / (item.available or 1))


def _worst(layer: LayerInfo, findings: tuple[Finding, ...]) -> Finding | None:
    own = [
        item
        for item in findings
        if not set(item.nodes).isdisjoint(layer.nodes) and (item.reference == "source" or not item.passed)
    ]
    return min(own, key=lambda item: (item.passed, item.cosine, item.identical_fraction), default=None)
