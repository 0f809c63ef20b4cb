"""What a prepared dataset holds, and what that depends on."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from apache_beam.metrics import MetricsFilter

from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.job import graph, runner
from pipeline.job.layout import DatasetLayout
from pipeline.job.opening import open_job
from pipeline.prepared import indexes
from pipeline.prepared.manifest import SPLITS
from pipeline.sections.data_config import data_config

FEATURES = {"row": "integer", "amount": "numeric", "city": "categorical"}
WHOLE = {"validation": 0, "test": 0}
FULL = {"features": FEATURES, "label": {"column": "label"}, "shard_bytes": 30_000}


def test_every_row_is_stored_once_as_it_was_and_shuffled(write_table, prepare_data, visits):
    data = prepare_data(write_table(**visits), piece_bytes=9000, **FULL)

    stored = [example for split in SPLITS for example in data.examples(split)]
    expected = [
        {"row": row, "label": label.encode()}
        | ({"amount": float(np.float32(amount))} if amount else {})
        | ({"city": city.encode()} if city else {})
        for row, _, amount, city, label in zip(*visits.values(), strict=True)
    ]
    assert sorted(stored, key=lambda example: example["row"]) == expected
    sizes = [data.manifest.splits[split].examples for split in SPLITS]
    assert sizes == [len(data.examples(split)) for split in SPLITS]
    assert sizes == pytest.approx([1200, 150, 150], abs=50)
    order = data.values("train", "row")
    assert abs(np.corrcoef(order, range(len(order)))[0, 1]) < 0.1


def test_split_folders_hold_only_shards_which_blocks_tile(write_table, prepare_data, visits):
    data = prepare_data(write_table(**visits), client={"column": "user"}, **FULL)

    train = data.manifest.splits["train"]
    assert len(train.files) > 3
    assert sorted(f"train/{path.name}" for path in (data.folder / "train").iterdir()) == train.files
    assert not (data.folder / "_scratch").exists()
    examples = []
    for file, index in zip(train.files, train.indexes, strict=True):
        content = (data.folder / file).read_bytes()
        for block in indexes.from_bytes((data.folder / index).read_bytes()).to_pylist():
            examples += data.decode(content[block["offset"] :][: block["size"]])
    assert examples == data.examples("train")


def test_statistics_equal_numpys_on_train_alone(write_table, prepare_data, visits):
    data = prepare_data(write_table(**visits), **FULL | {"label": None})

    for name in ("row", "amount"):
        info, values = data.manifest.features[name], data.values("train", name)
        present = np.array([value for value in values if value is not None], np.float64)
        assert info.missing == values.count(None)
        expected = [len(present), present.mean(), present.std(), present.min(), present.max()]
        assert list(dict(info.statistics).values()) == pytest.approx(expected, rel=1e-12)
    cities = Counter(city.decode() for city in data.values("train", "city") if city)
    assert data.manifest.features["city"].vocabulary == sorted(cities, key=lambda c: -cities[c])


@pytest.mark.parametrize(
    ("keys", "vocabulary"), [({}, "zabq"), ({"max_size": 2}, "za"), ({"min_count": 2}, "zab")]
)
def test_vocabulary_is_commonest_first_and_ties_go_by_value(
    write_table, prepare_data, keys, vocabulary
):
    features = {"x": {"type": "categorical", **keys}}
    data = prepare_data(write_table(x="bzbqzaaz"), features=features, split=WHOLE, shard_bytes=60)
    assert data.manifest.features["x"].vocabulary == list(vocabulary)


def test_the_manifest_keeps_a_format_that_the_data_settled(write_table, prepare_data):
    path = write_table(day=["01/02/2024", "28/02/2024"])
    format = prepare_data(path, features={"day": "date"}).manifest.features["day"].format
    again = {"day": {"type": "date", "format": format}}
    data = prepare_data(write_table("new.csv", day=["01/02/1970"]), features=again)
    assert data.values("train", "day") == [31 * 86_400]


def test_constant_and_absent_features(write_table, prepare_data):
    path = write_table(same=[0.1] * 30, none=[""] * 30, blank=[""] * 30)
    features = {"same": "numeric", "none": "integer", "blank": "categorical"}
    manifest = prepare_data(path, features=features, split=WHOLE, shard_bytes=500).manifest

    assert manifest.features["same"].statistics.std == 0
    assert manifest.features["none"].statistics.count == 0
    assert manifest.features["blank"].vocabulary == []
    assert "The feature 'none' is missing from every train example." in manifest.warnings


@pytest.mark.parametrize(
    "keys",
    [
        {"client": {"column": "user"}, "split": {"by": "client"}},
        {"client": {"partition": "shards", "count": 7}},
    ],
)
def test_bytes_depend_on_neither_pieces_nor_workers_nor_how_the_file_was_saved(
    write_table, prepare_data, visits, tmp_path, keys
):
    path = write_table(**visits)
    (tmp_path / "else [where]").mkdir()
    packed = tmp_path / "else [where]" / "copy.gz"
    packed.write_bytes(gzip.compress(Path(path).read_bytes().replace(b"\r\n", b"\n")))
    threads = ["--direct_num_workers=3", "--direct_running_mode=multi_threading"]

    first = prepare_data(path, **FULL, **keys)
    for other in (
        prepare_data(str(packed), piece_bytes=3000, **FULL, **keys),
        prepare_data(path, piece_bytes=11_000, beam_args=threads, **FULL, **keys),
        prepare_data(path, beam_args=["--direct_runner_bundle_repeat=1"], **FULL, **keys),
    ):
        assert other.contents() == first.contents()
        apart = {"config", "sources"}
        assert other.manifest.model_dump(exclude=apart) == first.manifest.model_dump(exclude=apart)
    assert prepare_data(path, seed=1, **FULL, **keys).contents() != first.contents()


def test_worker_processes_write_the_same_bytes(write_table, prepare_data, visits):
    path, keys = write_table(**visits), {"client": {"column": "user"}, **FULL}
    flags = ["--direct_num_workers=2", "--direct_running_mode=multi_processing"]
    alone = prepare_data(path, **keys)
    assert prepare_data(path, beam_args=flags, **keys).contents() == alone.contents()


def test_a_rejected_row_or_a_filter_moves_no_other_row(write_table, prepare_data):
    rows = list(range(600))
    before = prepare_data(write_table("a.csv", row=rows, x=rows))
    damaged = write_table("b.csv", row=["?!" if row == 3 else row for row in rows], x=rows)
    after = prepare_data(damaged, filters=[{"name": "f", "column": "x", "drop": [50, 400]}])

    for split in SPLITS:
        kept = [row for row in before.values(split, "row") if row not in (3, 50, 400)]
        assert after.values(split, "row") == kept


@pytest.fixture
def messy(write_table):
    path = write_table(
        row=[0, 1, 2, "three", 4, 5, 6, 7],
        age=[30, 10, 5, 30, 30, 30, 40, 99],
        user=["u", "u", "u", "u", "", "u", "v", "v"],
        label=["a", "a", "", "a", "a", "b", "a", "b"],
    )
    return path, {
        "label": {"column": "label"},
        "client": {"column": "user"},
        "filters": [
            {"name": "adults", "column": "age", "min": 18},
            {"name": "plausible", "column": "age", "min": 15, "max": 90},
        ],
        "split": WHOLE,
        "max_rejected": 0.125,
    }


def test_every_row_is_accounted_for(prepare_data, messy):
    path, keys = messy
    data = prepare_data(path, **keys)

    manifest = data.manifest
    assert sorted(data.values("train", "row")) == [0, 5, 6]
    assert (manifest.rows_read, manifest.rejected, manifest.filtered) == (8, 1, 4)
    assert manifest.counters == dict.fromkeys(
        ["missing_label", "missing_client", "adults", "plausible"], 1
    )
    (rejected,) = map(json.loads, (data.folder / "rejected/rows.jsonl").read_text().splitlines())
    assert list(rejected) == ["file", "line", "reason", "text"]
    assert (rejected["file"], rejected["line"], rejected["text"]) == (path, 5, "three,30,u,a")


def test_counts_are_beam_counters_too(messy, tmp_path):
    path, keys = messy
    section = {"source": {"format": "csv", "files": path}, "features": {"row": "integer"}, **keys}
    config = data_config(load_config({"data": section}))
    pipeline = runner.new_pipeline([])
    graph.build(pipeline, *open_job(config, DatasetLayout(str(tmp_path / "out"))))

    found = pipeline.run().metrics().query(MetricsFilter().with_namespace("fedbeam"))["counters"]
    counts = {counter.key.metric.name: counter.result for counter in found}
    assert counts.items() >= {"rows_read": 8, "rejected": 1, "filtered/adults": 1}.items()


def test_too_many_rejected_rows_fail_the_job_and_are_kept(prepare_data, messy, tmp_path):
    path, keys = messy
    with pytest.raises(InputError, match=r"1 of 8 rows.*rows\.csv, line 5: .*rejected/rows\.jsonl"):
        prepare_data(path, output=tmp_path / "out", **keys | {"max_rejected": 0.1})
    assert {path.name for path in (tmp_path / "out").iterdir()} == {".fedbeam", "rejected"}


@pytest.mark.parametrize(
    ("condition", "kept"),
    [
        ({"min": 2}, [1, 2]),
        ({"max": 2}, [0, 1]),
        ({"min": 2, "missing": "keep"}, [1, 2, 3]),
        ({"keep": [1, "3"]}, [0, 2]),
        ({"drop": 1}, [1, 2, 3]),
        ({"drop": 1, "max": 2}, [1]),
        ({"missing": "drop"}, [0, 1, 2]),
    ],
)
def test_filters(write_table, prepare_data, condition, kept):
    filters = [{"name": "f", "column": "x", **condition}]
    data = prepare_data(write_table(row=range(4), x=[1, 2, 3, ""]), filters=filters, split=WHOLE)
    assert sorted(data.values("train", "row")) == kept


def test_an_empty_train_split_names_the_cause(write_table, prepare_data):
    filters = [{"name": "huge", "column": "row", "min": 9}]
    with pytest.raises(InputError, match=r"train split is empty.*3 filtered by huge"):
        prepare_data(write_table(row=range(3)), filters=filters)


def test_a_single_row_goes_to_train(write_table, prepare_data):
    path, split = write_table(row=[7], label=["a"]), {"validation": 0.49, "test": 0.5}
    data = prepare_data(path, split=split, label={"column": "label"})

    assert data.values("train", "row") == [7]
    assert data.manifest.splits["test"].files == []
    assert any("single class" in warning for warning in data.manifest.warnings)
    assert any("validation split is empty" in warning for warning in data.manifest.warnings)


def test_only_an_empty_validation_split_that_nobody_asked_for_is_warned_of(
    write_table, prepare_data
):
    files = {"train": write_table(row=range(5))}
    (warning,) = prepare_data(files).manifest.warnings
    assert "validation split is empty" in warning
    assert not prepare_data(files, split={"validation": 0}).manifest.warnings
    assert not prepare_data(files["train"], split=WHOLE).manifest.warnings


def test_files_by_split_lose_only_what_split_asks_for(write_table, prepare_data):
    files = {
        "train": write_table("a.csv", row=range(200)),
        "test": write_table("b.csv", row=range(200, 250)),
    }
    plain, carved = prepare_data(files), prepare_data(files, split={"validation": 0.2})

    assert [plain.manifest.splits[split].examples for split in SPLITS] == [200, 0, 50]
    assert sorted(carved.values("test", "row")) == list(range(200, 250))
    assert carved.manifest.splits["validation"].examples == pytest.approx(40, abs=15)


def test_the_schema_imports_no_beam_and_the_job_no_tensorflow(write_table, tmp_path):
    source = {"format": "csv", "files": write_table(row=range(9))}
    config = {"data": {"source": source, "features": {"row": "integer"}}}
    script = f"""
import sys
from pipeline import config, run
from pipeline.sections import data_config
data_config.data_config(config.load_config({config}))
assert "apache_beam" not in sys.modules
run.prepare({config}, {str(tmp_path / "out")!r})
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_adult_as_published(real_data, prepare_data):
    folder = real_data("adult")
    rows = [line.split(", ") for line in (folder / "adult.data").read_text().splitlines() if line]
    columns = ["age", "work", *(f"other{n}" for n in range(12)), "income"]
    manifest = prepare_data(
        {"train": str(folder / "adult.data")},
        source={"columns": columns, "missing": ["?"]},
        features={"age": "numeric", "work": "categorical"},
        label={"column": "income", "type": "binary", "positive": ">50K"},
    ).manifest

    assert manifest.splits["train"].examples == manifest.rows_read == 32_561
    assert manifest.features["work"].missing == sum(row[1] == "?" for row in rows)
    assert manifest.features["age"].statistics.std == pytest.approx(
        np.std([int(r[0]) for r in rows])
    )
    assert manifest.label.counts[1] == sum(row[-1] == ">50K" for row in rows)


def test_two_spellings_of_one_numeric_label_are_pointed_out(write_table, prepare_data):
    path = write_table(row=range(40), y=["0", "1", "1.0", "2"] * 10)
    warnings = prepare_data([path], label={"column": "y", "type": "class"}).manifest.warnings
    assert sum("'1' and '1.0'" in text and "data.label.map" in text for text in warnings) == 1


def test_a_category_may_have_few_values_in_some_pieces_and_many_in_others(
    write_table, prepare_data
):
    kinds = ["a", "", "b"] * 400 + [f"k{n}" for n in range(1200)]
    path = write_table(row=range(len(kinds)), kind=kinds, few=["x", "y"] * 1200)
    keys = {"features": {"row": "integer", "kind": "categorical", "few": "categorical"}}
    whole = prepare_data(path, shard_bytes=20_000, **keys)
    assert [each.get("kind", b"").decode() for _, each in sorted(whole.by_row().items())] == kinds
    for size in (1500, 6000):
        cut = prepare_data(path, piece_bytes=size, shard_bytes=20_000, **keys)
        assert (cut.contents(), cut.manifest) == (whole.contents(), whole.manifest)
