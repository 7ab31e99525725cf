import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tilewright import Refusal, cache

FILL = """
import os, signal, sys, time
from tilewright import cache

def build(folder):
    print("built", flush=True)
    (folder / "a").write_text("first half")
    if sys.argv[1] == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.3)
    (folder / "b").write_text("second half")

print((cache.fetch("test", "key", build) / "b").read_text())
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(tmp_path))


def fetch(key, content="content"):
    return cache.fetch("test", key, lambda folder: (folder / "file").write_text(content)) / "file"


def fill(how):
    return subprocess.Popen([sys.executable, "-c", FILL, how], stdout=subprocess.PIPE, text=True)


def test_two_processes_build_an_entry_once():
    outputs = [process.communicate()[0] for process in [fill("whole"), fill("whole")]]
    assert sorted(outputs) == ["built\nsecond half\n", "second half\n"]


def test_a_killed_build_is_done_again():
    assert fill("killed").communicate()[0] == "built\n"
    assert fill("whole").communicate()[0] == "built\nsecond half\n"
    assert len(cache.entries()) == 1


def test_a_damaged_entry_is_built_again():
    assert fetch("key", "first").read_text() == fetch("key", "unused").read_text() == "first"
    fetch("key").write_text("f1rst")
    assert fetch("key", "second").read_text() == "second"


def test_a_full_disk_is_a_refusal_and_leaves_no_entry():
    def build(folder):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(Refusal, match="No space left"):
        cache.fetch("test", "key", build)
    assert cache.entries() == []


def test_a_home_that_cannot_be_written_gives_a_cache_for_this_process_alone(tmp_path):
    (tmp_path / "home").touch()  # Permissions would not stop the superuser.
    (tmp_path / "temporary").mkdir()
    environment = {"HOME": tmp_path / "home", "TMPDIR": tmp_path / "temporary"}
    environment |= {"TILEWRIGHT_CACHE": "", "XDG_CACHE_HOME": ""}
    command = [sys.executable, "-c", FILL, "whole"]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert (done.stdout, done.stderr.count("Set TILEWRIGHT_CACHE")) == ("built\nsecond half\n", 1)
    assert os.listdir(tmp_path / "temporary") == []


def test_a_chosen_folder_that_cannot_be_written_is_refused(tmp_path):
    (tmp_path / "tilewright").touch()
    with pytest.raises(Refusal, match="set TILEWRIGHT_CACHE"):
        fetch("key")


def test_the_least_recently_used_entries_make_room(monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_MB", "1")
    for age, key in enumerate(["oldest", "older"]):
        os.utime(fetch(key, "x" * 400_000).parent, (age, age))
    fetch("new", "x" * 400_000)
    assert [entry.path.name for entry in cache.entries()] == ["older", "new"]


def test_no_lock_file_outlives_its_use():
    fill("killed").communicate()
    (cache.root() / "test/abandoned.lock").touch()
    fetch("other")
    assert sorted(os.listdir(cache.root() / "test")) == ["key.part", "other"]
    cache.clear()
    assert os.listdir(cache.root() / "test") == []


def test_deleting_lock_files_never_lets_two_builds_overlap():
    building, overlaps = [], []

    def build(folder):
        building.append(folder)
        time.sleep(0.001)
        overlaps.append(len(building) > 1 or not folder.is_dir())
        building.pop()

    def work(_):
        cache.fetch("test", "key", build)
        cache.clear()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(60)))
    assert overlaps
    assert not any(overlaps)


def test_clearing_spares_the_users_files(tmp_path):
    (tmp_path / "notes/today").mkdir(parents=True)
    fetch("key")
    assert cache.clear() > 0
    assert cache.entries() == []
    assert (tmp_path / "notes/today").is_dir()
