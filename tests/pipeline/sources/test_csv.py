import bz2
import csv
import dataclasses
import gzip
import io
import lzma
import pickle
import random
import re

import pyarrow as pa
import pytest

from pipeline import schema
from pipeline.errors import InputError
from pipeline.sources import base
from pipeline.sources.base import Column, Rejected
from pipeline.sources.csv import CsvSource, headings
from pipeline.sources.csv.records import MAX_COLUMNS, MAX_ROW_BYTES, Records
from pipeline.sources.encoding import NOT_TEXT


@dataclasses.dataclass
class Table:
    rows: list = dataclasses.field(default_factory=list)
    numbers: list = dataclasses.field(default_factory=list)
    rejected: list = dataclasses.field(default_factory=list)


@pytest.fixture
def read_file(tmp_path):
    """Reads the columns in `wanted`, such as `id age:integer`, as the job does."""

    def read_file(path, wanted, **keys):
        source = CsvSource(format="csv", files=[str(path)], **keys)
        specs = (spec.partition(":") for spec in wanted.split())
        columns = [Column(name, kind or "text", f"data.features.{name}") for name, _, kind in specs]
        (input,) = source.inputs()
        source.check(input, columns)
        table, before = Table(), 0
        for piece in source.cut(input, columns, str(tmp_path / "scratch")):
            rows = source.read(pickle.loads(pickle.dumps(piece)), columns)
            table.rows += zip(*(rows.columns[c].to_pylist() for c in columns), strict=True)
            table.numbers += (rows.numbers + before).tolist()
            table.rejected += rows.rejected
            before += rows.count
        return table

    return read_file


@pytest.fixture
def read_once(tmp_path, read_file):
    def read_once(content, wanted, **keys):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, wanted, **keys)

    return read_once


@pytest.fixture(params=[5, base.PIECE_BYTES], ids=["cut", "whole"])
def read(request, monkeypatch, read_once):
    monkeypatch.setattr(base, "PIECE_BYTES", request.param)
    return read_once


HEADER = "id,full_name,age,pay\n"
BODY = '007,"Müller, José",34,1234.5\n1e5,NA,,0.25\n12,"say ""hi""\nthen go",51,-3\n'
CLEAN = HEADER + BODY
NAMES = ["id", "full_name", "age", "pay"]
WANTED = "id full_name age:integer pay:number"
ROWS = [
    ("007", "Müller, José", 34, 1234.5),
    ("1e5", "NA", None, 0.25),
    ("12", 'say "hi"\nthen go', 51, -3),
]


def saved(change=lambda row: row, **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows(map(change, csv.reader(io.StringIO(CLEAN))))
    return file.getvalue()


SAME = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "windows-1252": CLEAN.encode("cp1252"),
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN[:-1],
    "titles": "Staff, by age\nExported,2024\nage\n\n" + CLEAN,
    "padded title": "Staff,,,\n,,,\n" + CLEAN,
    "units": HEADER + ",,years,$\n" + BODY,
    "sep line": "sep=^\n" + saved(delimiter="^"),
    "blank rows": "\n" + CLEAN.replace("1e5", '\n,,,\n  \n"","",""\n1e5') + "\n\x1a",
    "empty columns": saved(lambda row: [*row, "", ""]),
    "empty columns in rows": HEADER + saved(lambda row: [*row, ""]).partition("\n")[2],
    "empty columns in header": HEADER.replace("\n", ",,\n") + BODY,
    "header case": " ID ,Full Name,AGE,Pay\n" + BODY,
    "header as comment": "# " + CLEAN,
    "column order": saved(lambda row: row[::-1]),
    "index column": saved(lambda row: ["" if row[0] == "id" else "0", *row]),
    "joined": "Staff\n" + CLEAN.replace("1e5", '\ufeffStaff\n"ID",full_name,age,pay\n1e5'),
    "all quoted": saved(quoting=csv.QUOTE_ALL),
    "comma and space": saved(delimiter="|", quoting=csv.QUOTE_ALL).replace("|", ", "),
    "tabs": saved(delimiter="\t"),
    "bars": saved(delimiter="|"),
    "colons": saved(delimiter="|").replace("|", "::"),
    "decimal commas": saved(delimiter=";").replace(".", ","),
    "quoted decimal commas": saved(lambda row: [cell.replace(".", ",") for cell in row]),
    "spark": CLEAN.replace('""', '\\"'),
    "r": '"","id","full_name","age","pay"\n"1","007","Müller, José",34,1234.5\n'
    '"2","1e5","NA",NA,0.25\n"3","12","say ""hi""\nthen go",51,-3\n',
    "r's write.table": '"id" "full_name" "age" "pay"\n"1" "007" "Müller, José" 34 1234.5\n'
    '"2" "1e5" "NA" NA 0.25\n"3" "12" "say \\"hi\\"\nthen go" 51 -3\n',
    "hive": saved(lambda row: [cell or "\\N" for cell in row], delimiter="\x01"),
    "comments": "".join(f"# Note {n}, of many\n#\n" for n in range(300)) + CLEAN,
    "comments without a space": "".join(f"#note {n}\n" for n in range(30)) + CLEAN,
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": saved(delimiter=";").replace(".", ",").replace("1234", "1.234"),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_gives_the_same_rows_however_it_is_saved(read, name):
    assert read(SAME[name], WANTED) == Table(ROWS, [0, 1, 2])


@pytest.mark.parametrize("top", ["", HEADER, HEADER.upper(), "|junk\n", "All staff,,,\n\n"])
def test_columns_name_a_file_without_a_header(read, top):
    assert read(top + BODY, WANTED, columns=NAMES) == Table(ROWS, [0, 1, 2])


@pytest.mark.parametrize(
    ("content", "wanted", "keys", "rows"),
    [
        ("x;y\n1,234;a\n2,5;b\n", "x:number", {}, [(1.234,), (2.5,)]),
        ("x;y\n1,234;a\n2.5;b\n", "x:number", {}, [(1234,), (2.5,)]),
        ("x;y\n1.234;2,5\n", "x:integer y:number", {}, [(1234, 2.5)]),
        ("x;y\n1,234;a\n", "x:number", {"decimal": "."}, [(1234,)]),
        ("x\ty\n1.234\ta, b\n", "x:number", {}, [(1.234,)]),
        ("x\n1,5\n\n2\n", "x:number", {}, [(1.5,), (2,)]),
        ("x\na, b\nx\nx, y\nc\n", "x", {}, [("a, b",), ("x",), ("x, y",), ("c",)]),
        ("x,X\n1,2\n", "X X:integer", {}, [("2", 2)]),
        ("x,y,y\n1,2,3\n", "x", {}, [("1",)]),
        ("0,1\n1,0\n0,1\n", "0", {}, [("1",), ("0",)]),
        ("x,y\n ?,NA\n", "x y", {"missing": "?"}, [(None, "NA")]),
        ('x,y\n5" nail,"open\n"a" b,"c"\n', "x y", {}, [('5" nail', '"open'), ('"a" b', "c")]),
        ('x\ty\na\t"b"\nc\t"d\ne\t"f" g\n', "y", {}, [('"b"',), ('"d',), ('"f" g',)]),
        ('x,y\n1,"Dear Al,\nhi, you"\n', "y", {}, [("Dear Al,\nhi, you",)]),
        ('x,y\n1,"a\n2,b"\n', "y", {"quote": '"'}, [("a\n2,b",)]),
        ('x,y\n1,"a\n2,b"\n', "y", {"quote": "none"}, [('"a',), ('b"',)]),
        ("x,y\n1,'it''s, so'\n", "y", {"quote": "'"}, [("it's, so",)]),
        ("x<>y\n1<><2\n", "x y", {"delimiter": "<>"}, [("1", "<2")]),
        ("a::b:::c\n", "y z", {"columns": ["x", "y", "z"]}, [("b", ":c")]),
        ("a, b\tc\n", "x", {"columns": ["x", "y"]}, [("a, b",)]),
        ("a,b\nx,y\nc,d\n", "x", {"columns": ["x", "y"]}, [("a",), ("c",)]),
        ("p,q\n1,2\n", "y", {"columns": ["x", "y"], "skip_lines": 1}, [("2",)]),
        ("x,y\n1,Жизнь\n".encode("cp1251"), "y", {"encoding": "cp1251"}, [("Жизнь",)]),
        ('"x","y"\nNA,"NA"\n"a",NA\n', "x y", {}, [(None, "NA"), ("a", None)]),
        ('"x","y"\nNA,1\nDE,2\n', "x", {}, [("NA",), ("DE",)]),
        ('x,y\n"a, b",NA\n', "y", {}, [("NA",)]),
        ('x,y\n"a \\"b\\", c\\\\",1\n', "x y", {}, [('a "b", c\\', "1")]),
        ('x,y\n"C:\\dir\\","D:\\"\n', "x y", {}, [("C:\\dir\\", "D:\\")]),
        ('x,y\n"{""a"":""\\""""}",1\n', "x", {}, [('{"a":"\\""}',)]),
        ("x;y;z\n1;2;\n3;4\n5;6\n", "y z", {}, [("2", None), ("4", None), ("6", None)]),
        ("  x    y\n 1.5\t -2 \n10    3\n", "x:number y", {}, [(1.5, "-2"), (10, "3")]),
        ('1  2.5 "a b"\n3  4 "c"\n', "z", {"columns": ["x", "y", "z"]}, [("a b",), ("c",)]),
        ("# by NumPy\n# x y\n1e0 2\n3 4\n", "x:number y", {}, [(1, "2"), (3, "4")]),
        ("# x, the first\nx,y\n1,2\n", "x y", {}, [("1", "2")]),
        ("x,y\n#a,1\n# b,2\n", "x", {}, [("#a",), ("# b",)]),
        ("v\n1 2 3\n4 5 6\n", "v", {}, [("1 2 3",), ("4 5 6",)]),
        (
            "% UCI\n@RELATION r\n@attribute x real\n@attribute 'y z' {'a, b',c}\n@data\n"
            "1,'a, b'\n%\n?,c\n% a, b\n",
            "x y_z",
            {},
            [("1", "a, b"), (None, "c")],
        ),
        ("é,y\n1,2\n".encode("cp1252"), "é", {}, [("1",)]),
    ],
)
def test_readings(read, content, wanted, keys, rows):
    assert read(content, wanted, **keys) == Table(rows, list(range(len(rows))))


def test_bad_rows_are_rejected_alone(read):
    content = (
        'Title\nx,y\n1,"a\nb"\n\n2\ninf,c\n3,d,e\n4.5,"f\ng"\n5,é\n6,\udcff\n7,h\nTotal,28\n\n'
    )
    assert read(content.encode(errors="surrogateescape"), "x:integer y", encoding="utf-8") == Table(
        [(1, "a\nb"), (5, "é"), (7, "h")],
        [0, 5, 7],
        [
            Rejected(6, "has 1 field, not 2", "2"),
            Rejected(7, "x: 'inf' is infinite", "inf,c"),
            Rejected(8, "has 3 fields, not 2", "3,d,e"),
            Rejected(9, "x: '4.5' is not a whole number", '4.5,"f\ng"'),
            Rejected(12, NOT_TEXT, "6,�"),
            Rejected(14, "looks like a row of totals", "Total,28"),
        ],
    )


def test_padding_hides_no_ragged_row(read):
    table = read("x,y,z\n1,2,3,\n4,5,6,\n7,8,9\n1,3,\n1,2,3,4\n1,1,1,\n2,2,2,\n", "z:integer")
    assert table.rows == [(3,), (6,), (9,), (1,), (2,)]
    assert [row.line for row in table.rejected] == [5, 6]


def test_a_ragged_first_row_is_no_title(read):
    table = read("1,a\n2,b,c\n3,d,e\n", "x", columns=["x", "y", "z"])
    assert table == Table([("2",), ("3",)], [1, 2], [Rejected(1, "has 2 fields, not 3", "1,a")])


def test_the_last_row_settles_encoding_and_decimal_mark(read_once, monkeypatch):
    monkeypatch.setattr(base, "PIECE_BYTES", 1 << 16)
    content = "x;y\n" + f"1,234;{'a' * 50}\n" * 12_000 + "0,5;“é”\n"
    rows = read_once(content.encode("cp1252"), "x:number y").rows
    assert rows == [(1.234, "a" * 50)] * 12_000 + [(0.5, "“é”")]


@pytest.mark.parametrize(
    ("content", "wanted", "keys", "message"),
    [
        ("\ufeff\n ,\n", "x", {}, "is empty"),
        ("x,y\n\n", "x", {}, "has a header but no rows"),
        ("x,y\n", "x", {"columns": ["x", "y"]}, "has a header but no rows"),
        ("age,y\n1,2\n", "agee y", {}, "line 1: .*'agee'.*data.features.agee.*mean 'age'"),
        ("T\nage,y\n1,2\n", "agee", {}, "line 2: .*'agee'.*data.features.agee.*mean 'age'"),
        ("1,2\n", "z", {"columns": ["x", "y"]}, "data.source.columns: there is no column 'z'"),
        ("x,y,x\n1,2,3\n", "x", {}, "columns 1 and 3 are both named 'x'"),
        ("1,a\n2,b\n", "x", {}, "line 1: '1,a' looks like data.*data.source.columns"),
        ("p,a\nq,b\n", "x", {}, "no header.*data.source.columns"),
        ("1,2,3\n", "x", {"columns": ["x", "y"]}, "has 3 field.*columns names 2"),
        ("1,2\n3,4\n", "x", {"columns": ["x"]}, "has 2 field.*columns names 1"),
        ("x,y\n1,2,3\n4,5,6\n", "x", {}, "line 2: .*3 fields, but the header has 2"),
        ("a;1,5\n", "x", {"columns": ["x", "y"]}, "line 1: both ',' and ';'.*source.delimiter"),
        ("y,x\n1,2\n", "x", {"columns": ["x", "y"]}, "line 1: .*order y, x, not x, y"),
        ("x,y\n1,2\ny,x\n3,4\n", "x", {}, "line 3: .*order y, x, not x, y"),
        ("1,2,3\nx,y,z\n4,5,6\n", "x", {}, "line 1: '1,2,3' looks like data.*skip_lines to 1"),
        ('x,y\n7,a\n"1,234",b\n', "x:number", {}, "line 3: '1,234' may be 1.234 or 1234.*decimal"),
        ("x;y\n1.234;a\n", "x:number", {}, "line 2: '1.234' .*data.source.decimal"),
        ("x\ty\n" + "1.234\ta\n" * 30 + "1,5\tb\n", "x:number", {}, "line 2: .*source.decimal"),
        ('x,y\n1,"a"\n2,"b\n3,c\n4,5"\n', "x", {}, "line 3: '2,\"b' opens.*data.source.quote"),
        ("x,y\n1,a\n2,Жизнь\n".encode("cp1251"), "x", {}, "line 3: .*data.source.encoding"),
        (b"PK\x03\x04\x14\x00", "x", {}, "no workbook"),
        (b"PAR1\x15\x04", "x", {}, "Parquet"),
        ('{"x": 1, "y": 2}\n', "x", {}, "JSON"),
        (random.Random(0).randbytes(2000), "x", {}, "binary data"),
        (gzip.compress(CLEAN.encode())[:-12], "id", {}, "cut short"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_refusals(read, content, wanted, keys, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(content, wanted, **keys)


def test_limits(read_once):
    wide = ",".join(f"c{place}" for place in range(MAX_COLUMNS)) + "\n" + "1," * MAX_COLUMNS
    assert read_once(wide[:-1], "c19999").rows == [("1",)]
    with pytest.raises(InputError, match="line 1: 20,001 columns"):
        read_once("c," + wide, "c0")
    long = "a" * (MAX_ROW_BYTES - 3)
    assert read_once(f"x,y\n1,{long}\n", "y").rows == [(long,)]
    for rows, tail in [(1, "a\n"), (500, "a\n"), (500, long * 4)]:
        with pytest.raises(InputError, match=f"line {rows + 2}: the row is longer"):
            read_once("x,y\n" + "1,2\n" * rows + f"1,{long}{tail}", "y")


def test_a_quote_that_stays_open_past_the_row_limit(read_once):
    line = "a" * 1000 + "\n"
    count = MAX_ROW_BYTES // 900
    assert len(read_once('x,y\n1,"open\n' + f"2,{line}" * count, "x").rows) == count + 1
    with pytest.raises(InputError, match=r"line 2: the quote .* does not close"):
        read_once('x,y\n1,"open\n' + line * count + '"\n', "x")


@pytest.mark.parametrize(
    "keys",
    [{"delimiter": ""}, {"quote": "«"}, {"encoding": "hex"}, {"decimal": ";"}, {"columns": []}],
)
def test_bad_keys(keys):
    with pytest.raises(InputError, match=f"^data.source.{next(iter(keys))}: "):
        schema.validate(CsvSource, {"format": "csv", "files": "a", **keys}, "data.source")


def test_a_plain_file_is_parsed_by_arrow_where_it_lies(read_once, monkeypatch, tmp_path):
    parse, results = Records.parse, []

    def watched(*arguments):
        results.append(parse(*arguments))
        return results[-1]

    monkeypatch.setattr(Records, "parse", watched)
    assert read_once(CLEAN + "\n,,,\n1,a,bad,2\n", WANTED).rows == ROWS
    assert results and None not in results
    assert [path.name for path in tmp_path.iterdir()] == ["table.csv"]


def expect(records):
    """The table of three text columns that (line, cells) pairs make, and its rejected lines."""
    data = [(line, [re.sub("\r\n?", "\n", c).strip() for c in cells]) for line, cells in records]
    data = [(line, cells) for line, cells in data if any(cells)]
    numbers = [number for number, (_, cells) in enumerate(data) if len(cells) == 3]
    rows = [tuple(cell or None for cell in data[number][1]) for number in numbers]
    return rows, numbers, [line for line, cells in data if len(cells) != 3]


@pytest.mark.parametrize("seed", range(40))
def test_any_cut_reads_as_the_csv_module_does(read_once, monkeypatch, seed):
    rng = random.Random(seed)
    delimiter = rng.choice(",;\t|")
    alphabet = ["a", "é", " ", '"', '"', delimiter, "\n", "\r\n", "\r"]
    file = io.StringIO(newline="")
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(file, delimiter=delimiter, quoting=quoting)
    writer.writerows(["xyz", "123"])
    for _ in range(30):
        width = rng.choice([3] * 12 + [0, 2, 4] * (seed % 2))
        row = ["".join(rng.choices(alphabet, k=rng.randrange(5))) for _ in range(width)]
        writer.writerow(row)
    content = file.getvalue()
    reader, records, line = csv.reader(io.StringIO(content, ""), delimiter=delimiter), [], 1
    for cells in reader:
        records.append((line, cells))
        line = reader.line_num + 1

    encoded = content.encode(rng.choice(["utf-8", "utf-16"]))
    for size in (rng.randrange(1, 20), rng.randrange(20, 200), 1 << 20):
        monkeypatch.setattr(base, "PIECE_BYTES", size)
        table = read_once(encoded, "x y z", quote='"')
        assert (table.rows, table.numbers, [r.line for r in table.rejected]) == expect(records[1:])


@pytest.mark.parametrize("seed", range(40))
def test_any_cut_of_stray_quotes_reads_as_the_grammar_says(read_once, monkeypatch, seed):
    rng = random.Random(seed)
    alphabet = ["a", "a", "a", " ", '"', '"']
    content = "x,y,z\n" + "1,2,3\n" * 40
    for _ in range(30):
        content += ",".join("".join(rng.choices(alphabet, k=rng.randrange(4))) for _ in "xyz")
        content += "\n"
    field = re.compile(r'(?: *"((?:[^"]|"")*+)" *|([^,\n]*))([,\n])')
    records, cells, line = [], [], 1
    for match in field.finditer(content):
        cells.append(match[2] if match[1] is None else match[1].replace('""', '"'))
        if match[3] == "\n":
            records.append((line, cells))
            cells, line = [], content.count("\n", 0, match.end()) + 1

    for size in (rng.randrange(10, 60), 1 << 20):
        monkeypatch.setattr(base, "PIECE_BYTES", size)
        table = read_once(content, "x y z", quote='"')
        assert (table.rows, table.numbers, [r.line for r in table.rejected]) == expect(records[1:])


def unnamed(width, **keys):
    return {"columns": [f"c{place}" for place in range(width)], **keys}


HEART = "c0:integer c9:number c12:integer", unnamed(14, missing="?")
PLAY = "dialogue line_number:integer", {}


@pytest.mark.parametrize(
    ("path", "count", "wanted", "keys"),
    [
        ("adult/adult.data", 32_561, "c0:number c1 c14", unnamed(15, missing="?")),
        ("adult/adult.test", 16_281, "c0:number c1 c14", unnamed(15, missing="?")),
        ("criteo/train.tiny.csv", 1_999, "Label:integer I2:integer C26", {}),
        ("criteo/test.tiny.csv", 1_999, "Label:integer I2:integer C26", {}),
        ("heart_disease/processed.cleveland.data", 303, *HEART),
        ("heart_disease/processed.hungarian.data", 294, *HEART),
        ("heart_disease/processed.switzerland.data", 123, *HEART),
        ("heart_disease/processed.va.data", 200, *HEART),
        ("movielens/movies.csv", 9_742, "movieId title genres", {}),
        ("movielens/ratings.csv", 100_836, "userId rating:number timestamp:integer", {}),
        ("movietweetings/movies.dat", 10_506, "c0 c1 c2", unnamed(3)),
        ("movietweetings/ratings.dat", 100_000, "c1 c2:number c3:integer", unnamed(4)),
        ("nycflights/nycflights.csv.gz", 336_776, "carrier arr_delay:number", {}),
        ("shakespeare/plays/hamlet.csv", 4_217, *PLAY),
        ("shakespeare/plays/julius_caesar.csv", 2_748, *PLAY),
        ("shakespeare/plays/macbeth.csv", 2_553, *PLAY),
        ("shakespeare/plays/othello.csv", 3_742, *PLAY),
        ("shakespeare/plays/romeo_juliet.csv", 3_282, *PLAY),
        ("sms_spam/SMSSpamCollection", 5_574, "c0 c1", unnamed(2)),
    ],
)
def test_published_row_counts(read_file, real_data, path, count, wanted, keys):
    table = read_file(real_data(path), wanted, **keys)
    assert (table.numbers, table.rejected) == (list(range(count)), [])


def test_sms_messages_keep_their_quotes(read_file, real_data, monkeypatch):
    monkeypatch.setattr(base, "PIECE_BYTES", 20_000)
    path = real_data("sms_spam/SMSSpamCollection")
    lines = [line.decode().split("\t") for line in path.read_bytes().splitlines()]
    expected = [(label, text.strip()) for label, text in lines]
    assert read_file(path, "c0 c1", **unnamed(2)).rows == expected


def test_decimal_commas_do_not_hide_the_header(make_source):
    source = make_source("csv", "row;x\n0;1,5\n1;2,5\n")
    assert source.names(source.inputs()[0]) == ["row", "x"]


def test_the_sep_line_of_a_joined_file_is_not_a_row(load):
    loaded = load("csv", "sep=;\na;b\n1;2\nsep=;\na;b\n3;4\n", "a b")
    assert (loaded.rows, loaded.rejected) == ([("1", "2"), ("3", "4")], [])


@pytest.mark.parametrize(
    ("content", "line", "reason"),
    [
        ("who,what,où\nx,y,1\nWho,what,when\nz,w,2\n", 3, "header of a table with other"),
        ("Sales Jan,,\nwho,what,où\nx,y,1\nSales Feb,,\nwho,what,où\nz,w,2\n", 4, "title"),
    ],
)
def test_another_tables_heading_is_no_row(read, content, line, reason):
    table = read(content, "who what")
    assert table.rows == [("x", "y"), ("z", "w")]
    assert [(row.line, reason in row.reason) for row in table.rejected] == [(line, True)]


def test_a_row_may_hold_a_few_of_the_names(read):
    table = read("user,item,kind,note\nuser,item,a,b\n", "user item")
    assert table.rows == [("user", "item")] and not table.rejected


def test_numbered_names_are_found_again_without_a_look_at_every_row(read, monkeypatch):
    looked_at = []
    monkeypatch.setattr(headings, "is_header", lambda cells, _: looked_at.append(cells[-1]))
    rows = ["x_1,x_2,x_3,x_4,y", "1,2,3,4,y", "x_1,x_2,x_3,x_4,z", "5,6,7,8,9"]
    table = read("\n".join(rows), "x_1")
    assert table.rows == [("1",), ("5",)] and [row.line for row in table.rejected] == [3]
    assert set(looked_at) == {"z"}
