"""What running one version at one shape found, and how that is stored."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from tilewright.bench.dataset.documents import FORMAT_VERSION, read_document
from tilewright.bench.dataset.notes import NOTES_FILE
from tilewright.files import inside, write_file
from tilewright.hardware.profile import Source

Status = Literal["passed", "wrong", "error", "timeout", "crashed"]
Parity = Literal["passed", "failed", "not run"]

ANY_HOST = "any"
RESULT_FILE = "result.json"


@dataclass(frozen=True)
class Placement:
    half_A_us: float
    half_B_us: float
    controlled_us: float


@dataclass(frozen=True, kw_only=True)
class Timing:
    """`schemas/timing.json` describes the fields."""

    format: int = FORMAT_VERSION
    total_time_us: float
    noise_pct: float = 0.0
    opening_ramp_us: float = 0.0
    warm_est_us: float
    ramp_frac: float = 0.0
    source: Source
    target: str
    toolchain: str
    host: str = ANY_HOST
    placement: Placement | None = None
    throttling: dict[str, float] = field(default_factory=dict)

    def pairs_with(self, other: "Timing") -> bool:
        """Only times taken the same way on the same machine can be set against each other."""
        return all(
            getattr(self, key) == getattr(other, key) for key in ("source", "target", "toolchain", "host")
        )


@dataclass(frozen=True, kw_only=True)
class Result:
    """`schemas/result.json` describes the fields. Only a version that passed has a timing."""

    format: int = FORMAT_VERSION
    status: Status
    message: str = ""
    simulator_parity: Parity = "not run"
    hardware_parity: Parity = "not run"
    largest_error: float | None = None
    content_hash: str = ""
    setup_hash: str = ""
    variant: str = ""
    artifact_sha256: str | None = None
    timing: Timing | None = None


def read_result(folder: Path) -> Result | None:
    path = folder / RESULT_FILE
    return msgspec.convert(read_document(path, "result"), Result) if path.exists() else None


def store_result(folder: Path, result: Result, attachments: Mapping[str, bytes]) -> None:
    """result.json is written last and holds the timing too, so a kill leaves the old result or the new."""
    for name, content in attachments.items():
        write_file(inside(folder, name), content)
    if result.timing:
        write_file(folder / "timing.json", to_json(result.timing))
    write_file(folder / RESULT_FILE, to_json(result))
    if not result.timing:
        for outdated in ("timing.json", "profile.json", NOTES_FILE):
            (folder / outdated).unlink(missing_ok=True)


def to_json(value: object) -> bytes:
    return (json.dumps(msgspec.json.decode(msgspec.json.encode(value)), indent=1) + "\n").encode()
