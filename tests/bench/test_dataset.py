import csv
import hashlib
import json
import re
import subprocess
from pathlib import Path

import pytest

from tilewright import Refusal
from tilewright.bench import iter_pairs, load_dataset


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"launch_grid": 3}, r"bad/manifest\.yaml, field launch_grid: 3 is not one of"),
        (
            {"provenance": {"source": "a", "origin": "b", "commit": None}},
            "field provenance: 'licence' is a required",
        ),
        ({"parent": "wdie"}, "field parent: there is no other version 'wdie'. Did you mean 'wide'"),
        ({"kind": "adf"}, "field kind: an adf version cannot run on trn2"),
        ({"lanuch_grid": 1}, "'lanuch_grid' was unexpected"),
        ({"format": 2}, "has format 2.*Upgrade"),
    ],
)
def test_a_broken_manifest_is_refused_with_its_file_and_field(dataset, fields, message):
    dataset.add_version("bad", **fields)
    with pytest.raises(Refusal, match=message):
        load_dataset()


@pytest.mark.parametrize(
    "text", ["a: [", "a: 1\na: 2", "a: &x [1]\nb: *x", "!!python/object/apply:os.getcwd []", "[1]"]
)
def test_yaml_that_is_broken_or_does_more_than_hold_data_is_refused(dataset, text):
    (dataset.root / "basic/double/wide/manifest.yaml").write_text(text)
    with pytest.raises(Refusal, match=r"wide/manifest\.yaml"):
        load_dataset()


def test_a_tolerance_may_be_written_with_an_exponent(dataset):
    path = dataset.root / "basic/double/family.yaml"
    path.write_text(path.read_text().replace("rtol: 0", "rtol: 1e-3"))
    assert load_dataset()[0].spec["tolerance"]["rtol"] == 0.001


def test_paths_cannot_leave_the_dataset(cli, dataset, tmp_path):
    (tmp_path / "private.txt").write_text("private")
    (dataset.root / "basic/double/wide/link.py").symlink_to(tmp_path / "private.txt")
    assert "leaves its folder" in cli("bench run", status=2).err
    path = dataset.root / "basic/double/family.yaml"
    path.write_text(path.read_text().replace("small:", "../../up:"))
    assert "field shapes" in cli("bench run", status=2).err


def test_validation_finds_machine_paths_cycles_and_a_missing_licence(cli, dataset):
    dataset.add_version("fine", extra="HALF = 8 / STEP / 2  # see https://example.org/a/b and ../a/b.py")
    cli("bench validate")
    (dataset.root / "LICENSE").unlink()
    dataset.add_version("narrow", parent="wide", extra="TABLE = '/home/someone/table.npy'")
    out = cli("bench validate", status=1).out
    assert "has no LICENSE" in out
    assert "narrow/kernel.py: holds the absolute path '/home/someone/'" in out
    assert "leads back to this version" in out


def test_freezing_scrubs_results_and_pins_every_file(cli, dataset):
    (dataset.root / "basic").rename(dataset.root / "=basic")
    dataset.add_version("lost", family="=basic/double", extra="open(os.sep + 'no/such/table.npy')")
    cli("bench run", status=1)
    cli("bench freeze")
    result = json.loads((dataset.root / "=basic/double/lost/results/small/model/result.json").read_text())
    assert "No such file or directory: 'table.npy'" in result["message"]
    rows = list(csv.DictReader((dataset.root / "RESULTS.csv").read_text().splitlines()))
    assert [(row["family"], row["status"]) for row in rows][:2] == [
        ("'=basic/double", s) for s in ("error", "passed")
    ]
    assert "1 families and 3 versions" in (dataset.root / "DATASET.md").read_text()
    for line in (dataset.root / "CONTENTS.sha256").read_text().splitlines():
        digest, name = line.split("  ")
        assert hashlib.sha256((dataset.root / name).read_bytes()).hexdigest() == digest
    cli("bench validate --frozen")
    (dataset.root / "LICENSE").write_text("MIT")
    assert "does not match" in cli("bench validate --frozen", status=1).out


@pytest.mark.parametrize("package", [False, True])
def test_a_family_is_made_from_git_history(cli, dataset, tmp_path, package):
    def git(*words):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        subprocess.run(["git", *identity, *words], cwd=tmp_path / "repo", check=True, capture_output=True)

    (tmp_path / "repo/src/mine").mkdir(parents=True)
    git("init")
    for step in (16, 128):
        (tmp_path / "repo/src/mine/sizes.py").write_text(f"STEP = {step}\n")
        (tmp_path / "repo/src/mine/double.py").write_text(
            dataset.kernel(step, extra="from .sizes import STEP" * package)
        )
        git("add", ".")
        git("commit", "-m", f"Move {step} columns at a time")
    line = (
        "bench add --dataset own my/double --repo repo --file src/mine/double.py --entry kernel --licence MIT"
    )
    line += " --inputs dataset/basic/double/inputs.py --reference dataset/basic/double/reference.py"
    line += " --shape one:columns=256" + " --package src/mine" * package
    assert "nowhere" in cli(f"{line} --rev nowhere", status=2).err
    assert not Path("own").exists()
    cli(f"{line} --rev HEAD~1 --rev HEAD")
    cli("bench run --dataset own")
    ((old, new, shape),) = iter_pairs(load_dataset("own"))
    assert (new.manifest["parent"], new.manifest["change"]) == (old.path.name, "Move 128 columns at a time")
    assert new.time_us(shape) < old.time_us(shape)
    assert "nothing new" in cli(f"{line} --rev HEAD").out
    assert "exists already" in cli(f"{line} --rev HEAD --rtol 0.5", status=2).err


def test_a_model_is_scored_on_families_that_it_was_not_fitted_on(cli, dataset):
    dataset.add_family("basic/larger", columns=512)
    for name, step in (("narrow", 32), ("wide", 512)):
        dataset.add_version(name, family="basic/larger", step=step)
    cli("bench run")
    Path("models.py").write_text("""
def oracle(version, shape):
    return version.time_us(shape)

def contrary(version, shape):
    return 1 / version.time_us(shape)

class Memory:
    def fit(self, examples):
        self.seen = {version.id: time for version, _, time in examples}
        assert self.seen

    def __call__(self, version, shape):
        return self.seen.get(version.id, 1)
""")

    def score(model):
        return json.loads(cli(f"bench evaluate {model} --json").out)

    assert (
        score("models.py:oracle")["ranking_accuracy"],
        score("models.py:oracle")["mean_speedup_error"],
    ) == (1, 0)
    assert score("models.py:contrary")["ranking_accuracy"] == 0
    assert score("models.py:Memory")["ranking_accuracy"] == score("roofline")["ranking_accuracy"] == 0.5
    assert score("learned")["ranking_accuracy"] == 1
    assert "not with hardware" in cli("bench evaluate roofline").out


@pytest.mark.parametrize(
    "text",
    ["def mine(:", "class mine:\n  __call__ = print\n  def fit(self, examples): 1 / 0"],
    ids=["load", "fit"],
)
def test_a_fault_in_the_users_performance_model_is_no_bug_of_ours(cli, dataset, text):
    Path("mine.py").write_text(text)
    assert re.search("invalid syntax|ZeroDivisionError", cli("bench evaluate mine.py:mine", status=2).err)
