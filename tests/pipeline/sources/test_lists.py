"""Lists, against what Python, JSON and NumPy write."""

import json
import random

import numpy as np
import pyarrow as pa
import pytest

from pipeline.errors import InputError
from pipeline.sources import kinds
from pipeline.sources.base import Column


def read(cells, kind, decimal=".", **given):
    """Settles and converts, as a job does."""
    cells = cells if isinstance(cells, pa.Array) else pa.array(cells, pa.string())
    spelling = kinds.Spelling(["?"], decimal)

    def sample(asked):
        return kinds.convert(cells, asked, spelling).values.drop_null()

    column = kinds.settle(Column("x", kind, "data.features.x", **given), sample)
    converted = kinds.convert(cells, column, spelling)
    assert pa.types.is_fixed_size_list(converted.values.type) == (kind == "numbers")
    return converted.values.to_pylist(), converted.failures


@pytest.mark.parametrize("write", [json.dumps, repr, lambda items: str(np.array(items)), None])
def test_texts_survive_being_printed(write):
    rng = random.Random(0)
    words = ["a", "007", "it's", 'a "b"', "x, y|z", "[q]", "back\\slash", "東京😀", "null", "a\nb"]
    lists = [rng.choices(words, k=rng.randrange(12)) for _ in range(100)]
    cells = list(map(write, lists)) if write else pa.array([["cut"], *lists])[1:]
    assert read(cells, "texts") == ([items or None for items in lists], {})


@pytest.mark.parametrize(("mark", "given"), [("|", None), (";", None), (",", None), ("::", "::")])
def test_items_keep_their_order_and_repeats(mark, given):
    cells = [cell.replace("|", mark) for cell in ["b| a |b", "Film Noir", "", "?", "|", "a||?|"]]
    expected = [["b", "a", "b"], ["Film Noir"], None, None, None, ["a"]]
    assert read(cells, "texts", separator=given) == (expected, {})


def test_brackets():
    cells = ["[1, 007, None]", "[deleted]", "[a]|[b]", "['a', 'b", "[1 2 ... 9]", '["\\ud800"]']
    values, failures = read(cells, "texts", separator="|")
    assert values == [["1", "007"], ["[deleted]"], ["[a]", "[b]"], None, None, None]
    assert sorted(failures) == [3, 4, 5]
    assert read(["[a, b]", "{c,d}"], "texts")[0] == [["a", "b"], ["c", "d"]]


@pytest.mark.parametrize("cells", [["a|b", "c,d"], ["red green", "blue"]])
def test_a_doubtful_separator_names_its_key(cells):
    with pytest.raises(InputError, match=r"Set data\.features\.x\.separator"):
        read(cells, "texts")


@pytest.mark.parametrize(
    "write",
    [
        *(json.dumps, lambda row: str(tuple(row)), lambda row: str(np.array(row))),
        *(lambda row, mark=mark: mark.join(map(str, row)) for mark in (" ", ",", "; ", "|", "\t")),
    ],
)
def test_numbers_survive_being_printed(write):
    rows = (np.random.default_rng(0).integers(-9999, 9999, (20, 30)) / 8).tolist()
    assert read([*map(write, rows), "", "NA", "[]"], "numbers") == (rows + [None] * 3, {})


@pytest.mark.parametrize("type", [pa.list_(pa.int8()), pa.list_(pa.float32(), 2)])
def test_arrow_lists_of_numbers(type):
    values, failures = read(pa.array([[0, 0], [1, 2], None, [3, None]], type)[1:], "numbers")
    assert values == [[1, 2], None, None] and list(failures) == [2]


def test_a_bad_vector_fails_alone():
    cells = ["1 2", "3 4", "1 2 3", "1 x", "1 nan", "1 1e39", "1,5 2,5", "[1 ... 2]"]
    values, failures = read(cells, "numbers")
    assert values == [[1, 2], [3, 4]] + [None] * 6
    assert sorted(failures) == [2, 3, 4, 5, 6, 7]
    assert failures[2] == "has a length of 3, not 2" and "'x'" in failures[3]


def test_decimal_commas():
    values, failures = read(["1,5;2", "1,5 2", "[1.5, 2]", "1.500;2"], "numbers", ",")
    assert values == [[1.5, 2]] * 3 + [None] and list(failures) == [3]


def test_a_column_without_vectors_is_refused():
    with pytest.raises(InputError, match="no train row holds a list of finite numbers"):
        read(["a b", ""], "numbers")
