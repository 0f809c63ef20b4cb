"""A number keeps its meaning beside an outlier, and at any unit and offset."""

import datetime

import numpy as np
import pytest

from launch.inspection.rows import read_rows
from models.coordinates import Coordinates
from pipeline.features import cuts
from pipeline.features.provenance import taken_from_train
from pipeline.prepared import dataset
from pipeline.reader import Reader
from training.control import encodings, rescaling

ROWS = 1200
WHOLE = {"split": {"validation": 0, "test": 0}}
FAMILIES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "uniform": lambda rng, n: rng.random(n),
    "lognormal": lambda rng, n: rng.lognormal(0, 2, n),
    "pareto": lambda rng, n: rng.pareto(1.2, n),
    "student": lambda rng, n: rng.standard_t(2, n),
    "rare": lambda rng, n: (np.arange(n) % 600 == 7) * rng.lognormal(3, 1, n),
    "flag": lambda rng, n: (np.arange(n) % 2).astype(float),
    "two_modes": lambda rng, n: rng.normal(size=n) + (rng.random(n) < 0.2) * rng.normal(99, 9, n),
}


def encoded(data, split="train"):
    """The features and the label, in the order of the files' rows."""
    reader = Reader(data.folder)
    (batch,), (raw,) = (reader.batches(split, batch_size=9999, raw=x) for x in (False, True))
    order = np.argsort(raw["row"])
    return {name: x.numpy()[order] for name, x in {**batch.features, "label": batch.label}.items()}


def standard(values, by=None):
    by = values if by is None else by
    return (values - by.mean(axis=0)) / by.std(axis=0)


def cells(rows):
    return [" ".join(map(repr, row)) for row in rows.tolist()]


def test_rare_and_heavy_tailed_numbers_are_only_standardized(write_table, prepare_data):
    rng, files, values = np.random.default_rng(0), {}, {}
    for split in ("train", "test"):
        values[split] = {f"{n}{k}": draw(rng, ROWS) for n, draw in FAMILIES.items() for k in "abc"}
        files[split] = write_table(f"{split}.csv", row=range(ROWS), **values[split])
    data = prepare_data(files, features=dict.fromkeys(["row", *values["train"]], "numeric"))
    for split, columns in values.items():
        found = encoded(data, split)
        assert data.examples(split)[0].keys() == {"row", *columns}
        for name, x in columns.items():
            expected = standard(x, values["train"][name])
            np.testing.assert_allclose(found[name], expected[:, None], 1e-4, 1e-4, err_msg=name)


@pytest.mark.parametrize("shard_bytes", [None, 40_000])
def test_outliers_flatten_nothing_and_stay_small(write_table, prepare_data, shard_bytes):
    rng, day = np.random.default_rng(0), np.datetime64("2020-01-01")
    x, days = rng.normal(50, 10, ROWS).round(), rng.integers(700, size=ROWS)
    clean = {"numeric": x, "integer": x, "marked": x, "both": x, "skewed": np.exp(x / 10)}
    clean |= {"flag": x % 2, "vector": x, "date": days}
    wild = dict.fromkeys(clean, (999999999,)) | {"marked": [-9999] * 60, "both": [1e30, -1e7, 1e5]}
    columns = {name: np.append(wild[name], x[len(wild[name]) :]) for name, x in clean.items()}
    columns["date"] = ["9999-12-31", *map(str, day + days[1:])]
    columns["vector"] = cells(np.stack([columns["vector"], x], 1))
    features = dict.fromkeys(["row", *clean], "numeric") | {
        "integer": "integer",
        "vector": "vector",
    }
    features["date"] = {"type": "date", "parts": "trend"}
    path = write_table(row=range(ROWS), **columns)
    data = prepare_data([path], features=features, shard_bytes=shard_bytes, **WHOLE)
    assert (len(data.manifest.splits["train"].files) > 1) == bool(shard_bytes)
    found = encoded(data)
    for name, values in clean.items():
        count, z = len(wild[name]), found[name][:, 0]
        np.testing.assert_allclose(z[count:], standard(values[count:]), atol=1e-5, err_msg=name)
        for value, own in zip(wild[name], z, strict=False):
            assert 1 < np.sign(value) * own - (np.sign(value) * z[count:]).max() < 3, name
    np.testing.assert_allclose(found["vector"][:, 1], standard(x), atol=1e-5)
    assert data.manifest.features["numeric"].statistics.max == np.float32(999999999)


def far_values(rng):
    """For each case, the ordinary values and the far ones, which may be real or junk."""
    ages = rng.integers(18, 90, ROWS)
    return {
        "wholesale": (rng.uniform(1, 100, ROWS), rng.uniform(5000, 20000, 11)),
        "plans": (rng.choice([1, 2, 5, 10], ROWS), np.repeat([1000, 5000], 24)),
        "ladder": (ages, [400, 2000, 1e4, 5e4, 3e5, 2e6, 1e7, 1e8]),
        "gapless": (ages, -np.geomspace(400, 1e8, 40)),
        "varied": (ages, rng.uniform(1e8, 1e9, 36)),
        "many": (ages, rng.uniform(1e8, 1e9, 300)),
        "one": (ages, [1e30]),
    }


@pytest.mark.parametrize("kind", ["numeric", "vector"])
def test_a_model_can_read_both_the_ordinary_values_and_the_far(write_table, prepare_data, kind):
    cases = far_values(np.random.default_rng(0))
    values = {name: np.append(far, near[len(far) :]) for name, (near, far) in cases.items()}
    written = {name: cells(np.stack([x, np.arange(ROWS)], 1)) for name, x in values.items()}
    written = {name: [*x, ""] for name, x in (written if kind == "vector" else values).items()}
    features = {"row": "integer"} | dict.fromkeys(cases, kind)
    data = prepare_data([write_table(row=range(ROWS + 1), **written)], features=features, **WHOLE)
    found, said = encoded(data), list(cuts.sentences(data.manifest))
    assert len(said) == len(cases)
    for (name, x), sentence in zip(values.items(), said, strict=True):
        count, (*z, missing) = len(cases[name][1]), found[name]
        near, *_, overall, flag = np.transpose(z)
        np.testing.assert_allclose(near[count:], standard(x[count:]), atol=1e-5, err_msg=name)
        np.testing.assert_allclose(standard(overall), standard(x), atol=1e-3, err_msg=name)
        assert np.abs(near).max() <= 4 and not flag.any()
        reach = np.abs(overall).max()
        assert 16 < reach <= 32 if name in ("one", "ladder") else np.isclose(overall.std(), 1)
        assert missing.tolist() == [0] * (2 + (kind == "vector")) + [1]
        assert Coordinates(data.manifest.features).shapes[name] == missing.shape
        counted = f"{count} of train's 1,200" if kind == "numeric" else "1 of its components"
        assert sentence.startswith(f"'{name}'") and counted in sentence


def test_a_public_scale_keeps_its_one_column(write_table, prepare_data):
    features = {"row": "integer", "x": {"type": "numeric", "mean": 0, "std": 50}}
    path = write_table(row=range(100), x=[1e9, *range(99)])
    assert encoded(prepare_data([path], features=features, **WHOLE))["x"].shape == (100, 1)


def test_a_warm_start_has_the_columns_of_its_source(write_table, prepare_data):
    near, far = far_values(np.random.default_rng(0))["wholesale"]
    clean, mixed = (
        prepare_data([write_table(x=x)], features={"x": "numeric"}, **WHOLE).manifest
        for x in (near, np.append(near, far))
    )
    bare = mixed.features["x"].model_copy(update=dict.fromkeys(["inliers", "outliers", "overall"]))
    released = mixed.model_copy(update={"features": {"x": bare}})
    for own, source in ((clean, mixed), (mixed, clean), (mixed, released)):
        run = rescaling._rescaled(own, source, [])
        assert run.features["x"].overall == source.features["x"].overall
        assert not encodings.rescaled(source, run)
    # Its one column held the far values, and still does.
    assert run.features["x"].outliers.above[0] > standard(np.append(near, far)).max()


def test_an_outlier_that_train_lacks_stays_small(write_table, prepare_data):
    x = np.random.default_rng(0).normal(size=ROWS)
    new = np.array([999999999, -3e38, 50])
    train = write_table("train.csv", row=range(ROWS), x=x, given=x, same=0 * x + 0.1)
    test = write_table("test.csv", row=range(3), x=new, given=new, same=[*new[:2], 0.1])
    features = dict.fromkeys(("row", "x", "same"), "numeric")
    features["given"] = {"type": "numeric", "mean": 0, "std": 1, "missing_flag": False}
    data = prepare_data({"train": train, "test": test}, features=features)
    found = encoded(data, "test")
    for name, ordinary in (("x", standard(50, x)), ("given", 50), ("same", 0)):
        high, low, third = found[name][:, 0]
        assert 1 < high <= 10 and -10 <= low < -1 and third == pytest.approx(ordinary)
    taken = taken_from_train(data.manifest)
    assert "outliers" in taken["x"] and "given" not in taken


def test_unit_and_offset_change_no_encoding(write_table, prepare_data):
    rng, columns, features = np.random.default_rng(1), {}, {"row": "integer"}
    for family, draw in FAMILIES.items():
        x = draw(rng, ROWS)
        x /= x.std()
        x[rng.integers(ROWS, size=rng.integers(3))] = 1e9
        unit = 10 ** rng.uniform(-6, 6)
        for twin, values in enumerate((x, unit * x, unit * (x + 10 ** rng.uniform(5, 8)))):
            columns |= {f"{family} {kind} {twin}": values for kind in ("number", "buckets")}
            columns[f"{family} vector {twin}"] = cells(np.stack([values, x], 1))
    kinds = {"number": "numeric", "buckets": {"type": "numeric", "buckets": 4}, "vector": "vector"}
    features |= {name: kinds[name.split()[1]] for name in columns}
    found = encoded(prepare_data([write_table(row=range(ROWS), **columns)], features=features))
    for name in columns:
        np.testing.assert_allclose(found[name], found[f"{name[:-1]}0"], 1e-4, 1e-4, err_msg=name)


def test_a_label_and_public_keys_keep_a_small_spread(write_table, prepare_data):
    start, x = 1_700_000_000_000, np.random.default_rng(0).integers(-9000, 9000, 200)
    given = {"type": "numeric", "mean": start, "std": 5000}
    cut = {"type": "numeric", "boundaries": [start, start + 100]}
    path = write_table(row=range(200), **dict.fromkeys(("given", "cut", "y"), start + x))
    features = {"row": "integer", "given": given, "cut": cut}
    data = prepare_data([path], features=features, label={"column": "y", "type": "number"}, **WHOLE)
    found = encoded(data)
    np.testing.assert_allclose(found["label"], standard(x), atol=1e-5)
    np.testing.assert_allclose(found["given"][:, 0], x / 5000, atol=1e-6)
    assert found["cut"].tolist() == (2 + (x > 0) + (x > 100)).tolist()
    assert {row["y"] - start - x[row["row"]] for row in read_rows(data.folder)} == {0}
    # A program that reads the float_list still finds it.
    assert data.values("train", "y")[0] == pytest.approx(start, rel=1e-7)

    label = {"column": "y", "type": "binary", "above": start + int(x[0])}
    data = prepare_data([path], label=label, **WHOLE)
    assert encoded(data)["label"].tolist() == (x > x[0]).tolist()
    assert data.manifest.label.counts == [sum(x <= x[0]), sum(x > x[0])]


def test_a_dataset_from_before_outliers_is_the_same_dataset(write_table, prepare_data):
    days = [datetime.date(2020, 1, 1 + n % 28) for n in range(50)]
    features = {"x": "numeric", "day": "date"}
    new = prepare_data([write_table(x=np.arange(50) / 7, day=days)], features=features).manifest
    assert all(info.outliers for info in new.features.values())
    bare = {name: x.model_copy(update={"outliers": None}) for name, x in new.features.items()}
    assert not dataset.compare(new.model_copy(update={"features": bare}), new)


def test_a_wide_table_names_only_its_first_columns_with_outliers(write_table, prepare_data):
    columns = {f"x{n}": np.append(np.arange(ROWS - 1), 1e9) for n in range(13)}
    features = dict.fromkeys(columns, "numeric")
    data = prepare_data([write_table(**columns)], features=features, **WHOLE)
    *named, rest = cuts.sentences(data.manifest)
    assert len(named) == 10
    assert "beside these: 3." in rest
