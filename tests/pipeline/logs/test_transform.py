import json
import pickle
import subprocess
import sys
import textwrap
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.job.layout import DatasetLayout
from pipeline.job.opening import open_job
from pipeline.sections.data_config import data_config


@pytest.fixture
def function(tmp_path):
    """Writes a function whose body starts on line 3, and returns its name for a config."""

    def write(body, parameters="batch, counters"):
        body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
        head = f"import pyarrow as pa, pyarrow.compute as pc\ndef f({parameters}):"
        (tmp_path / "own.py").write_text(f"{head}\n{body}\n")
        return f"{tmp_path}/own.py:f"

    return write


def test_it_maps_and_drops_and_rows_keep_their_identity(
    write_table, prepare_data, visits, function
):
    name = function(
        """
        counters["lima"] += pc.sum(pc.equal(batch["city"], "Lima"), min_count=0).as_py()
        batch = batch.append_column("twice", pc.multiply(batch["row"], factor))
        return batch.filter(pc.not_equal(batch["label"], "d")).sort_by("user")
        """,
        "batch, counters, *, factor: int = 1",
    )
    path, keys = write_table(**visits), {"transform": {"name": name, "factor": 2}}
    keys["features"] = {"row": "integer", "twice": "numeric"}
    plain, data = prepare_data(path), prepare_data(path, piece_bytes=9000, **keys)

    assert data.by_row() == {
        row: example | {"twice": 2 * row}
        for row, example in plain.by_row().items()
        if visits["label"][row] != "d"
    }
    kept = [row for row in plain.values("train", "row") if visits["label"][row] != "d"]
    assert data.values("train", "row") == kept
    assert data.manifest.counters["transform"] == visits["label"].count("d")
    assert data.manifest.counters["transform/lima"] == visits["city"].count("Lima")


def test_a_declared_kind_lets_it_mend_cells_and_other_columns_go_round(
    write_table, prepare_data, function
):
    name = function(
        """
        assert batch.column_names == ["weight", "_row"]
        return {"_row": batch["_row"], "weight": pc.replace_substring(batch["weight"], " kg", "")}
        """,
        "batch",
    )
    data = prepare_data(
        write_table(row=[0, 1], weight=["12 kg", ""]),
        transform={"name": name, "columns": {"weight": "text"}},
        features={"row": "integer", "weight": "numeric"},
    )
    assert {row: e.get("weight") for row, e in data.by_row().items()} == {0: 12, 1: None}


def test_filters_see_changed_cells_and_the_rest_as_the_file_wrote_them(
    prepare_data, function, tmp_path
):
    (tmp_path / "a.csv").write_text("row;x\n0;1,5\n1;2,5\n2;0,5\n")
    name = function(
        """
        x = pc.if_else(pc.equal(batch["row"], 2), "9", batch["x"])
        return batch.append_column("x", x)
        """
    )
    data = prepare_data(
        str(tmp_path / "a.csv"),
        transform={"name": name, "columns": ["row", "x"]},
        features={"row": "integer", "x": "categorical"},
        filters=[{"name": "large", "column": "x", "min": 2}],
    )
    assert {row: example["x"] for row, example in data.by_row().items()} == {1: b"2,5", 2: b"9"}


def test_it_sees_joined_columns_and_can_make_the_time(write_table, prepare_data, function):
    side = {"format": "csv", "files": write_table("side.csv", k="ab", month=["03", "02"])}
    name = function(
        """
        day = pc.binary_join_element_wise(batch["day"], batch["month"], "2024", "/")
        return batch.append_column("when", day)
        """
    )
    data = prepare_data(
        write_table(row=range(4), k="abab", day=["01", "28", "02", "27"]),
        join={"side": {"source": side, "column": "k"}},
        transform=name,
        split={"by": "time", "column": "when", "validation": 0.25, "test": 0.25},
    )
    assert [data.values(split, "row") for split in ("validation", "test")] == [[0], [2]]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("pass\n1 / 0", r"own\.py, line 4: ZeroDivisionError"),
        ("batch['absent']", r"own\.py, line 3: KeyError.*has the columns row, x, _row"),
        ("raise SystemExit(3)", r"own\.py, line 3: SystemExit"),
        ("return (", r"own\.py, line 3: SyntaxError"),
        ("pass", "returned None"),
        ("return batch.select(['row'])", "no column '_row'"),
        ("return batch.take([0, 0])", "some twice"),
        ("return batch.drop_columns('row')", "no column 'row', which data.features.row"),
        ("return batch.append_column('row', batch['x'])", "'a' is not a number"),
        ("counters['n'] = 0.5\nreturn batch", "whole numbers"),
        ("return batch[:0]", "2 filtered by transform"),
    ],
)
def test_faults_are_named(write_table, prepare_data, function, body, message):
    with pytest.raises(InputError, match=message):
        prepare_data(write_table(row=[0, 1], x="ab"), transform=function(body))


def test_an_edit_is_noticed(write_table, prepare_data, function, tmp_path):
    path, output = write_table(row=[0, 1]), tmp_path / "out"
    prepare_data(path, transform=function("return batch"), output=output)
    with pytest.raises(InputError, match=r"own\.py has changed"):
        prepare_data(path, transform=function("return batch[:1]"), output=output)


def test_it_runs_in_a_process_that_lacks_its_file(write_table, function, tmp_path):
    name = function("counters['seen'] += len(batch)\nreturn batch")
    source = {"format": "csv", "files": write_table(row=range(5))}
    section = {"source": source, "features": {"row": "integer"}, "transform": name}
    opened = open_job(
        data_config(load_config({"data": section})), DatasetLayout(str(tmp_path / "out"))
    )
    Path(name.removesuffix(":f")).unlink()
    script = """
import pickle, sys
from pipeline.job.stages import cut, read
job, (input,) = pickle.load(sys.stdin.buffer)
piece = next(cut.run(job, (0,), [cut.Origin(input, None)]))
print(next(read.run(job, piece.key, [piece.value])).value.tally.counts["transform/seen"])
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(opened))
    assert int(output) == 5


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_a_column_that_nothing_uses_costs_no_row(prepare_data, function, tmp_path, format):
    path, rows = tmp_path / "rows", [{"row": 0, "tags": ["a", "é"]}, {"row": 1, "tags": None}]
    if format == "jsonl":
        path.write_text("\n".join(json.dumps(row | {"odd": [1, [2]]}) for row in rows))
    else:
        pq.write_table(pa.Table.from_pylist([row | {"odd": b"\xff"} for row in rows]), path)
    data = prepare_data(
        str(path),
        source={"format": format},
        transform=function('return batch.append_column("seen", batch["tags"])'),
        features={"row": "integer", "seen": "multi"},
    )
    assert {row: e.get("seen") for row, e in data.by_row().items()} == {
        0: [b"a", "é".encode()],
        1: None,
    }


def test_paths_that_it_makes_start_at_the_table_and_are_decoded_a_few_at_a_time(
    write_table, prepare_data, function, tmp_path
):
    Image.new("L", (1, 1), 7).save(tmp_path / "dot.png")
    name = function(
        """
        counters["large batches"] += len(batch) > 5
        return batch.append_column("photo", pa.array(["dot.png"] * len(batch)))
        """
    )
    features = {"row": "integer", "photo": {"type": "image", "size": 100}}
    path = write_table(row=range(20))
    data = prepare_data(path, transform=name, features=features, shard_bytes=100_000)
    assert {example["photo"] for example in data.by_row().values()} == {bytes([7]) * 10_000}
    assert data.manifest.counters["transform/large batches"] == 0
