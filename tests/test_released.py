"""Each release stores what it added to the interface in `stored/`. Later releases take nothing away."""

from pathlib import Path

import pytest

from support import interface

# `auto` changes only how fast a model is, and `generic` is still accepted.
MODEL_TYPE = "tilewright.compile takes model_type={!r} by name"
NEW_DEFAULTS = {MODEL_TYPE.format("generic"): MODEL_TYPE.format("auto")}


@pytest.mark.parametrize("part", ["python_names", "flags", "json_fields"])
def test_what_was_released_is_still_there(part, cli):
    releases = list(Path(__file__).with_name("stored").glob(f"*/{part}.txt"))
    promised = {NEW_DEFAULTS.get(line, line) for path in releases for line in path.read_text().splitlines()}
    assert promised
    assert sorted(promised - set(getattr(interface, part)())) == []
