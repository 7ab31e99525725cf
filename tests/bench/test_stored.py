"""A dataset and a result set that an earlier release wrote. Every later release must still open them."""

import csv
import json
import shutil
from pathlib import Path

import pytest

from tilewright.bench import iter_pairs, load_dataset


@pytest.fixture(autouse=True)
def stored(cli):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "format1.zip")


def test_a_stored_dataset_opens_with_every_result(cli):
    families = load_dataset("dataset")
    versions = {version.id: version for family in families for version in family.versions.values()}
    rows = list(csv.DictReader(Path("dataset/RESULTS.csv").read_text().splitlines()))
    assert (len(versions), len(rows), len(list(iter_pairs(families)))) == (13, 18, 33)
    for row in rows:
        version = versions[f"{row['family']}/{row['version']}"]
        assert version.time_us(row["shape"]) == float(row["total_time_us"])
        assert version.profile(row["shape"])["target"] == row["target"]
    cli("bench validate --frozen")


def test_a_stored_result_set_is_compared(cli):
    found = json.loads(cli("bench compare activation/mish/o2 --against results --json").out)
    assert found["geometric_mean_speedup"] == 1


def test_stored_versions_still_run(cli):
    entries = "activation/mish/o1 collectives/all_reduce_add/two_cores@small"
    assert "2 passed and 0 failed" in cli(f"bench run {entries} --results again --workers 1").out
