"""The dataset in the repository."""

import json
from collections import Counter
from pathlib import Path

import pytest

from tilewright.bench import iter_pairs, load_dataset
from tilewright.bench.dataset.imports import fingerprint

DATASET = Path(__file__).parents[2] / "dataset"
DOMAINS = """matmul attention normalization activation convolution scan routing quantization data_movement
collectives backward loss optimizer sampling"""


@pytest.fixture(scope="module")
def versions():
    return [version for family in load_dataset(DATASET) for version in family.versions.values()]


def test_it_is_valid_and_as_frozen(cli):
    cli(["bench", "validate", "--frozen", "--dataset", str(DATASET)])


def test_it_has_the_promised_breadth(versions):
    families = {version.family for version in versions}
    assert len(families) >= 120
    assert len(versions) >= 600
    assert {family.domain for family in families} >= set(DOMAINS.split())
    assert sum(1 for _ in iter_pairs(families)) >= 2744
    steps = Counter(
        version.family for version in versions if version.manifest["outcome"] in ("kept", "rejected")
    )
    histories = [family for family, count in steps.items() if count >= 3]
    assert len(histories) >= 32
    assert sum(family.target.startswith("vek") for family in histories) >= 4


def test_every_version_passed_and_was_kept_only_if_it_was_faster(versions):
    for version in versions:
        family, outcome = version.family, version.manifest["outcome"]
        assert {version.result(shape).simulator_parity for shape in family.shapes} == {"passed"}, version.id
        if outcome in ("kept", "rejected"):
            parent = family.versions[version.manifest["parent"]]
            is_faster = all(version.time_us(shape) < parent.time_us(shape) for shape in family.shapes)
            assert is_faster == (outcome == "kept"), version.id


def test_each_written_neuron_family_has_the_compilers_version(versions):
    written = {version.family.id for version in versions if version.manifest["kind"] == "nki"}
    assert written <= {version.family.id for version in versions if version.is_generated}


def test_no_version_has_the_code_of_another(versions):
    def code(version):
        if version.is_generated:
            return tuple(version.result(shape).artifact_sha256 for shape in version.family.shapes)
        return fingerprint(version.sources)

    counts = Counter((version.family.id, code(version)) for version in versions)
    assert [family for (family, _), count in counts.items() if count > 1] == []


@pytest.mark.slow
def test_one_version_of_each_kind_runs(cli, versions):
    quick = ["activation/mish/o1"]
    for kind, domain in (("nki", "normalization"), ("nki", "collectives"), ("adf", "aie")):
        quick.append([v.id for v in versions if (v.manifest["kind"], v.family.domain) == (kind, domain)][-1])
    out = cli(["bench", "run", *quick, "--dataset", str(DATASET), "--results", "results", "--json"]).out
    assert len(json.loads(out)["results"]) >= len(quick)
