import gzip

import pytest

from pipeline.errors import InputError
from pipeline.sources.base import MAX_ROW_BYTES

TEXT = '<html> "café"\n\n  {"a": 1},NA \nlast\n'
LINES = ['<html> "café"', '{"a": 1},NA', "last"]


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("\n", "\r\n").encode("cp1252"),
        TEXT.replace("\n", "\r").rstrip(),
        gzip.compress(TEXT.encode()),
    ],
    ids=["plain", "bom", "utf-16", "windows", "cr", "gzip"],
)
def test_files_as_people_save_them(load, content):
    loaded = load("text", content, "text")
    assert (loaded.rows, loaded.numbers) == ([(line,) for line in LINES], [0, 1, 2])
    assert load("text", content, "text", unit="document").rows == [(TEXT.strip(),)]


def test_a_damaged_line_is_rejected_alone(load):
    loaded = load("text", "é\r\n\r\n".encode() + b"\xff\r\nok", "text", encoding="utf-8")
    assert (loaded.rows, list(loaded.reasons)) == ([("é",), ("ok",)], [3])


@pytest.fixture
def reviews(tmp_path):
    files = {
        "neg/1.txt": b"bad\nfilm",
        "neg/2.txt": b"",
        "pos/1.TXT": "très bon".encode("cp1252"),
        "pos/.hidden.txt": b"no",
        "pos/notes.md": b"no",
    }
    for name, content in files.items():
        (path := tmp_path / "reviews" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return tmp_path / "reviews"


@pytest.mark.parametrize("pattern", ["", "*"])
def test_folders_name_the_classes(load, reviews, pattern):
    documents = load("text", reviews / pattern, "text folder file", unit="document")
    assert documents.rows == [("bad\nfilm", "neg", "1"), ("très bon", "pos", "1")]
    lines = load("text", reviews / pattern, "text folder")
    assert lines.rows == [("bad", "neg"), ("film", "neg"), ("très bon", "pos")]


def test_a_bad_document_is_rejected_alone(load, reviews):
    (reviews / "pos/2.txt").write_bytes(b"%PDF-1.4")
    (reviews / "pos/3.txt").write_bytes(b"x" * (MAX_ROW_BYTES + 1))
    loaded = load("text", reviews, "text", unit="document")
    first, second = (row.reason for row in loaded.rejected)
    assert len(loaded.rows) == 2
    assert first.startswith("pos/2.txt is not text")
    assert second.startswith("pos/3.txt is longer than the limit")


def test_mistakes_are_explained(load, reviews):
    with pytest.raises(InputError, match="Choose from: text, file, folder"):
        load("text", TEXT, "label")
    with pytest.raises(InputError, match="line 2: the line is longer than the limit"):
        load("text", "a\n" + "x" * (MAX_ROW_BYTES + 1), "text")
    (reviews / "README").write_text("hello")
    with pytest.raises(InputError, match=r"both files.*and folders"):
        load("text", reviews / "*", "text")


def test_tiny_shakespeare(load, real_data):
    path = real_data("shakespeare") / "input.txt"
    loaded = load("text", path, "text", piece_bytes=100_000)
    assert len(loaded.rows) == 40_000 - 7_223
    assert loaded.rows == [(line.strip(),) for line in path.read_text().splitlines() if line]


def test_a_folder_may_be_a_client(prepare_data, reviews):
    data = prepare_data(
        {"train": [f"{reviews}/*"]},
        source={"format": "text"},
        features={"text": "categorical"},
        client={"file": True},
    )
    assert {name: len(own) for name, own in data.clients("train").items()} == {"neg": 2, "pos": 1}
