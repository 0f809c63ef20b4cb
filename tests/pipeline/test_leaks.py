"""The default split does not leak, and one client's split is its own. All tables are seeded."""

import gzip
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from pipeline import run
from pipeline.errors import InputError
from pipeline.features.provenance import taken_from_train
from pipeline.job import draws, fingerprints
from pipeline.prepared import dataset, held_out
from pipeline.prepared.manifest import SPLITS

USER, BINARY = {"column": "user"}, {"column": "y", "type": "binary"}
NUMBER = {"column": "y", "type": "number"}
#: Several pieces, loads and ranges of hashes, even for a small table.
FINE = {"piece_bytes": 6000, "shard_bytes": 40_000}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def sides(prepare_data):
    """Prepares rows that are numbered from 1 in a column `row`. Returns the split of each, too.

    The number travels as a weight. As a feature it would make every row differ.
    """

    def prepare(files, features, **keys):
        data = prepare_data(files, features=features, example_weight="row", **keys)
        return {int(row): e["split"] for row, e in data.by_row().items()}, data.manifest

    return prepare


def numbered(**columns):
    count = len(next(iter(columns.values())))
    return {"row": np.arange(1, count + 1), **{k: np.asarray(x) for k, x in columns.items()}}


def take(columns, rows):
    return {name: values[rows] for name, values in columns.items()}


def straddling(splits, groups):
    """How many groups have rows in more than one split."""
    pairs = {(groups[row - 1], split) for row, split in splits.items()}
    return len(pairs) - len({group for group, _ in pairs})


def assert_even(splits):
    found = [list(splits).count(split) for split in SPLITS[1:]]
    assert found == pytest.approx([len(splits) / 10] * 2, abs=4 * (0.09 * len(splits)) ** 0.5)


def users(rng, count=60, rows=10):
    return rng.permutation(np.arange(count).repeat(rows))


def flips(rng, user, noise=0.0):
    return rng.integers(2, size=user.max() + 1)[user] ^ (rng.random(len(user)) < noise)


def levels(rng, user, noise):
    return rng.normal(size=user.max() + 1)[user] + rng.normal(0, noise, len(user))


@pytest.mark.parametrize(
    ("label", "make"),
    [
        (BINARY, flips),
        ({"column": "y"}, lambda rng, user: flips(rng, user, noise=0.08)),
        ({"column": "y"}, lambda rng, user: rng.integers(7, size=60)[user]),
        ({"column": "y", "type": "binary", "above": 0}, lambda rng, user: levels(rng, user, 0.1)),
        (NUMBER, lambda rng, user: 1e6 + levels(rng, user, 0.3)),
        (NUMBER, lambda rng, user: np.append(9999, levels(rng, user, 0)[1:])),
    ],
)
def test_a_label_that_belongs_to_the_client_holds_out_clients(write_table, sides, rng, label, make):
    user = users(rng)
    path = write_table(**numbered(user=user, x=rng.normal(size=600), y=make(rng, user)))
    splits, manifest = sides(path, {"x": "numeric"}, label=label, client=USER, **FINE)

    assert not straddling(splits, user)
    assert [split.clients for split in manifest.splits.values()] == [48, 6, 6]
    assert "does on new clients. Whole clients are held out" in run.summary(manifest)


@pytest.mark.parametrize("case", ["the id is a feature", "one id has most rows"])
def test_neither_an_id_nor_a_guest_hides_whose_the_label_is(write_table, sides, rng, case):
    user, features = users(rng), {"x": "numeric"}
    y = flips(rng, user, noise=0.08)
    if "feature" in case:
        features["user"] = "categorical"
    else:
        user, y = np.append(user, [99] * 900), np.append(y, rng.integers(2, size=900))
    path = write_table(**numbered(user=user, x=rng.normal(size=len(y)), y=y))
    assert not straddling(sides(path, features, label=BINARY, client=USER)[0], user)


@pytest.mark.parametrize(("count", "clients"), [(4, [2, 0, 2]), (8, [5, 1, 2]), (12, [9, 1, 2])])
def test_a_few_patients_are_held_out_whole(write_table, sides, rng, count, clients):
    user = users(rng, count, 50)
    path = write_table(**numbered(user=user, x=user + rng.random(len(user)), y=user % 2))
    splits, manifest = sides(path, {"x": "numeric"}, label=BINARY, client=USER)

    assert not straddling(splits, user)
    assert [split.clients for split in manifest.splits.values()] == clients
    for name, size in zip(SPLITS, clients, strict=True):
        classes = {user[row - 1] % 2 for row, split in splits.items() if split == name}
        assert len(classes) == min(size, 2)


@pytest.mark.parametrize("churners", [2, 3])
def test_each_split_gets_every_class_that_it_can(write_table, sides, rng, churners):
    user = users(rng)
    path = write_table(**numbered(user=user, x=rng.normal(size=600), y=user >= 60 - churners))
    keys = {"features": {"x": "numeric"}, "label": BINARY, "client": USER}
    splits, manifest = sides(path, **keys, **FINE)

    assert not straddling(splits, user)
    assert [split.clients for split in manifest.splits.values()] == [48, 6, 6]
    reached = {split for row, split in splits.items() if user[row - 1] >= 60 - churners}
    assert reached == {*("train", "test", "validation")[:churners]}
    assert ("validation split has a single class" in str(manifest.warnings)) == (churners == 2)
    given = sides(path, split={"by": "client"}, **keys)[1]
    assert "single class" in str(given.warnings) and not given.splitting.swaps
    assert held_out.method(given) != held_out.method(manifest)


def test_the_clients_share_is_the_adjusted_r_squared(write_table, sides, rng):
    user = rng.permutation(np.arange(60).repeat(np.arange(60) % 29 + 2))[:900]
    y = np.where(rng.random(900) < 0.6, user % 3, rng.integers(3, size=900))
    path = write_table(**numbered(user=user, x=rng.normal(size=900), y=y))
    _, manifest = sides(path, {"x": "numeric"}, label={"column": "y"}, client=USER, **FINE)

    design, truth = (user[:, None] == np.unique(user)).astype(float), np.eye(3)[y]
    within = np.linalg.lstsq(design, truth)[1].sum() / (900 - design.shape[1])
    expected = 1 - within / truth.var(axis=0, ddof=1).sum()
    assert manifest.splitting.client_share == pytest.approx(expected, abs=1e-3)


def test_a_given_split_is_kept_and_limits_do_not_hide_the_label(write_table, sides, rng):
    user = users(rng)
    path = write_table(**numbered(user=user, x=user, y=flips(rng, user)))
    keys = {"features": {"x": "numeric"}, "label": BINARY}
    splits, manifest = sides(path, client=USER, split={"by": "example"}, **keys)
    assert straddling(splits, user) > 30 and not held_out.is_chosen(manifest)
    assert run.summary(manifest).endswith("does on new rows of known clients.")

    splits, manifest = sides(path, client=USER | {"max_examples": 4}, **keys, **FINE)
    assert len(splits) == 240 and not straddling(splits, user) and held_out.is_chosen(manifest)


@pytest.mark.parametrize("case", ["hospitals", "two classes each", "who wrote it", "ratings"])
def test_other_labels_are_split_by_example(write_table, sides, rng, case):
    user, label, features = users(rng, 30, 30), {"column": "y"}, {"x": "numeric"}
    y = {"two classes each": (user + 3 * rng.integers(2, size=900)) % 10, "who wrote it": user}
    y["hospitals"] = rng.random(900) < np.array([0.02, 0.05, 0.95, 0.98])[user % 4]
    y["ratings"] = levels(rng, user, 0.4)
    if case == "ratings":
        label, features = NUMBER, features | {"user": "categorical"}
    user = user % 4 if case == "hospitals" else user
    path = write_table(**numbered(user=user, x=rng.normal(size=900), y=y[case]))
    splits, manifest = sides(path, features, label=label, client=USER)

    assert manifest.splits["train"].clients == len(set(user))
    assert_even(splits.values())
    said = run.summary(manifest)
    assert "new rows of known clients" in said
    assert ("too few to hold any out" in said) == (case in ("hospitals", "who wrote it"))


def test_files_by_split_stay_as_given_and_say_whose_they_are(write_table, sides, rng):
    user = users(rng)
    table = numbered(user=user, x=rng.normal(size=600), y=flips(rng, user))
    keys = {"features": {"x": "numeric"}, "label": BINARY, "client": USER}
    for is_test, whose in ((user < 9, "new clients"), (table["row"] > 500, "new rows of known")):
        files = {"train": write_table("a.csv", **take(table, ~is_test))}
        files["test"] = write_table("b.csv", **take(table, is_test))
        splits, manifest = sides(files, split={"validation": 0.2}, **keys)
        assert [splits[row] == "test" for row in table["row"]] == is_test.tolist()
        assert not straddling({row: s for row, s in splits.items() if s != "test"}, user)
        assert f"the files that were given for it: {whose}" in run.summary(manifest)
        assert bool(manifest.warnings) == (whose != "new clients")


@pytest.mark.parametrize("how", ["renamed", "packed", "by split", "as clients"])
def test_a_file_given_twice_is_refused(write_table, prepare_data, tmp_path, how):
    path, copy = write_table(row=[0, 1] * 15), tmp_path / "rows (1).csv"
    content = Path(path).read_bytes()
    copy.write_bytes(gzip.compress(content) if how == "packed" else content)
    files = {"train": path, "test": str(copy)} if how == "by split" else [path, str(copy)]
    with pytest.raises(InputError, match=r"rows \(1\).csv is a copy of .*rows.csv"):
        prepare_data(files, client={"file": True} if how == "as clients" else None)


def exports(rng, count=900):
    """Coin flips with features of several types, and the same table with some rows again."""
    words = [" ".join(rng.choice(list("abcdefgh"), size)) for size in rng.integers(2, 60, count)]
    return {
        "user": rng.integers(40, size=count),
        "x": rng.normal(size=count),
        "text": np.array(words),
        "day": np.datetime64("2025-01-01") + np.arange(count) // 90,
        "y": rng.integers(2, size=count),
    }


def write_exports(write_table, table, windows, rng):
    """A shuffled file for each window of rows. Returns them, and the original of each row."""
    windows = [rng.permutation(window) for window in windows]
    originals = np.concatenate(windows)
    rows = np.split(np.arange(len(originals)), np.cumsum(list(map(len, windows)))[:-1])
    whole = numbered(**take(table, originals))
    return [write_table(f"{n}.csv", **take(whole, own)) for n, own in enumerate(rows)], originals


@pytest.mark.parametrize(
    ("windows", "client"),
    [
        ([range(600), range(300, 900)], None),
        ([range(600), range(300, 900)], {"file": True}),
        ([range(600), range(300, 900)], USER | {"min_examples": 2}),
        ([[*range(600), *range(300, 900), *range(500, 700)]], USER),
        ([range(start, start + 300) for start in range(0, 600, 20)], USER),
    ],
)
def test_copied_rows_stay_on_one_side(write_table, sides, rng, windows, client):
    files, originals = write_exports(write_table, exports(rng), windows, rng)
    features = {"x": "numeric", "text": "text"}
    splits, manifest = sides(files, features, label=BINARY, client=client, shard_bytes=200_000)

    assert not straddling(splits, originals)
    assert_even({originals[row - 1]: split for row, split in splits.items()}.values())
    assert manifest.splitting.copies == (np.bincount(originals)[originals] > 1).sum()
    assert manifest.splitting.clients_overlap == (client == {"file": True})


def test_a_measurement_tells_copies_where_the_features_have_few_values(write_table, sides, rng):
    table = {"x": rng.integers(5, size=900), "y": rng.normal(size=900)}
    files, originals = write_exports(write_table, table, [range(600), range(300, 900)], rng)
    splits, _ = sides(files, {"x": "categorical"}, label=NUMBER)
    assert not straddling(splits, originals)
    assert_even({originals[row - 1]: split for row, split in splits.items()}.values())


@pytest.mark.parametrize("attributes", ["none", "in the file", "joined", "joined, without the id"])
def test_rows_that_name_the_same_item_are_no_copies(write_table, sides, rng, attributes):
    items = {"item": np.arange(700), "price": rng.random(700), "weight": rng.random(700)}
    items["title"] = np.array([f"a title that is long enough for item {n}" for n in range(700)])
    item = rng.integers(700, size=2000)
    table, keys = numbered(**take(items, item), y=item % 10 == 0), {}
    features = {"item": "categorical"} if "without" not in attributes else {}
    if attributes != "none":
        features |= {"price": "numeric", "weight": "numeric", "title": "text"}
    if "joined" in attributes:
        source = {"format": "csv", "files": write_table("items.csv", **items)}
        keys["join"] = {"items": {"source": source, "column": "item"}}
        table = {name: table[name] for name in ("row", "item", "y")}
    files = [write_table(f"{n}.csv", **take(table, slice(n, None, 3))) for n in range(3)]
    splits, manifest = sides(files, features, label=BINARY, **keys, shard_bytes=100_000)
    assert not manifest.splitting.copies and straddling(splits, item) > 200


@pytest.mark.parametrize("features", [{"x": "numeric", "z": "numeric"}, {"text": "text"}])
@pytest.mark.parametrize("plan", [{}, {"plan": "categorical"}])
def test_detailed_rows_are_copies_however_often_and_with_whatever_label(
    write_table, sides, rng, features, plan
):
    table = {name: rng.integers(10**4, size=100) / 100 + 0.003 for name in "xz"}
    table["text"] = np.array([f"a message that is long enough, number {n}" for n in range(100)])
    originals = np.tile(np.arange(100), 12)
    path = write_table(
        **numbered(**take(table, originals), plan=originals % 3, y=rng.integers(2, size=1200))
    )
    assert not straddling(sides(path, features | plan, label=BINARY, **FINE)[0], originals)


def test_the_key_overrides_the_judgement(write_table, sides, rng):
    x = rng.integers(300, size=900)
    path = write_table(**numbered(x=x, z=rng.random(300)[x]))
    assert not straddling(sides(path, {"x": "categorical"}, split={"copies": "together"})[0], x)
    assert straddling(sides(path, {"z": "numeric"}, split={"copies": "apart"})[0], x) > 80


def test_a_clients_ratings_in_overlapping_exports_are_copies(write_table, sides, rng):
    table = {
        "user": np.arange(900) % 30,
        "item": np.arange(900) // 30,
        "y": rng.integers(5, size=900),
    }
    files, originals = write_exports(write_table, table, [range(600), range(300, 900)], rng)
    splits, _ = sides(files, {"item": "categorical"}, label=NUMBER, client=USER)
    assert not straddling(splits, originals)


def test_clients_may_name_the_same_items(write_table, prepare_data, rng):
    files = [write_table(f"{n}.csv", item=rng.permutation(4000)[:400]) for n in range(4)]
    keys = {"features": {"item": "categorical"}, "client": {"file": True}}
    assert prepare_data(files, split={"by": "client"}, **keys).manifest.splits["test"].clients == 1


@pytest.mark.parametrize("repeats", [0, 200])
def test_splits_that_share_texts_stop_whatever_each_repeats(write_table, sides, rng, repeats):
    table = {"text": np.array([f"a message that is long enough, number {n}" for n in range(900)])}
    windows = [np.r_[:700, 500 : 500 + repeats], range(670, 900)]
    files = dict(
        zip(("train", "test"), write_exports(write_table, table, windows, rng)[0], strict=True)
    )
    with pytest.raises(InputError, match=r"share 30 copied rows.*data.split.copies: apart"):
        sides(files, {"text": "text"})
    assert len(sides(files, {"text": "text"}, split={"copies": "apart"})[0]) == 930 + repeats


def test_a_last_row_and_its_copy_are_one(write_table, sides, rng):
    table = exports(rng)
    files, originals = write_exports(write_table, table, [range(900), range(300, 900)], rng)
    split = {"by": "leave_last_out", "column": "day"}
    splits, _ = sides(files, {"x": "numeric"}, client=USER, split=split, **FINE)

    assert not straddling(splits, originals)
    for name in SPLITS[1:]:
        held = {originals[row - 1] for row, split in splits.items() if split == name}
        assert sorted(table["user"][list(held)]) == list(range(40))


def test_copies_that_cannot_stay_on_one_side_are_refused(write_table, sides, rng):
    windows = [range(600), range(580, 800), range(800, 900)]
    files, _ = write_exports(write_table, exports(rng), windows, rng)
    with pytest.raises(InputError, match=r"splits share 20 copied rows, as .*0.csv and .*1.csv"):
        sides({"train": files[0], "test": files[1:]}, {"x": "numeric"}, label=BINARY, **FINE)
    with pytest.raises(InputError, match="each file is a client, but they share 20 copied rows"):
        sides(files, {"x": "numeric"}, client={"file": True}, split={"by": "client"})


@pytest.mark.parametrize(
    ("cells", "noise", "files", "client"),
    [
        (1, 0.5, 1, None),
        (6, 0, 1, None),
        (6, 0, 100, None),
        (6, 0.3, 10, {"file": True}),
        (6, 0.3, 1, USER),
        (700, 0.5, 1, None),
    ],
)
def test_equal_rows_of_few_values_split_evenly(
    write_table, sides, rng, cells, noise, files, client
):
    x = rng.integers(cells, size=2000)
    table = numbered(x=x, y=x % 2 ^ (rng.random(2000) < noise), user=rng.integers(500, size=2000))
    paths = [write_table(f"{n}.csv", **take(table, slice(n, None, files))) for n in range(files)]
    splits, manifest = sides(paths, {"x": "categorical"}, label=BINARY, client=client)

    assert_even(splits.values())
    for cell in range(min(cells, 6)):
        assert_even([split for row, split in splits.items() if x[row - 1] % 6 == cell])
    assert client == USER or not manifest.splitting.copies


@pytest.mark.parametrize("cells", [6, 700, 20_000])
def test_files_by_split_may_share_rows_by_chance(write_table, sides, rng, cells):
    x = rng.integers(cells, size=2000)
    table = numbered(x=x, y=x % 2)
    files = {
        s: write_table(f"{s}.csv", **take(table, slice(n, None, 3))) for n, s in enumerate(SPLITS)
    }
    assert len(sides(files, {"x": "categorical"}, label=BINARY)[0]) == 2000


@pytest.mark.parametrize("client", [USER, USER | {"max_examples": 15}, {"file": True}])
def test_no_client_moves_the_rows_of_another(write_table, prepare_data, rng, client):
    user = rng.integers(12, size=600)
    # Some clients have few values, some have copies, and all have rows that others have too.
    x = rng.integers(np.array([3, 40, 10**6])[user % 3])
    table = numbered(user=user, x=x, y=rng.integers(2, size=600))

    def prepared(name, rows):
        own = take(table, rows)
        files = [write_table(f"{name}/all.csv", **own)]
        if "file" in client:
            ids = dict.fromkeys(own["user"])
            files = [write_table(f"{name}/{u}.csv", **take(own, own["user"] == u)) for u in ids]
        keys = {"features": {"x": "integer"}, "label": BINARY, "example_weight": "row"}
        data = prepare_data(files, client=client, **keys, **FINE)
        return [{u: data_.get(str(u)) for u in range(6)} for data_ in map(data.clients, SPLITS)]

    ours, others = np.flatnonzero(user < 6), np.flatnonzero(user >= 6)
    expected = prepared("all", np.arange(600))
    assert prepared("alone", ours) == expected
    assert prepared("moved", [*rng.permutation(others), *ours]) == expected


def test_within_holds_out_the_same_rows_for_other_clients(write_table, prepare_data, visits):
    path, split = write_table(**visits), {"by": "example", "within": "user"}
    expected = prepare_data(path, client=USER)
    data = prepare_data(path, client={"column": "label"}, split=split, **FINE)
    for name in SPLITS:
        assert data.values(name, "row") == expected.values(name, "row")
        assert {id_: len(own) for id_, own in data.clients(name).items()} == Counter(
            visits["label"][row] for row in data.values(name, "row")
        )
    with pytest.raises(InputError, match="within: this key needs by: example"):
        prepare_data(path, split={"within": "user"})


def test_the_split_is_the_same_however_the_rows_were_saved_and_read(
    write_table, sides, rng, tmp_path
):
    table = numbered(**take(exports(rng), np.r_[:600, 300:900]))
    features = {"x": "numeric", "text": "text", "day": "date"}
    keys = {"label": BINARY, "client": USER}
    expected, manifest = sides(write_table(**table), features, **keys)

    backwards = dict(reversed(table.items()))
    lines = [backwards, *zip(*backwards.values(), strict=True)]
    text = "\n".join(";".join(map(str, line)).replace(".", ",") for line in lines)
    (tmp_path / "excel.csv").write_text(text, "utf-16")
    pq.write_table(pa.table(table), tmp_path / "rows.parquet")
    threads = ["--direct_num_workers=3", "--direct_running_mode=multi_threading"]
    for name, more in (
        ("excel.csv", FINE | {"beam_args": threads}),
        ("rows.parquet", {"source": {"format": "parquet"}}),
    ):
        splits, other = sides(
            str(tmp_path / name), dict(reversed(features.items())), **keys, **more
        )
        assert splits == expected and other.splitting == manifest.splitting


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        (pa.float32(), [None, 0.0, 1.0, -1.0, 1e-30]),
        (pa.int64(), [None, 0, 1, -1, 2**62]),
        (pa.string(), [None, "", "\0", "é", *("a" * n + end for n in range(70) for end in "ab")]),
        (pa.binary(70), [None, bytes(70), bytes(69) + b"1"]),
        (pa.list_(pa.string()), [None, [], ["a"], ["a", "b"], ["b", "a"], ["ab"], ["a", "a"]]),
        (pa.list_(pa.float32(), 2), [None, [0, 0], [0, 1], [1, 0]]),
    ],
)
def test_fingerprints_are_equal_just_where_values_are(rng, kind, values):
    picks = rng.integers(len(values), size=2000)
    found = draws.mix(fingerprints.of(pa.array([values[i] for i in [0, *picks]], kind)[1:]))
    assert len(set(found)) == len(set(zip(found, picks, strict=True))) == len(values)


@pytest.mark.parametrize("shift", [0, 56])
def test_the_quick_order_is_a_stable_sort(rng, shift):
    hashes = rng.integers(200, size=3000, dtype=np.uint64) << np.uint64(shift)
    assert draws.order(hashes).tolist() == np.argsort(hashes, kind="stable").tolist()


@pytest.mark.parametrize(
    ("hours", "keys", "parts"),
    [
        (np.arange(270) * 24, {}, "trend weekday hour"),
        (np.arange(500) * 24, {}, "trend month weekday hour"),
        (np.arange(100), {}, "trend hour"),
        (np.arange(20), {}, "trend"),
        (
            np.arange(270) * 24,
            {"parts": ["trend", "month", "weekday", "hour"]},
            "trend month weekday hour",
        ),
    ],
)
def test_under_a_split_by_time_default_date_parts_are_those_that_train_has_seen(
    write_table, prepare_data, hours, keys, parts
):
    path = write_table(day=np.datetime64("2025-01-01T00:00") + 60 * hours)
    features, split = {"day": {"type": "date", **keys}}, {"by": "time", "column": "day"}
    manifest = prepare_data(path, features=features, split=split, shard_bytes=4000).manifest

    assert manifest.features["day"].parts == parts.split()
    assert ("parts" in taken_from_train(manifest)["day"]) == (not keys)
    assert "does on the future" in run.summary(manifest)


def test_a_dataset_that_records_no_splitting_still_fits_its_config(write_table, prepare_data):
    path = write_table(day=np.datetime64("2025-01-01") + np.arange(50))
    data = prepare_data(path, features={"day": "date"})
    config = json.loads(json.dumps(data.manifest.config))
    config["split"]["by"] = "example"
    config["features"]["day"]["parts"] = data.manifest.features["day"].parts
    old = data.manifest.model_copy(update={"config": config, "splitting": None})
    (data.folder / "manifest.json").write_text(old.to_json())

    assert prepare_data(path, features={"day": "date"}, output=data.folder).manifest == old
    assert not dataset.compare(old, data.manifest) and not dataset.compare(data.manifest, old)
