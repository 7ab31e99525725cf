"""Whole projects with their own main(), through `tilewright sim`."""

import json
import platform
import shlex
import sys
from dataclasses import replace
from unittest.mock import Mock

import ml_dtypes
import numpy as np
import pytest

from tilewright.cli.main import main
from tilewright.errors import Refusal
from tilewright.files import fill_folder
from tilewright.sim.adf import plio_files
from tilewright.sim.adf.faults import SimulationFault
from tilewright.sim.adf.folder import ProjectFolder
from tilewright.sim.adf.profile import profile_built, profile_project
from tilewright.sim.adf.project import Project, build_program
from tilewright.sim.adf.toolchain import find_compiler

FILES = {
    "Makefile": "FLAGS = --platform=xilinx_vek280_base --aie.pl-freq=300\n",
    "aie.cfg": "[aie]\nstacksize=2048\n",
    "aie/kernels.h": """
#include <adf.h>
template <int Step>
void count(adf::input_buffer<int16>& x, adf::output_buffer<int16>& y);
void weigh(adf::input_buffer<int16>& x, int16 gain, adf::output_buffer<int16>& y, int32& total);
""",
    "aie/kernels/count.cc": """
#include "kernels.h"
static int16 table[2] = {0, 100};
template <int Step>
void count(adf::input_buffer<int16>& x, adf::output_buffer<int16>& y) {
    static int firings;
    static thread_local int own_firings;
    firings += Step, own_firings += Step, table[1] += 100;
    for (int i = 0; i < 8; ++i) y.data()[i] = x.data()[i] + firings + own_firings + table[1];
}
""",
    "aie/kernels/weigh.cc": """
#include "kernels.h"
static int16 table[1] = {1};
void weigh(adf::input_buffer<int16>& x, int16 gain, adf::output_buffer<int16>& y, int32& total) {
    for (int i = 0; i < 8; ++i) total += y.data()[i] = x.data()[i] * gain * table[0];
}
""",
    "aie/graph.cpp": """
#include "kernels.h"
using namespace adf;

struct Chain : graph {
    input_plio in = input_plio::create("in", plio_64_bits, "in.txt");
    output_plio out = output_plio::create("out", plio_32_bits, "data/out.txt");
    input_port gain;
    inout_port total;
    kernel k[3] = {kernel::create(count<5>), kernel::create(count<5>), kernel::create(weigh)};

    Chain() {
        for (int i = 0; i < 3; ++i) {
            source(k[i]) = i < 2 ? "count.cc" : "kernels/weigh.cc";
            runtime<ratio>(k[i]) = 0.9;
            connect(i ? k[i - 1].out[0] : in.out[0], k[i].in[0]);
            dimensions(k[i].in[0]) = dimensions(k[i].out[0]) = {8};
        }
        connect(k[2].out[0], out.in[0]);
        connect<parameter>(gain, getenv("TEST_SYNCHRONOUS") ? k[2].in[1] : async(k[2].in[1]));
        connect<parameter>(k[2].inout[0], total);
        if (getenv("TEST_FAR_AWAY")) location<buffer>(k[0].in[0]) = bank(40, 0, 0);
        if (getenv("TEST_LOOPBACK")) {
            input_plio there = input_plio::create("there", plio_32_bits, "in.txt");
            connect(there.out[0], output_plio::create("back", plio_32_bits, "back.txt").in[0]);
        }
    }
} chain;

int main() {
    chain.init();
    if (getenv("TEST_CRASH")) abort();
    if (!getenv("TEST_NO_GAIN")) chain.update(chain.gain, GAIN);
    chain.run(1);
    chain.wait();
    chain.update(chain.gain, -1);
    chain.run(getenv("TEST_FOR_EVER") ? -1 : 1);
    int32 total;
    chain.read(chain.total, total);
    printf("total %d\\n", total);
    if (getenv("TEST_QUIT")) _Exit(4);
    chain.end();
    return getenv("TEST_UNHAPPY") ? 3 : 0;
}
""",
    "data/in.txt": "0 1 2 3\n4 5 6 7\nT 10 ns\nTLAST\n8 9 10 11\n12 13 14 15\n",
}
# Each of the two counting tiles adds 10 per firing, and its own table entry.
EXPECTED = [*(2 * (np.arange(8) + 2 * 210)), *-(np.arange(8, 16) + 2 * 320)]


@pytest.fixture
def folder(tmp_path):
    fill_folder(tmp_path / "a project", FILES)
    return tmp_path / "a project"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    path = tmp_path_factory.mktemp("project")
    fill_folder(path, FILES)
    return Project(path, defines=["GAIN=2"])


def sim(folder, *flags):
    return main(["sim", str(folder), "-D", "GAIN=2", *map(str, flags)])


def test_a_project_runs_unchanged_and_each_tile_has_its_own_variables(folder, capfd):
    assert sim(folder) == 0
    written = np.loadtxt(folder / "x86simulator_output" / "data" / "out.txt")
    assert written.shape == (8, 2)
    assert written.ravel().tolist() == EXPECTED
    assert f"total {sum(EXPECTED)}" in capfd.readouterr().out


def test_the_build_files_settings_are_read(project):
    assert project.device.pl_clock_mhz == 300
    assert {kernel.stack_bytes for kernel in project.netlist.kernels} == {2048}
    assert [kernel.function for kernel in project.netlist.kernels] == ["count<5>", "count<5>", "weigh"]


def test_comments_in_build_files_are_skipped_and_sizes_may_be_hexadecimal(tmp_path):
    makefile = "# P = xilinx_vek280_base\nP = vek385_base\nFLAGS = --stacksize=0x800 # --heapsize=1\n"
    fill_folder(tmp_path, {"Makefile": makefile})
    found = ProjectFolder(tmp_path)
    assert found.device().name == "vek385"
    assert (found.setting("stacksize", 7), found.setting("heapsize", 7)) == (2048, 7)


def test_folders_that_the_build_files_name_are_searched_though_they_lie_outside(tmp_path):
    makefile = (
        'include rules.mk\nI = --include=${LIB}/x \\\n\t--include=../b -include="../c" # --include=../a\n'
    )
    files = {"top/Makefile": makefile, "top/aie.cfg": "[aie]\ninclude=../d\n"}
    fill_folder(tmp_path, files | {f"{name}/k.cpp": "" for name in "abcd"})
    found = ProjectFolder(tmp_path / "top")
    assert [folder.name for folder in found.code_folders] == ["top", "b", "c", "d"]
    assert found.locate("k.cpp", found.path, "kernel source") == tmp_path / "b" / "k.cpp"


def test_the_profile_is_all_that_json_prints_and_takes_no_second_build(folder, capfd, monkeypatch):
    build = Mock(wraps=build_program)
    monkeypatch.setattr("tilewright.sim.adf.project.build_program", build)
    assert sim(folder, "--json") == 0
    assert json.loads(capfd.readouterr().out)["tiles"] == 3
    assert build.call_count == 1


def test_a_profile_tells_of_a_main_that_fails(project, monkeypatch):
    monkeypatch.setenv("TEST_UNHAPPY", "1")
    assert "main() returned 3" in profile_built(project).warnings[0]
    monkeypatch.setenv("TEST_QUIT", "1")
    with pytest.raises(SimulationFault, match="ends with status 4"):
        profile_built(project)


@pytest.mark.parametrize("variable", ["TEST_SYNCHRONOUS", "TEST_LOOPBACK"])
def test_a_profile_makes_up_just_the_input_that_its_iterations_need(folder, monkeypatch, variable):
    usual = profile_project(folder, defines=["GAIN=2"])
    monkeypatch.setenv(variable, "1")
    assert profile_project(folder, defines=["GAIN=2"]).layers == usual.layers


def test_a_broken_rule_fails_the_run(folder, capfd, monkeypatch):
    monkeypatch.setenv("TEST_FAR_AWAY", "1")
    assert sim(folder) == 1
    assert "count#0" in capfd.readouterr().err


@pytest.mark.parametrize("earlier_runs", [0, 2])
def test_the_vendors_output_is_not_overwritten_unless_forced(folder, earlier_runs):
    for _ in range(earlier_runs):
        assert sim(folder) == 0
    theirs = folder / "x86simulator_output" / "data" / "out.txt"
    fill_folder(theirs.parent, {"out.txt": "precious"})
    assert sim(folder) == 2
    assert theirs.read_text() == "precious"
    assert sim(folder, "--force") == 0
    assert np.loadtxt(theirs).ravel().tolist() == EXPECTED


def test_an_endless_run_ends_with_its_input(project, monkeypatch):
    monkeypatch.setenv("TEST_FOR_EVER", "1")
    assert len(project.run(inputs={"in": np.zeros(80, np.int16)}).outputs["out"]) == 80


def test_a_graph_without_kernels_moves_what_it_is_given(tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(map(str, range(16))))
    (tmp_path / "app.cpp").write_text("""
        #include <adf.h>
        using namespace adf;
        struct Through : graph {
            input_plio in = input_plio::create("in", plio_32_bits, "in.txt");
            output_plio out = output_plio::create("out", plio_32_bits, "out.txt");
            shared_buffer<int32> held = shared_buffer<int32>::create({8}, 1, 1);
            Through() { connect(in.out[0], held.in[0]), connect(held.out[0], out.in[0]); }
        } through;
        int main() { through.init(), through.run(5), through.end(); }
    """)
    assert Project(tmp_path).run().outputs["out"].tolist() == list(range(16))


def test_a_short_input_is_a_fault(project):
    with pytest.raises(SimulationFault, match="the input in has run out after 16 bytes"):
        project.run(inputs={"in": np.zeros(8, np.int16)})


def test_what_came_out_before_a_stall_is_written(folder, capfd):
    (folder / "data" / "in.txt").write_text("0 1 2 3\n4 5 6 7\n")
    assert sim(folder) == 2
    assert "has run out after 16 bytes" in capfd.readouterr().err
    assert np.loadtxt(folder / "x86simulator_output" / "data" / "out.txt").ravel().tolist() == EXPECTED[:8]


@pytest.mark.parametrize(
    ("variable", "message"),
    [("TEST_NO_GAIN", r"weigh#2.in\[1\] is never written"), ("TEST_CRASH", "the program stopped: Abort")],
)
def test_a_program_that_cannot_finish_is_a_fault(project, monkeypatch, variable, message):
    monkeypatch.setenv(variable, "1")
    with pytest.raises(SimulationFault, match=message):
        project.run()


def test_an_unimplemented_call_is_named(folder):
    fill_folder(folder, {"aie/graph.cpp": "#include <adf.h>\nadf::bypass g;\nint main() { g.init(); }"})
    with pytest.raises(Refusal, match=r"aie/graph.cpp:2: the simulator does not implement adf::bypass"):
        Project(folder)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": ""}, "has no C\\+\\+ file whose main"),
        (dict.fromkeys(["a.cpp", "b.cpp"], "int main() { g.init(); }"), "holds several graphs"),
        ({"a.cpp": "int main() { g.init(); }", "Makefile": "P=xilinx_vck190_base"}, "first-generation"),
    ],
)
def test_a_folder_that_is_not_one_project_is_refused(tmp_path, files, message):
    fill_folder(tmp_path, files)
    with pytest.raises(Refusal, match=message):
        Project(tmp_path)


def test_a_script_runs_on_the_nki_simulator(tmp_path, capsys):
    script = tmp_path / "script.py"
    script.write_text("import sys, nki.language\nprint(sys.argv[1:])\nsys.exit(3)")
    assert main(["sim", str(script), "--", "--size", "4"]) == 3
    assert "['--size', '4']" in capsys.readouterr().out
    assert main(["sim", str(script), "--fast"]) == 2
    assert main(["sim"]) == 2


def test_a_missing_compiler_is_refused(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(Refusal, match="not a working C\\+\\+20 compiler"):
        find_compiler()
    monkeypatch.delenv("CXX")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(Refusal, match="none was found"):
        find_compiler()


def test_a_cross_compiler_in_cxx_is_passed_over(tmp_path, monkeypatch):
    other = "__x86_64__" if platform.machine() in ("aarch64", "arm64") else "__aarch64__"
    script = tmp_path / "cross.py"
    script.write_text(f"print('#define __cpp_concepts 1\\n#define {other} 1')")
    monkeypatch.setenv("CXX", shlex.join([sys.executable, str(script)]))
    assert str(script) not in find_compiler().command


def test_zig_is_refused_for_a_project(folder, monkeypatch):
    zig = replace(find_compiler(), command=("zig", "c++"))
    monkeypatch.setattr("tilewright.sim.adf.project.find_compiler", lambda: zig)
    with pytest.raises(Refusal, match="not a project folder"):
        Project(folder)


def test_plio_files_may_be_csv():
    text = "CMD, D, D, TLAST, TKEEP\nCOMMENT, x\nDATA:2, 1, -2, 0, -1\nSTALL:9\nDATA, 255, 4, 1,\n"
    assert plio_files.parse(text, np.dtype(np.int8), "f").tolist() == [1, -2, 1, -2, -1, 4]


def test_floats_survive_a_plio_file():
    values = np.random.default_rng(0).standard_normal(50).astype(ml_dtypes.bfloat16)
    text = plio_files.render(values, 128)
    assert len(text.splitlines()[0].split()) == 8
    assert plio_files.parse(text, values.dtype, "f").tobytes() == values.tobytes()


def test_a_plio_file_may_begin_with_a_byte_order_mark():
    assert plio_files.parse("\ufeffT 5 ns\r\n1 2\r\n", np.dtype(np.int8), "f").tolist() == [1, 2]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.float8_e4m3fn])
def test_a_float_that_overflows_its_port_is_refused(dtype):
    assert not np.isfinite(plio_files.parse("inf nan", np.dtype(dtype), "f")).any()
    with pytest.raises(Refusal, match="70000, which does not fit"):
        plio_files.parse("1 70000", np.dtype(dtype), "f")


@pytest.mark.parametrize(
    "text",
    [
        "1 2.5",
        "1 x",
        "256",
        "-129",
        "CMD, D, TKEEP\nDATA, 1, 0x0F",
        "CMD, D\nDATA, 1, 2",
        "COMMENT\nDATA, 1\nDATA, 2",
    ],
)
def test_a_plio_file_is_never_misread(text):
    with pytest.raises(Refusal):
        plio_files.parse(text, np.dtype(np.int8), "f")
