"""New rows' times are read as train's were, also those that only a transform sees."""

import datetime as dt

import pytest

from pipeline.features.provenance import taken_from_train
from pipeline.new_rows.reader import NewRows
from pipeline.prepared import example_proto
from pipeline.run import prepare

TRANSFORM = """
def seconds(batch):
    return batch.append_column("x", batch["at"].cast("int64"))
"""
DAYS = [dt.datetime(2020, 1, day, tzinfo=dt.UTC) for day in range(1, 29)]
JANUARY_2 = int(DAYS[1].timestamp())
FEATURE = {"features": {"at": "date"}}
TRANSFORMED = {"features": {"x": "integer"}, "transform": {"columns": {"at": "time"}}}
SPLIT = {"features": {"x": "integer"}, "transform": {}, "split": {"by": "time", "column": "at"}}


def write(path, cells):
    path.write_text("n,at\n" + "".join(f"1,{cell}\n" for cell in cells))
    return str(path)


def prepared(folder, cells, keys):
    (folder / "own.py").write_text(TRANSFORM)
    data = {"source": {"format": "csv", "files": write(folder / "train.csv", cells)}, **keys}
    if "transform" in keys:
        data["transform"] = {"name": f"{folder}/own.py:seconds", **keys["transform"]}
    return prepare({"data": data}, folder / "data")


def read(manifest, folder, cells, *overrides):
    """Each new row's seconds, or why it has none."""
    (piece,) = NewRows(manifest, [write(folder / "new.csv", cells)], overrides)
    found = list(piece.reasons)
    for rows, records in piece.records:
        for row, record in zip(rows, records.to_pylist(), strict=True):
            (entry,) = example_proto.message("Example").FromString(record).features[0].feature
            (found[row],) = entry.value.int64_list.value
    return found


@pytest.mark.parametrize("keys", [FEATURE, TRANSFORMED, SPLIT])
def test_the_order_is_trains_in_any_company(tmp_path, keys):
    manifest = prepared(tmp_path, [f"{day:%m/%d/%Y}" for day in DAYS], keys)
    assert "format" in taken_from_train(manifest)["at"]
    assert read(manifest, tmp_path, ["01/02/2020"]) == [JANUARY_2]
    first, other, *rest = read(manifest, tmp_path, ["01/02/2020", "31/01/2020", JANUARY_2])
    assert [first, *rest] == [JANUARY_2] * 2 and "is not month_first" in other


@pytest.mark.parametrize(
    "keys", [FEATURE, {"features": {"at": {"type": "date", "format": "milliseconds"}}}, TRANSFORMED]
)
def test_the_unit_is_trains_in_any_company(tmp_path, keys):
    manifest = prepared(tmp_path, [int(day.timestamp() * 1000) for day in DAYS], keys)
    assert read(manifest, tmp_path, [5000]) == [5]
    small, seconds, *rest = read(manifest, tmp_path, [5000, JANUARY_2, JANUARY_2 * 10**9])
    assert [small, *rest] == [5, JANUARY_2] and "looks like seconds" in seconds


def test_set_names_another_order(tmp_path):
    manifest = prepared(tmp_path, [f"{day:%m/%d/%Y}" for day in DAYS], SPLIT)
    assert read(manifest, tmp_path, ["02/01/2020"], "data.split.format=day_first") == [JANUARY_2]


def test_without_a_record_each_cell_speaks_for_itself(tmp_path):
    manifest = prepared(tmp_path, [f"{day:%m/%d/%Y}" for day in DAYS], TRANSFORMED)
    manifest = manifest.model_copy(update={"transform_times": None})
    doubtful, plain = read(manifest, tmp_path, ["01/02/2020", "28/01/2020"])
    assert "is not a time, or needs" in doubtful and plain == DAYS[-1].timestamp()
