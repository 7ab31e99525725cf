import gzip
import io
import json
import struct
import tarfile

import pytest

from support.fuzz import count_refusals, damaged_bytes, damaged_json
from tilewright.artifact.neff import Engine, Port, is_neff, read_neff
from tilewright.errors import Refusal

DEFINITION = {
    "pe": "PE.json",
    "pe_instr": "PE.bin",
    "sp": "SP.json",
    "sp_instr": "SP.bin",
    "dma_queue": {"qSP": {}},
    "var": {"w": {"type": "file", "size": 512}, "x": {"type": "input", "size": 64}},
}
DOCUMENTS = {
    "neff.json": {
        "nodes": [{"name": "x"}, {"name": "w", "is_param": "1"}, {"name": "sg", "output_names": ["y", "y"]}],
        "arg_nodes": [0, 1],
        "heads": [[2, 0, 0], [2, 1, 0]],
        "node_row_ptr": [0, 1, 2, 4],
        "attrs": {
            "shape": ["list_shape", [[4, 8], [8, 2], [4, 2], [4, 2]]],
            "dltype": ["list_str", ["float16", "float16", "bfloat16", "bfloat16"]],
        },
    },
    "info.json": {"tool_version": "2.23"},
    "kelf-0.json": {"graphs": [{"name": "sg00", "definition": "sg00/def.json"}], "target": "cayman"},
    "hlo_stats.json": {"HloMacCount": 64},
    "sg00/def.json": DEFINITION,
    "sg00/PE.json": {"dma": []},
    "sg00/SP.json": {"dma": [{}, {}, {}]},
}


def archive(documents=DOCUMENTS):
    members = {name: json.dumps(value).encode() for name, value in documents.items()}
    members |= {"sg00/PE.bin": bytes(640), "sg00/SP.bin": bytes(128)}
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as tar:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return stream.getvalue()


def with_header(payload):
    header = bytearray(1024)
    struct.pack_into("<5Q", header, 0, 2, 1024, len(payload), 2, 0)
    header[220:228] = b"net.neff"
    struct.pack_into("<QI", header, 544, 0x9000, 2)
    return bytes(header) + payload


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "sample").write_bytes(content)
        return read_neff(tmp_path / "sample")

    return read


@pytest.mark.parametrize("pack", [bytes, lambda tar: gzip.compress(tar) + bytes(999)], ids=["plain", "gzip"])
def test_header_ports_and_engines(read, tmp_path, pack):
    neff = read(with_header(pack(archive())))
    assert is_neff(tmp_path / "sample")
    assert (neff.name, neff.format_version, neff.compiler_version) == ("net.neff", "2.0", "2.23")
    assert (neff.target, neff.logical_nc_config, neff.feature_bits) == ("trn2", 2, 0x9000)
    assert neff.inputs == (Port("x", "float16", (4, 8)),)
    assert neff.outputs == (Port("y", "bfloat16", (4, 2)),)
    (core,) = neff.cores
    assert core.engines == (Engine("tensor", 640, 0), Engine("sync", 128, 3))
    assert (core.dma_queues, core.constant_bytes, neff.multiply_accumulates) == (("qSP",), 512, 64)
    assert [path.name for path in tmp_path.iterdir()] == ["sample"]


def test_an_engine_without_its_list_of_transfers_is_still_described(cli, tmp_path):
    documents = {name: content for name, content in DOCUMENTS.items() if name != "sg00/PE.json"}
    (tmp_path / "net.neff").write_bytes(with_header(archive(documents)))
    assert ["sg00", "tensor", "640", "unknown"] in map(str.split, cli("inspect net.neff").out.splitlines())


def test_a_kernel_for_trn3_has_an_unknown_amount_of_work(read):
    graphs = DOCUMENTS["kelf-0.json"] | {"target": "mariana"}
    neff = read(
        with_header(archive(DOCUMENTS | {"kelf-0.json": graphs, "hlo_stats.json": {"HloMacCount": 0}}))
    )
    assert (neff.target, neff.multiply_accumulates) == ("trn3", None)


def test_other_and_short_files_are_refused(read, tmp_path):
    with pytest.raises(Refusal, match="cut short"):
        read(with_header(archive())[:-1])
    with pytest.raises(Refusal, match="NEFF header"):
        read(b"PK" + bytes(2000))
    assert not is_neff(tmp_path / "sample") and not is_neff(tmp_path / "absent")


@pytest.mark.parametrize("kind", [tarfile.REGTYPE, tarfile.GNUTYPE_LONGNAME, tarfile.XHDTYPE])
def test_a_claimed_size_is_not_believed(read, kind):
    info = tarfile.TarInfo("big")
    info.type, info.size = kind, 1 << 40
    with pytest.raises(Refusal, match=r"1,099,511,62\d,\d+ bytes"):
        read(with_header(gzip.compress(info.tobuf(tarfile.GNU_FORMAT) + bytes(1024))))


def test_damaged_files_are_read_or_refused(read):
    whole = with_header(gzip.compress(archive(), mtime=0))
    assert count_refusals(lambda seed: read(damaged_bytes(whole, seed)), range(150))
    assert count_refusals(lambda seed: read(with_header(archive(damaged_json(DOCUMENTS, seed)))), range(200))
