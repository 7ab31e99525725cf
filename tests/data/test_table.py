import bz2
import gzip
import io
import lzma
import zipfile
from contextlib import ExitStack

import numpy as np
import pytest

from support.fuzz import damaged_bytes
from tilewright import Refusal
from tilewright.data.arrays import in_memory
from tilewright.data.layout import Layout
from tilewright.data.table import read_table

CLEAN = [[1.5, -2, 0.25, 4], [5, 6.125, -7, 8], [9, 10, 11.5, 1e-3]]
ROWS = ["1.5,-2,0.25,4", "5,6.125,-7,8", "9,10,11.5,1e-3"]
BODY = "\n".join(ROWS) + "\n"
GERMAN = BODY.replace(",", ";").replace(".", ",")


def read(content, width=4, **layout):
    """The rows, and the labels too if their column is named."""
    stream = io.BytesIO(content if isinstance(content, bytes) else content.encode())
    with ExitStack() as stack:
        table, labels = read_table(stream, width, Layout(**layout), "data.csv", stack)
        rows = in_memory(table).tolist()
        return (rows, in_memory(labels()).tolist()) if labels else rows


def indexed(first):
    return "".join(f"{number},{row}\n" for number, row in enumerate(ROWS, first))


def labelled(*labels):
    return "".join(f"{row},{label}\n" for row, label in zip(ROWS, labels, strict=True))


def zipped(text):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.csv", text)
    return content.getvalue()


SAME_AS_CLEAN = {
    "plain": BODY,
    "header": "a,b,c,d\n" + BODY,
    "title": "Run 2024\nExported,2024\n\na,b,c,d\n" + BODY,
    "title in a sheet": "Run 7,,,\n,,,\na,b,c,d\n" + BODY,
    "comment": "# a,b,c,d\n" + BODY,
    "byte-order mark": BODY.encode("utf-8-sig"),
    "UTF-16": BODY.replace(",", "\t").encode("utf-16"),
    "legacy encoding": ("\xb5,b,c,d\n" + BODY).encode("cp1252"),
    "CRLF": BODY.replace("\n", "\r\n"),
    "CR": BODY.replace("\n", "\r"),
    "blank rows": "\n" + BODY.replace("\n", "\n\n,,,\n"),
    "semicolons": BODY.replace(",", ";"),
    "decimal commas": "sep=;\na;b;c;d\n" + GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": "\n".join('"' + row.replace(";", '","') + '"' for row in GERMAN.split()),
    "tabs": BODY.replace(",", "\t"),
    "spaces": BODY.replace(",", "   "),
    "padding": BODY.replace(",", " , "),
    "trailing delimiter": BODY.replace("\n", ",\n"),
    "typeset minus": BODY.replace("-2", "\N{MINUS SIGN}2"),
    "index from 0": indexed(0),
    "index from 1": indexed(1),
    "shuffled index with a header": ",a,b,c,d\n" + indexed(17),
    "named rows": "id,a,b,c,d\n" + "".join(f"s{n},{row}\n" for n, row in enumerate(ROWS)),
    "names that start with digits": "1x1,1x2,2x1,2x2\n" + BODY,
    "one name that starts with a digit": "age,2nd_floor,b,c\n" + BODY,
    "a value called row": "row,col,b,c\n" + BODY,
    "units": "a,b,c,d\ncm,cm,kg,s\n" + BODY,
    "row names as R writes them": "a,b,c,d\n" + indexed(1),
    "gzip": gzip.compress(BODY.encode()),
    "bzip2": bz2.compress(BODY.encode()),
    "xz": lzma.compress(BODY.encode()),
    "zip": zipped(BODY),
    "numbered columns": "0,1,2,3\n" + BODY,
    "numbered columns and an index": ",0,1,2,3\n" + indexed(0),
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_a_table_reads_the_same_however_it_was_saved(content):
    assert read(content) == CLEAN


@pytest.mark.parametrize(
    ("content", "width", "cause"),
    [
        (BODY, 5, "line 1: has 4 values, but the input takes 5"),
        (BODY.replace("\n", ",1\n"), 4, "has 5 values"),
        ("0,1.5,2,3,1\n", 4, "has 5 values"),
        ("time,a,b,c,label\n" + indexed(0), 4, "has 5 values"),
        ("index,a,b,c\n7,1,2,3\n9,1,2,3\n", 4, "has an index"),
        ("row,a,b,c\n0,1,2,3\n1,1,2,3\n2,1,2,3\n", 4, "has an index"),
        ("age,2019,2020,c\n" + BODY, 4, "value 1 is 'age'.*pass --header"),
        ("1kg,2kg,3kg,4kg\n5kg,6kg,7kg,8kg\n" + BODY, 4, "line 2: value 1 is '5kg'"),
        (BODY.replace("1.5", "oops"), 4, "line 1: value 1 is 'oops'"),
        (BODY.replace("6.125", ""), 4, "line 2: value 2 is ''"),
        (BODY.replace("6.125", "NaN"), 4, "line 2: value 2 is 'NaN'"),
        ("NA,NA,NA,NA\n" + BODY, 4, "line 1: value 1 is 'NA'"),
        ("$1,$2,$3,$4\n" + BODY, 4, "line 1: value 1"),
        ("1.5,-2\n" + BODY, 4, "line 1: has 2 values"),
        (BODY + "Total,1,2,3\n", 4, "line 4: value 1 is 'Total'"),
        ('"1,234",2\n"5,000",3\n', 2, "decimals or thousands"),
        ("1.234;2\n5.000;3\n", 2, "decimals or thousands"),
        ("1.234;2,5\n", 2, "decimals or thousands"),
        ("0,1,2,3\n4,5,6,7\n", 4, "column numbers or a sample"),
        ("1,5\n2,5\n", 1, "has 2 values"),
        ("a,b,c,d\n", 4, "no rows of numbers"),
        (b"\x01\x00\x02", 4, "not a data file"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(content, width, cause):
    with pytest.raises(Refusal, match=cause):
        read(content, width)


def test_a_single_column():
    assert read("x\n0.5\n2\n", 1) == [[0.5], [2]]


def test_a_long_table_is_read_whole():
    values = np.random.default_rng(0).normal(size=(40_000, 2))
    text = io.BytesIO()
    np.savetxt(text, values)
    assert read(text.getvalue(), 2) == values.tolist()


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        *(("1.5,-2,x,4", odd) for odd in ("", "1,2,3", "1,2,3,4,5", "1,2,3,4,", "nan,2,x,4", ",2,x,4")),
        *(("1.5,-2,x,4", odd) for odd in ('1,2,"a\nb",4', '"1,5",2,x,4', "0x10,2,x,4", "1,2,x,cat")),
        *(("1.5,-2,x,4", odd) for odd in (" +.5e1 , -Inf,é, true", "1_0,2,x,4", "1e,2,x,4", "1d3,2,x,4")),
        *(("1;2;x;4", odd) for odd in ("1.234;2;x;4", "1,234;2;x;4", "1.5;2;x;4,0")),
        *(("1,5;2;x;4", odd) for odd in ("1.5;2;x;4", "1,2,3;2;x;4")),
        ("1.5 2 x 4", " 1  2 x 4"),
    ],
)
def test_rows_in_bulk_read_as_they_do_one_by_one(usual, odd, ending, monkeypatch):
    def outcome(fewest):
        monkeypatch.setattr("tilewright.data.table._FEWEST_BULK_CHARACTERS", fewest)
        try:
            return read(
                ending.join([*[usual] * 60, odd, *[usual] * 30]), 2, columns=("2", "1"), label_column="4"
            )
        except Refusal as refusal:
            assert "line 61" in str(refusal)
            return str(refusal)

    monkeypatch.setattr("tilewright.data.table._SAMPLED_LINES", 5)
    monkeypatch.setattr("tilewright.data.text._CHUNK_BYTES", 101)
    assert outcome(1) == outcome(1 << 30)


def test_a_first_row_of_infinities_is_no_header():
    assert read("inf,-inf\n1,2\n", width=2) == [[np.inf, -np.inf], [1, 2]]


@pytest.mark.parametrize(
    "first", ["400,410,420,430", "1,2,3,4", "400.5,401,401.5,402", "1999,2004,2011,2020"]
)
def test_a_header_of_numbers_is_warned_of_until_the_user_says(first, caplog):
    sample = [float(cell) for cell in first.split(",")]
    assert read(f"{first}\n{BODY}", header=True) == CLEAN
    assert read(f"Spectra\n{first}\n{BODY}", header=True) == CLEAN
    assert read(f"{first}\n{BODY}", header=False) == [sample, *CLEAN]
    assert not caplog.records
    assert read(f"{first}\n{BODY}") == [sample, *CLEAN]
    assert "line 1" in caplog.text and "--header" in caplog.text and "--no-header" in caplog.text


def test_ordinary_rows_raise_no_doubt(caplog):
    random = np.random.default_rng(0)
    for values in (random.normal(size=(30, 5)), random.integers(0, 256, (30, 5))):
        assert read("\n".join(",".join(map(str, row)) for row in values), 5) == values.tolist()
    assert not caplog.records


def test_a_first_value_that_counts_up_is_settled_by_the_flags(caplog):
    days = "1,3.5,1.5,0.25,0\n2,3,7,-1,0\n3,3.25,5,2,2\n"
    rows = [[1, 3.5, 1.5, 0.25], [2, 3, 7, -1], [3, 3.25, 5, 2]]
    assert read(days, label_column="5") == (rows, [0, 0, 2])
    assert read(days, columns=("1", "2", "3", "4")) == rows
    assert not caplog.records
    read(days)
    assert "--label-column (the last column is 5)" in caplog.text and "--columns" in caplog.text


@pytest.mark.parametrize(
    "content",
    [
        "a,b,c,d,y\n" + labelled(0, 1, 0),
        "a,b,c,d,y\n" + labelled("False", "True", "False"),
        ("a,b,c,d,y\n" + labelled(0, 1, 0)).replace(",", ";").replace(".", ","),
        "y,a,b,c,d\n" + "".join(f"{n % 2},{row}\n" for n, row in enumerate(ROWS)),
        "id,a,b,c,d,y\n" + "".join(f"s{n},{row},{n % 2}\n" for n, row in enumerate(ROWS)),
        "400,410,420,430,y\n" + labelled(0, 1, 0),
    ],
)
def test_a_label_column_is_set_apart(content):
    assert read(content, label_column="y") == (CLEAN, [0, 1, 0])


@pytest.mark.parametrize(
    "content",
    [
        "d,c,b,a\n" + "\n".join(",".join(row.split(",")[::-1]) for row in ROWS),
        "a,b,c,d,note\n" + labelled('"x, y"', "", "1 May"),
        "Run 7\n\na,b,c,d,note\ncm,cm,kg,s\n" + labelled("x", "y", "z"),
        "# a,b,c,d\n" + BODY,
        "# a b c d\n" + BODY.replace(",", " "),
        "a,b,c,d\n" + indexed(1),
        "a;b;c;d\n" + GERMAN,
    ],
)
def test_columns_are_read_by_name(content):
    assert read(content, columns=tuple("abcd")) == CLEAN


@pytest.mark.parametrize(
    ("content", "layout", "cause"),
    [
        ("a,b,c,dd\n" + BODY, {"columns": tuple("abcd")}, "no column or array 'd'. Did you mean 'dd'"),
        ("a,b,c,d,a\n" + labelled(1, 2, 3), {"columns": tuple("abcd")}, "several columns called 'a'"),
        ("a,b,c,d\n" + BODY, {"columns": tuple("abc")}, "names 3 columns"),
        (BODY, {"columns": tuple("0123")}, "from 1 to 4"),
        ("0,1,2,3\n" + BODY, {"columns": tuple("1234"), "header": True}, "no column or array '4'"),
        ("a,b,c,d\n" + BODY, {"header": False}, "value 1 is 'a'"),
        ("a,b,c,y\n" + BODY, {"label_column": "y"}, "has 3 values beside its label"),
        ("a,b,c,d,y\n" + labelled(0, 1, 0), {}, "--label-column"),
        ("a,b,c,d,y\n" + labelled(0, "cat", 0), {"label_column": "y"}, "line 3: the label is 'cat'"),
        ("n,a,b,c,d\nx,1,2,3,4\nx,7,1,2,3,4\n", {"columns": tuple("abcd")}, "line 3: has 6 values"),
        ("a,b,c,d,y\n1,2,3,4,0\n1,3,4,0\n", {"columns": tuple("abcd")}, "line 3: has 4 values"),
    ],
)
def test_a_layout_that_does_not_fit_is_refused(content, layout, cause):
    with pytest.raises(Refusal, match=cause):
        read(content, **layout)


@pytest.mark.parametrize("kind", ["gzip", "bzip2", "xz", "zip"])
def test_a_damaged_compressed_table_is_never_misread(kind):
    for seed in range(60):
        try:
            assert read(damaged_bytes(SAME_AS_CLEAN[kind], seed)) == CLEAN
        except Refusal as refusal:
            assert refusal.problems[0].where.startswith("data.csv")
