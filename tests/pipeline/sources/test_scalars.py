import datetime
import decimal
import uuid

import pyarrow as pa
import pytest

from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column

NOON = datetime.datetime(2020, 1, 2, 12, tzinfo=datetime.UTC)
ID = uuid.UUID(int=7)


def convert(cells, kind, *missing):
    return kinds.convert(cells, Column("c", kind, "data.features.c"), kinds.Spelling(missing))


@pytest.mark.parametrize(
    ("cells", "written"),
    [
        (pa.array([1, None, -9, -(2**63)]), ["1", "", "-9", str(-(2**63))]),
        (pa.array([2**64 - 1, 1], pa.uint64()), [str(2**64 - 1), "1"]),
        (pa.array([1e10, 3.0, float("nan"), -9.0]), ["10000000000", "3", "", "-9"]),
        (pa.array([0.1, float("inf"), 1e300]), ["0.1", "inf", "1e+300"]),
        (pa.array([0.1, 3], pa.float32()), ["0.1", "3"]),
        (pa.array([True, False, None]), ["true", "false", ""]),
        (pa.array([decimal.Decimal("1.50"), decimal.Decimal(2)]), ["1.50", "2.00"]),
        (pa.array([" 007", None, " 007"]).dictionary_encode(), ["007", "", "007"]),
        (pa.array(["1e5", "NA"], pa.large_string()), ["1e5", "NA"]),
        (pa.array([b"12", b"", None]), ["12", "", ""]),
        (pa.array([datetime.timedelta(minutes=1)]), ["60"]),
        (pa.array([ID.bytes], pa.uuid()), [str(ID)]),
        (pa.nulls(2), ["", ""]),
    ],
)
@pytest.mark.parametrize("kind", ["text", "number", "integer"])
def test_a_typed_cell_reads_as_its_text_does(cells, written, kind):
    assert convert(cells, kind, "-9") == convert(pa.array(written), kind, "-9")


@pytest.mark.parametrize("unit", ["s", "ms", "ns"])
def test_a_timestamp_does_not_show_its_unit(unit):
    cells = pa.array([NOON, None], pa.timestamp(unit, "UTC"))
    assert convert(cells, "text").values.to_pylist() == ["2020-01-02 12:00:00Z", None]
    assert convert(cells, "integer").values.to_pylist() == [NOON.timestamp(), None]


def test_bytes_that_are_not_text_fail_alone():
    converted = convert(pa.array([b"\xff", "é".encode()]), "text")
    assert converted.values.to_pylist() == [None, "é"]
    assert list(converted.failures) == [0]


@pytest.mark.parametrize(("cell", "remedy"), [([1], "multi or vector"), ({"a": 1}, "'c.a'")])
def test_nested_cells_are_refused(cell, remedy):
    with pytest.raises(InputError, match=remedy):
        convert(pa.array([cell]), "number")
