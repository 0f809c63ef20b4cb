import numpy as np
import pyarrow as pa
import pytest

from pipeline.sources import values


def convert(cells, kind, **options):
    converted = values.convert(pa.array(cells, pa.string()), kind, **options)
    return converted.values.to_pylist(), converted.failures


def test_text_stays_as_typed():
    cells = ["007", "1e5", "12345678901234567890", " NA ", "null", "", " ", " ?", None]
    expected = ["007", "1e5", "12345678901234567890", "NA", "null", None, None, None, None]
    assert convert(cells, "text", missing=["?"]) == (expected, {})


@pytest.mark.parametrize(
    ("kind", "decimal", "cell", "expected"),
    [
        ("number", ".", " .7 ", 0.7),
        ("number", ".", "+5.", 5),
        ("number", ".", "-1.5E-3", -0.0015),
        ("number", ".", "1,234,567.5", 1234567.5),
        ("number", ".", "12,34,567", 1234567),
        ("number", ".", "1'234.5", 1234.5),
        ("number", ".", "\u22123", -3),
        ("number", ".", "($1,200.50)", -1200.5),
        ("number", ".", "3.75-", -3.75),
        ("number", ".", "\uff11\uff12\uff0e\uff15", 12.5),
        ("number", ".", "3.4028235e38", 3.4028235e38),
        ("number", ".", "59.38%", 0.5938),
        ("number", ",", "-7,5 %", -0.075),
        ("number", ".", "0.25D+02", 25),
        ("number", ",", "1.234,5", 1234.5),
        ("number", ",", "1\u00a0234,5 €", 1234.5),
        ("number", ",", "1,5e2", 150),
        ("integer", ".", "007", 7),
        ("integer", ".", "63.0", 63),
        ("integer", ".", "+4", 4),
        ("integer", ".", "-0.0", 0),
        ("integer", ".", "1.0e+05", 100000),
        ("integer", ".", "9007199254740993.0", 2**53 + 1),
        ("integer", ".", "9223372036854775807", 2**63 - 1),
        ("integer", ".", "-9223372036854775808", -(2**63)),
        ("integer", ",", "1.234,00", 1234),
    ],
)
def test_a_value_reads_the_same_alone_and_beside_a_bad_one(kind, decimal, cell, expected):
    assert convert([cell], kind, decimal=decimal) == ([expected], {})
    assert convert([cell, "x"], kind, decimal=decimal) == (
        [expected, None],
        {1: "'x' is not a number"},
    )


@pytest.mark.parametrize(
    ("kind", "cell", "reason"),
    [
        ("number", "-Infinity", "is infinite"),
        ("number", "1e39", "is too large"),
        ("number", "1e999", "is too large"),
        ("number", "1,5", "is not a number with the decimal mark '.'"),
        ("number", "1 2", "is not a number"),
        ("number", "10²", "is not a number"),
        ("number", "12%%", "is not a number"),
        ("number", "-5-", "is not a number"),
        ("number", "0x1F", "is not a number"),
        ("integer", "0x1F", "is not a number"),
        ("integer", "--5", "is not a number"),
        ("integer", "inf", "is infinite"),
        ("integer", "63.5", "is not a whole number"),
        ("integer", "1.00000000000000000001", "is not a whole number"),
        ("integer", "9223372036854775808", "is too large"),
        ("integer", "12345678901234567890123", "is too large"),
    ],
)
def test_a_bad_value_fails_alone(kind, cell, reason):
    assert convert(["1", cell, ""], kind) == ([1, None, None], {1: f"{cell!r} {reason}"})


@pytest.mark.parametrize("kind", ["number", "integer"])
@pytest.mark.parametrize("cell", ["", " NA", "NaN", "null", "#N/A", "?", "-9", "-9.0"])
def test_missing_numbers(kind, cell):
    assert convert([cell, "2"], kind, missing=["?", "-9"]) == ([None, 2], {})


@pytest.mark.parametrize("kind", ["text", "number", "integer"])
def test_no_cells(kind):
    assert convert([], kind, decimal=",") == ([], {})


def test_random_values_come_back_exactly():
    rng = np.random.default_rng(0)
    floats = (rng.normal(size=500) * 10.0 ** rng.integers(-30, 30, 500)).tolist()
    commas = [repr(value).replace(".", ",") for value in floats]
    assert convert(commas, "number", decimal=",") == (floats, {})
    integers = rng.integers(-(2**63), 2**63, 500).tolist()
    assert convert([f"{value:,}.0" for value in integers], "integer") == (integers, {})


def test_decimal_evidence():
    cells = pa.array(["1.5", "0.125", "1,234,567", "2,5", "1,234", "12", "a,b", " 1.234"])
    points, commas, either_way = values.decimal_evidence(cells)
    assert (points, commas, either_way.tolist()) == (3, 1, [4, 7])
