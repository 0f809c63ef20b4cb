import unicodedata

import pytest

from pipeline.errors import InputError

WHOLE = {"split": {"validation": 0, "test": 0}}


@pytest.fixture
def values(write_table, prepare_data):
    """The clients, categories and classes of files that each hold one list of cells thrice."""

    def values(*files):
        paths = [
            write_table(f"{number}.csv", user=cells, kind=cells, y=cells, n=[number] * len(cells))
            for number, cells in enumerate(files)
        ]
        keys = {"features": {"kind": "categorical"}, "label": {"column": "y"}, **WHOLE}
        manifest = prepare_data(paths, client={"column": "user"}, **keys).manifest
        classes = manifest.label.vocabulary
        assert sorted(manifest.features["kind"].vocabulary) == classes
        assert manifest.splits["train"].clients == len(classes)
        return classes

    return values


def test_what_looks_the_same_is_one_value(values):
    name = "José Ruiz"
    spellings = [unicodedata.normalize("NFD", name), name.replace(" ", "\u00a0"), f" {name}\u200b"]
    assert values([name, *spellings, f"\u202a{name}\u202c", "\u200b"]) == [name]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ([["1", "2"], ["1.0", "", "2.0"]], ["1", "2"]),
        ([["1.0"], [""], ["1", "-3"]], ["-3", "1"]),
        ([["1.0", "2.0"], ["2.0"]], ["1.0", "2.0"]),
        ([["250", "250.0"], ["250"]], ["250", "250.0"]),
        ([["250"], ["250.0", "250.01"]], ["250", "250.0", "250.01"]),
        ([["1.1"], ["1.10"]], ["1.1", "1.10"]),
        ([["007"], ["7.0"]], ["007", "7.0"]),
        ([["True", "False"], ["FALSE"], ["true"]], ["False", "True"]),
        ([["NA", "DE"], ["na"]], ["DE", "NA", "na"]),
    ],
)
def test_a_point_zero_goes_only_where_the_files_show_that_it_is_none(values, files, expected):
    assert values(*files) == expected


@pytest.mark.parametrize("held", ["Churned", "churned.", "ｃhurned"])  # noqa: RUF001
def test_a_positive_in_another_spelling_stops_the_job_until_told(write_table, prepare_data, held):
    path = write_table(row=range(4), y=["churned", held, "stayed", "stayed"])
    label = {"column": "y", "type": "binary", "positive": "churned"}
    with pytest.raises(InputError, match=f"positive has 'churned', and the data has '{held}'"):
        prepare_data(path, label=label, **WHOLE)
    for keys, counts in [
        ({"exact": False}, [2, 2]),
        ({"exact": True}, [3, 1]),
        ({"positive": ["churned", held]}, [2, 2]),
        ({"map": {held: "churned"}}, [2, 2]),
    ]:
        assert prepare_data(path, label=label | keys, **WHOLE).manifest.label.counts == counts


def test_a_class_that_looks_like_a_gap_stops_the_job_until_told(write_table, prepare_data):
    path = write_table(row=range(3), y=["yes", "no", "NA"])
    with pytest.raises(InputError, match=r"holds 'NA'.*data\.source\.missing"):
        prepare_data(path, label={"column": "y"})
    assert (
        prepare_data(path, label={"column": "y"}, source={"missing": "NA"}).manifest.filtered == 1
    )
    label = {"column": "y", "vocabulary": ["yes", "no", "NA"]}
    assert prepare_data(path, label=label, **WHOLE).manifest.label.counts == [1, 1, 1]


def test_so_does_a_key_of_the_map(write_table, prepare_data):
    path = write_table(row=range(3), y=["ok", "OK", "bad"])
    label = {"column": "y", "map": {"ok": "good"}}
    with pytest.raises(InputError, match="map has 'ok', and the data has 'OK'"):
        prepare_data(path, label=label, **WHOLE)
    manifest = prepare_data(path, label=label | {"exact": False}, **WHOLE).manifest
    assert manifest.label.counts == [1, 2]


@pytest.mark.parametrize(
    ("keys", "rows"),
    [
        ({"drop": "7"}, None),
        ({"keep": "7"}, None),
        ({"drop": "7", "exact": False}, [3, 4]),
        ({"drop": "7", "exact": True}, [1, 2, 3, 4]),
        ({"keep": "7", "drop": ["007", "7.0"]}, [0]),
        ({"keep": "7.1"}, [3]),
    ],
)
def test_so_does_a_filters_value(write_table, prepare_data, keys, rows):
    path = write_table(row=range(5), code=["7", "007", "7.0", "7.1", "7.10"])
    filters = [{"name": "f", "column": "code", **keys}]
    if rows is None:
        with pytest.raises(InputError, match="of 'f' has '7', and the data has '007'"):
            prepare_data(path, filters=filters)
    else:
        assert sorted(prepare_data(path, filters=filters).by_row()) == rows


def test_a_marker_that_is_a_number_is_missing_as_pandas_writes_it(write_table, prepare_data):
    path = write_table(kind=["-9.0", "1.0"])
    data = prepare_data(path, source={"missing": -9}, features={"kind": "categorical"}, **WHOLE)
    assert data.manifest.features["kind"].vocabulary == ["1.0"]
