import errno
import os
import resource
import signal
import subprocess
import sys

import pytest

from tilewright import Refusal, files
from tilewright.files import atomic_file, inside, open_file, write_file, write_folder


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left on device"), Refusal)],
)
def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path, failure, raised):
    write_file(tmp_path / "net.twx", "old")
    with pytest.raises(raised), atomic_file(tmp_path / "net.twx") as stream:
        stream.write(b"half")
        raise failure
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("net.twx", "old")]


def killed(script, folder):
    start = "import os, signal\nfrom tilewright import files\n"
    start += "die = lambda *_: os.kill(os.getpid(), signal.SIGKILL)\n"
    assert subprocess.run([sys.executable, "-c", start + script], cwd=folder).returncode == -signal.SIGKILL


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_text() for path in folder.rglob("*")}


HALF_A_FILE = """
with files.atomic_file("net.twx") as stream:
    stream.write(b"half"); stream.flush(); die()
"""


def test_a_kill_during_a_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    write_file(tmp_path / "net.twx", "old")
    killed(HALF_A_FILE, tmp_path)
    assert (tmp_path / "net.twx").read_text() == "old"
    if not (probe := files._nameless_file(tmp_path)):
        pytest.skip("this file system has no nameless files")
    probe.close()
    assert os.listdir(tmp_path) == ["net.twx"]


def test_without_nameless_files_the_next_write_removes_only_what_was_abandoned(tmp_path, monkeypatch):
    killed("vars(os).pop('O_TMPFILE', 0)" + HALF_A_FILE, tmp_path)
    assert len(os.listdir(tmp_path)) == 1
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    with atomic_file(tmp_path / "net.twx") as stream:
        write_file(tmp_path / "net.twx", "meanwhile")
        stream.write(b"last")
    assert contents(tmp_path) == {"net.twx": "last"}


@pytest.mark.parametrize("exists", [False, True])
def test_a_killed_export_does_not_stop_the_next_and_is_cleared_by_it(tmp_path, exists):
    if exists:
        (tmp_path / "out").mkdir()
    killed("files._encoded = die\nfiles.write_folder('out', {'src/a': 'half'})", tmp_path)
    write_folder(tmp_path / "out", {"a": "whole"})
    assert contents(tmp_path) == {"out": False, "out/a": "whole"}


@pytest.mark.parametrize("obstacle", ["last/in_the_way", "deep"])
def test_a_failed_export_leaves_an_occupied_folder_as_it_was(tmp_path, obstacle):
    write_folder(tmp_path, {"first": "old", obstacle: "mine"})
    before = contents(tmp_path)
    with pytest.raises(Refusal):
        write_folder(
            tmp_path, dict.fromkeys(["first", "new/second", "deep/third", "last"], "new"), overwrite=True
        )
    assert contents(tmp_path) == before


def test_an_export_that_runs_out_of_room_leaves_an_empty_folder_empty(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(Refusal, match="File too large"):
            write_folder(tmp_path, {"README.md": "small", "weights.bin": bytes(2 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert os.listdir(tmp_path) == []


def test_the_longest_name_and_text_that_quotes_any_name_are_written(tmp_path):
    name = "\U0001f600" * 63
    write_file(tmp_path / name, os.fsdecode(b"caf\xe9"))
    assert contents(tmp_path) == {name: "caf\\udce9"}
    with pytest.raises(Refusal, match="name too long"):
        write_file(tmp_path / (name * 2), "text")


@pytest.mark.parametrize("name", ["new/", "new/.", "new/deeper/.."])
def test_a_folders_name_does_not_become_a_file(tmp_path, cli, name):
    with pytest.raises(Refusal, match="names a folder"):
        write_file(name, "text")
    commands = ("compile m -o", "run m data -o", "report m -o", "profile m --trace", "sim . --trace")
    for command in (*commands, "bench compare --plot"):
        assert "names a folder" in cli(f"{command} {name}", status=2).err
    assert os.listdir(tmp_path) == []


def test_an_occupied_folder_is_refused_unless_told_and_other_files_stay(tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    with pytest.raises(Refusal, match="is not empty"):
        write_folder(tmp_path, {"src/a.cpp": "code"})
    assert os.listdir(tmp_path) == ["mine.txt"]
    write_folder(tmp_path, {"src/a.cpp": "code"}, overwrite=True)
    assert (tmp_path / "mine.txt").read_text() == "mine"
    assert (tmp_path / "src/a.cpp").read_text() == "code"


@pytest.mark.parametrize("name", ["../a", "/etc/a", "a/../../b", "..\\a", "C:a", "", "link/a"])
def test_a_path_from_a_file_cannot_leave_its_folder(tmp_path, name):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/link").symlink_to(tmp_path)
    with pytest.raises(Refusal, match="leaves its folder"):
        inside(tmp_path / "in", name)


def test_a_missing_file_suggests_its_neighbour(tmp_path):
    (tmp_path / "model.onnx").touch()
    with pytest.raises(Refusal, match=r"Did you mean 'model\.onnx'"):
        open_file(tmp_path / "model.onx")
    with pytest.raises(Refusal, match="is empty"):
        open_file(tmp_path / "model.onnx")
