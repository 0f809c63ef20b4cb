import dataclasses
import pickle

import pytest

from pipeline.sources import SOURCES, base
from pipeline.sources.base import Column
from pipeline.sources.table import SourceTable


@dataclasses.dataclass
class Loaded:
    rows: list = dataclasses.field(default_factory=list)
    numbers: list = dataclasses.field(default_factory=list)
    rejected: list = dataclasses.field(default_factory=list)
    pieces: int = dataclasses.field(default=0, compare=False)

    @property
    def reasons(self):
        return {row.line: row.reason for row in self.rejected}


@pytest.fixture
def make_source(tmp_path):
    """A source of some format, over a path or over a file with the given content."""

    def make(format, content, **keys):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / "rows"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return SOURCES.find(format, "format")(format=format, files=[str(path)], **keys)

    return make


@pytest.fixture
def load(tmp_path, monkeypatch, make_source):
    """Reads the columns in `wanted`, such as `id age:integer`, whole and then in small pieces.

    The two must agree. `pieces` counts the small ones.
    """

    def load_once(source, columns):
        table = SourceTable.open(source, source.inputs(), columns)
        loaded, before = Loaded(), 0
        for input in source.inputs():
            for piece in table.cut(input, str(tmp_path / f"scratch{input.rank}-")):
                rows = table.read(pickle.loads(pickle.dumps(piece)))
                loaded.rows += zip(*(rows.columns[c].to_pylist() for c in columns), strict=True)
                loaded.numbers += (rows.numbers + before).tolist()
                loaded.rejected += rows.rejected
                loaded.pieces += 1
                before += rows.count
        return loaded

    def load(format, content, wanted, *, piece_bytes=7, **keys):
        source = make_source(format, content, **keys)
        if isinstance(wanted, str):
            specs = (spec.partition(":") for spec in wanted.split())
            wanted = [Column(n, kind or "text", f"data.features.{n}") for n, _, kind in specs]
        whole = load_once(source, wanted)
        with monkeypatch.context() as patch:
            patch.setattr(base, "PIECE_BYTES", piece_bytes)
            cut = load_once(source, wanted)
        assert cut == whole
        return cut

    return load
