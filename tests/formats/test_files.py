import csv
import gzip
import io
import json
import random
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from stream_canopy.errors import InputError
from stream_canopy.formats.files import FileOptions, read_file, source, tables
from stream_canopy.spaces.documents import Documents
from tests.formats.reading import settings_of, vectors


class Read:
    """A whole file: its ids, its documents, and its bad rows by line."""

    def __init__(self, path, options=None, **given):
        chunks = list(read_file(path, settings_of(**given), options))
        self.ids = [name for chunk in chunks for name in chunk.ids]
        self.times = [time for chunk in chunks for time in chunk.times]
        self.documents = Documents.join([chunk.documents for chunk in chunks])
        self.bad = {int(c.piece.lines[row]): reason for c in chunks for row, reason in c.rejected.items()}
        self.notes = " ".join(note for chunk in chunks for note in chunk.notes)

    def numbers(self, *paths):
        columns = [vectors(self.documents, path) for path in paths or self.documents.paths() if path != "id"]
        return [[cell[0] if len(cell) == 1 else cell for cell in row] for row in zip(*columns, strict=True)]


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, name="file.csv", options=None, **given):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Read(tmp_path / name, options, **given)

    return write_and_read


CLEAN = "id,x,y\n007,1234.5,-2\nb,0.25,4000\n"
SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "blanks": CLEAN.replace(",", "   "),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": "id;x;y\n007;1234,5;-2\nb;0,25;4000\n",
    "thousands points": "id;x;y\n007;1.234,5;-2\nb;0,25;4.000\n",
    "thousands spaces": "id;x;y\n007;1\u00a0234,5;\u22122\nb;0,25;4\u202f000\n",
    "thousands commas": 'id,x,y\n007,"1,234.5",(2)\nb,0.25,"4,000"\n',
    "quoted decimal commas": 'id,x,y\n007,"1234,5",2-\nb,"0,25",4E+03\n',
    "full width": "id,x,y\n007,１２３４．５,－２\nb,.25,4000.\n",
    "quoted with spaces": '"id", "x", "y"\n"007", "1234.5", "-2"\n "b" , 0.25 ,4000\n',
    "letter case": CLEAN.replace("id,x,y", "ID ,X,Y"),
    "title": "Sales, by region\n\n" + CLEAN,
    "padded title": "Sales,,\n,,\n" + CLEAN,
    "export details": "Exported,2026-01-02,by,Ann\nRows,2\n\n" + CLEAN,
    "comment": "# made by, a, tool\n" + CLEAN,
    "two-row header": ",Place,\n\n" + CLEAN,
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "separator at the end": CLEAN.replace("\n", ",\n"),
    "separator at the end of the rows": "id,x,y\n007,1234.5,-2,\nb,0.25,4000,\n",
    "pandas index": ",id,x,y\n0,007,1234.5,-2\n1,b,0.25,4000\n",
    "gzipped": gzip.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("name", ["file.CSV", "file"])
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, form, name):
    table = read(SAVED[form], name, fields=["x", "y"])
    assert (table.ids, table.numbers(), table.bad) == (["007", "b"], [[1234.5, -2], [0.25, 4000]], {})


def test_a_title_that_was_passed_over_is_mentioned(read):
    assert "line 3" in read(SAVED["title"]).notes
    assert not read(CLEAN).notes


@pytest.mark.parametrize(
    ("content", "point", "comma"),
    [('x,y\n1,2\n3,"1,234"\n', 1234, 1.234), ("x;y\n1;2\n3;1.234\n", 1.234, 1234)],
)
def test_a_number_that_reads_either_way_is_not_guessed(read, content, point, comma):
    with pytest.raises(InputError, match=r"line 3: 1[.,]234 .* --decimal"):
        read(content)
    assert read(content, options=FileOptions(decimal=".")).numbers()[1] == [3, point]
    assert read(content, options=FileOptions(decimal=",")).numbers()[1] == [3, comma]


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("0\n0.9\n1.8\n", [[0], [0.9], [1.8]]),
        ("0,1\n2,3\n", [[0, 1], [2, 3]]),
        ("1,5;2,5\n3;4\n", [[1.5, 2.5], [3, 4]]),
        ("  1.0e+00  2\n  3\t4\n", [[1, 2], [3, 4]]),
        ("0,1\n0.5,1.5\n", [[0.5, 1.5]]),
        ("id,2019,2020\na,1,2\n", [[1, 2]]),
        ("x\n1,5\n2,25\n", None),
    ],
)
def test_numbers_with_and_without_a_header(read, content, rows):
    table = read(content)
    assert table.numbers() == (rows or [])
    assert list(table.bad) == ([] if rows else [2, 3])


@pytest.mark.parametrize(
    "cell", ['"[1, 2.5]"', "[1. 2.5]", '"[1.\n 2.5]"', '"1,2.5"', "1 2.5", "1;2.5", '"{1,2.5}"', '"(1, 2.5)"']
)
def test_a_vector_in_one_cell(read, cell):
    assert vectors(read(f"id,Vector,note\na,{cell},x\nb,{cell},y\n").documents) == [[1, 2.5]] * 2


def test_records_stay_as_typed(read):
    table = read('Id,zip,price,note\n1,007,1.50,"two\r\nlines, ""quoted"""\n2,,1e3,5" nail\n', kind="record")
    assert table.documents.rows() == [
        {"id": "1", "zip": "007", "price": "1.50", "note": 'two\nlines, "quoted"'},
        {"id": "2", "zip": None, "price": "1e3", "note": '5" nail'},
    ]
    assert read("name;price\nAnn, B;1.200,5\n", kind="record").documents.rows() == [
        {"name": "Ann, B", "price": "1200.5"}
    ]


def test_bad_rows_are_reported_by_line_and_cost_no_other_row(read):
    content = b'id,a,b\n1,"x\ny",z\n\n2,short\n3,"stray,z\n4,x,z\n5,"x",z\n6,caf\xe9,z\n7,x,y,z\n'
    content += b'8,"open,z\n9,x,z\nTotal,,\n'
    table = read(content, kind="record")
    assert table.ids == ["1", "4", "5", "9"]
    assert list(table.bad) == [5, 6, 9, 10, 11, 13]
    assert (table.bad[5], "--encoding" in table.bad[9]) == ("expected 3 cells, found 2", True)


@pytest.mark.parametrize("seed", range(4))
def test_block_boundaries_change_nothing(read, monkeypatch, seed):
    luck = random.Random(seed)
    rows = [
        [str(number), *("".join(luck.choices('ab,"\né', k=8)).strip() or "a" for _ in "xy")]
        for number in range(300)
    ]
    written = io.StringIO()
    csv.writer(written).writerows([["id", "x", "y"], *rows, ["short"]])
    monkeypatch.setattr(source, "BLOCK_BYTES", 61 + seed)
    table = read(written.getvalue(), kind="record")
    assert [list(row.values()) for row in table.documents.rows()] == rows
    assert list(table.bad) == [written.getvalue().count("\n")]


@pytest.mark.parametrize("separator", [",", ";"])
def test_arrow_and_the_csv_module_agree(read, monkeypatch, separator):
    luck = random.Random(0)
    odd = ["", "nan", "inf", "x", " 7 ", "+1", "1e400", "0x10", "1_0", "NULL", "1d", "-.5", "1\n", "1,2"]
    cells = (repr(luck.gauss(0, 1e3)) if luck.random() < 0.99 else luck.choice(odd) for _ in iter(int, 1))
    content = "id,x,y\n" + "".join(f"0{row},{next(cells)},{next(cells)}\n" for row in range(3000))
    content = content if separator == "," else content.replace(",", ";").replace(".", ",")
    monkeypatch.setattr(source, "BLOCK_BYTES", 1000)
    careful = read(content)
    monkeypatch.setattr(tables, "_ARROW_FROM", 0)
    careful_blocks, any_rows = [], tables._Table._any_rows
    monkeypatch.setattr(tables._Table, "_any_rows", lambda *call: careful_blocks.append(1) or any_rows(*call))
    quick = read(content)
    assert 0 < len(careful_blocks) < 60
    assert (quick.ids, repr(quick.numbers()), quick.bad) == (
        careful.ids,
        repr(careful.numbers()),
        careful.bad,
    )


@pytest.mark.parametrize(
    ("name", "head", "good"), [("f.csv", "id,text\n", "1,ok\n"), ("f.log", "one\n", "two\n")]
)
def test_a_huge_line_is_one_bad_row(read, name, head, good):
    table = read(f"{head}{'x' * 12_000_000}\n{good}", name, kind="text")
    assert (list(table.bad), table.documents.column("text")[-1] in good) == ([2], True)
    assert "8 MiB" in table.bad[2]


def test_json_lines(read):
    table = read('\ufeff{"id": "007", "vector": [1]}\r\n\n{"vector": [2\n[3]\n', "piped")
    assert (table.ids, vectors(table.documents), list(table.bad)) == (["007", "2"], [[1], [3]], [3])


@pytest.mark.parametrize("name", ["app.log", "app.txt", "piped"])
def test_log_lines_with_commas_and_brackets_are_no_table(read, name):
    lines = [f"[Mon 10:00:0{second},123] job {second} started" for second in range(5)]
    assert read("\n".join(lines), name, kind="log").documents.column("text") == lines


def test_a_piped_table_of_text_is_a_table(read):
    assert read("id,text\n1,hello there\n", "piped", kind="text").documents.column("text") == ["hello there"]
    assert read("name,city\nAnn,Oslo\n", "piped", kind="record").documents.column("city") == ["Oslo"]


MATRIX = np.arange(12).reshape(4, 3) / 4


def saved(save, *arrays, **named):
    stream = io.BytesIO()
    save(stream, *arrays, **named)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        saved(np.save, MATRIX),
        saved(np.save, np.asfortranarray(MATRIX.astype(">f4"))),
        gzip.compress(saved(np.save, MATRIX.astype(np.float16))),
        saved(np.savez_compressed, embeddings=MATRIX, label=np.arange(4)),
        saved(
            lambda file: parquet.write_table(pa.table({"vector": MATRIX.tolist()}), file, row_group_size=3)
        ),
        saved(
            lambda file: parquet.write_table(
                pa.table({"Vector": pa.array(MATRIX.tolist(), pa.list_(pa.float32(), 3))}), file
            )
        ),
    ],
    ids=["npy", "fortran", "gzipped", "npz", "parquet", "fixed lists"],
)
def test_matrices(read, content):
    table = read(content, "named.wrongly.csv")
    assert (table.ids, vectors(table.documents)) == (["0", "1", "2", "3"], MATRIX.tolist())


def test_parquet_over_several_pieces(read):
    frame = pd.DataFrame({"id": np.arange(10_000, dtype=np.uint16), "x": -np.arange(10_000, dtype=np.int32)})
    table = read(saved(frame.assign(v=[[row, 0.5] for row in range(10_000)]).to_parquet), "f.parquet")
    assert (table.ids[-1], table.numbers()) == ("9999", [[-row, [row, 0.5]] for row in range(10_000)])


def test_parquet_from_pandas(read):
    when = pd.to_datetime(["2026-01-01 00:00:00.000000001", None, None])
    frame = pd.DataFrame(
        {"vector": [[1.0, 2.0], None, [3.0]], "at": when, "who": [{"n": "a"}] * 3}, ["x", "y", "z"]
    )
    table = read(saved(frame.to_parquet), "f.parquet", time="at", group_by="who.n")
    assert (table.ids, table.times) == (["x", "y", "z"], [1767225600] * 3)
    assert vectors(table.documents) == [[1, 2], "vector is missing", [3]]


def test_rows_with_no_id_do_not_replace_those_of_another_file(read):
    one, same = (read(text, kind="record").ids for text in ("a,b\nx,y\nz,z\n", "A;B\r\nx;y\r\nz;z"))
    assert one == same
    assert len({*one, *read("a,b\np,q\nz,z\n", kind="record").ids}) == 4


def test_another_encoding_is_named_and_then_read(read):
    for name in ("f.csv", "f.log"):
        with pytest.raises(InputError, match="--encoding"):
            read("text\ncafé\n".encode("utf-16"), name, kind="text")
    table = read("text\ncafé\n".encode("utf-16"), options=FileOptions(encoding="utf-16"), kind="text")
    assert table.documents.column("text") == ["café"]


@pytest.mark.parametrize(
    ("content", "name", "given", "words"),
    [
        ("", "f.csv", {}, "no rows"),
        ("x,y\n", "f.csv", {}, "no rows"),
        ("x,x\n1,2\n", "f.csv", {}, "2 columns are named x"),
        (CLEAN, "f.csv", {"fields": ["z"]}, "input.fields names z, but the columns are id, x, y"),
        (CLEAN, "f.csv", {"id": "key"}, "input.id names key"),
        (CLEAN, "f.csv", {"where": {"level": 1}}, "input.where names level"),
        (json.dumps([{"x": 1}], indent=1), "f.json", {}, "not JSON Lines"),
        (gzip.compress(CLEAN.encode())[:-9], "f.csv.gz", {}, "ended before"),
        (saved(np.save, MATRIX)[:-8], "f.npy", {}, "not a readable .npy"),
        (saved(np.save, np.array([{}])), "f.npy", {}, "not a readable .npy"),
        (saved(np.save, np.zeros((2, 2, 2))), "f.npy", {}, "shape"),
        (b"PAR1\x15 and no more", "f.parquet", {}, "not a readable Parquet"),
        (b"\x28\xb5\x2f\xfd....", "f.csv.zst", {}, "zstd"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_names_itself_and_the_cause(read, content, name, given, words):
    with pytest.raises(InputError, match=f"{name}: .*{words}"):
        read(content, name, **given)


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BLOCK_BYTES", 20_000)
    peaks = []
    for rows in (3_000, 30_000):
        (tmp_path / "f.csv").write_text("id,x,y\n" + "abcdefg,1.5,2.5\n" * rows)
        tracemalloc.start()
        assert sum(map(len, read_file(tmp_path / "f.csv", settings_of()))) == rows
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]
