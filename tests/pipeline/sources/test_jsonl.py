import codecs
import gzip
import json
import random

import pytest

from pipeline.errors import InputError
from pipeline.sources.base import MAX_COLUMNS, MAX_ROW_BYTES
from pipeline.sources.jsonl.objects import MAX_DEPTH

OBJECTS = [
    {"id": "007", "who": {"name": "Müller, José", "age": 34}, "ok": True},
    {"who": {"age": None, "name": 'a } " { \\'}, "id": 12, "ok": False},
    {"id": 1.5},
]
WANTED = "id who.name who.age:integer ok:number"
ROWS = [("007", "Müller, José", 34, 1), ("12", 'a } " { \\', None, 0), ("1.5", None, None, None)]


def dumps(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


LINES = "".join(dumps(each) + "\n" for each in OBJECTS)
LAYOUTS = {
    "lines": LINES,
    "array": dumps(OBJECTS),
    "pretty array": dumps(OBJECTS, indent=2),
    "pretty objects": "\n".join(dumps(each, indent=2) for each in OBJECTS),
    "unindented objects": "\n".join(dumps(each, indent=0) for each in OBJECTS),
    "one line": LINES.replace("\n", ""),
    "commas": LINES.replace("\n", ",\n"),
    "blank lines": "\n" + LINES.replace("\n", "\n \n"),
    "other case": LINES.replace('"who"', '"Who"'),
}
SAVES = {
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "cp1252": lambda text: text.encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_rows(load, layout):
    loaded = load("jsonl", LAYOUTS[layout], WANTED)
    assert (loaded.rows, loaded.numbers, loaded.rejected) == (ROWS, [0, 1, 2], [])
    assert loaded.pieces > 1


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize("layout", ["lines", "pretty array"])
def test_files_as_people_save_them(load, layout, save):
    assert load("jsonl", SAVES[save](LAYOUTS[layout]), WANTED).rows == ROWS


def test_numbers_stay_as_typed(load):
    ids = ["1e5", "12345678901234567890", "1.50", "-0", '"007"']
    loaded = load("jsonl", "".join(f'{{"id": {each}}}\n' for each in ids), "id")
    assert loaded.rows == [(each.strip('"'),) for each in ids]


def test_a_bad_row_is_rejected_alone(load):
    bad = {
        '{"a": 1': "is not JSON",
        "[1]": "not a JSON object",
        '{"a": 1}{"a": 2}': "goes on after",
        '{"a": Infinity}': "a: 'Infinity' is infinite",
        '{"a": [1]}': "holds lists",
        '{"a": {"b": 1}}': "holds an object",
        '{"a": "\\ud83d"}': "surrogate",
        '{"a": "\0"}': "NUL",
        '{"b": ' + "[" * MAX_DEPTH + "]" * MAX_DEPTH + "}": "limit of 64 levels",
        '{"b": ' + "[" * 100_000 + "}": "limit of 64 levels",
        dumps(dict.fromkeys(range(MAX_COLUMNS + 1))): "limit of 20,000",
    }
    loaded = load("jsonl", "\n".join([*bad, '{"a": NaN}', '{"a": 2}']), "a:number")
    assert (loaded.rows, loaded.numbers) == ([(None,), (2,)], [len(bad), len(bad) + 1])
    for line, reason in enumerate(bad.values(), 1):
        assert reason in loaded.reasons[line]


def test_a_bad_object_in_an_array_names_its_line(load):
    loaded = load("jsonl", '[\r\n{"a":\r\n1},\r\n{"a": tru},\r\n{"a": 3}]', "a")
    assert (loaded.rows, list(loaded.reasons)) == ([("1",), ("3",)], [4])


def test_dotted_names(load, make_source):
    rows = [{"a.b": 1, "cart": [{"sku": "x"}, {"sku": "y"}], "v": [1, 2]}, {"a": {"b": 2}}]
    loaded = load("jsonl", dumps(rows), "a.b cart.sku:texts cart.1.sku v.0 v:numbers")
    assert loaded.rows == [("1", ["x", "y"], "y", "1", [1, 2]), ("2", None, None, None, None)]
    source = make_source("jsonl", dumps(rows))
    assert source.names(source.inputs()[0]) == ["a.b", "cart.sku", "v"]


def test_a_column_may_mix_lists_with_text(load):
    rows = [{"t": ["a", 1]}, {"t": "a|b"}, {"t": []}, {"t": ["a", ["b"]]}, {"t": "c|d"}]
    loaded = load("jsonl", dumps(rows), "t:texts")
    assert loaded.rows == [(["a", "1"],), (["a", "b"],), (None,), (["c", "d"],)]
    assert loaded.reasons == {1: "t: mixes lists with single values"}


def test_a_key_that_a_file_lacks_must_be_optional(load):
    with pytest.raises(InputError, match=r"Did you mean 'who\.age'.*data\.source\.optional"):
        load("jsonl", LINES, "who.ago")
    assert load("jsonl", LINES, "extra", optional=["extra"]).rows == [(None,)] * 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,age\n1,2\n", "line 1: 'id,age' is not JSON"),
        ("[]", "has no rows"),
        ('[{"id": 1},\n{"id": 2}', "line 2: the array is not closed"),
        ('[{"id": 1},\n{"id": 2', "line 2: .* is not a whole JSON object"),
        ('[{"id": 1},\n5, {"id": 2}]', "line 2: '5, ' is not a whole JSON object"),
        ('{"data": [{"id": 1}, {"id": 2}]}', "its rows under 'data'"),
        ('{"user_data": {}}', "format to leaf"),
    ],
)
def test_a_wrong_file_is_explained(load, content, message):
    with pytest.raises(InputError, match=message):
        load("jsonl", content, "id")


@pytest.mark.parametrize("frame", ["{}", "[{}]"])
@pytest.mark.parametrize("size", [MAX_ROW_BYTES, 3 * MAX_ROW_BYTES])
def test_a_long_row_is_refused(load, frame, size):
    rows = '{"id": 1}\n{"id": "' + "x" * size + '"}\n'
    with pytest.raises(InputError, match="longer than the limit of 4 MiB"):
        load("jsonl", frame.format(rows), "id")


@pytest.mark.parametrize("seed", range(10))
def test_random_files_read_as_the_standard_library_reads_them(load, seed):
    rng = random.Random(seed)

    def text():
        return "<" + "".join(rng.choices('{}[]"\\,:\n\r é\u2028', k=rng.randrange(8))) + ">"

    rows = [{text(): [{text(): text()}], "a": {"b": text()}} for _ in range(30)]
    indent = rng.choice([None, 0, 2])
    content = rng.choice([dumps(rows, indent=indent), "\n".join(map(dumps, rows))])
    loaded = load("jsonl", content, "a.b", piece_bytes=rng.randrange(1, 300))
    assert loaded.rows == [(row["a"]["b"],) for row in rows]
