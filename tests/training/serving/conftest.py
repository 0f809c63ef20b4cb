import csv
import datetime
import types

import numpy as np
import pytest
from PIL import Image

from pipeline.run import prepare
from training.run import train

#: Every type of feature, some under names that a graph would refuse or confuse.
FEATURES = {
    "size (m²)": {"type": "numeric", "scale": "log"},
    "Count": "integer",
    "count": {"type": "numeric", "buckets": 3},
    "class": "categorical",
    "shopId": {"type": "categorical", "hash_buckets": 7},
    "tags": "multi",
    "note": "text",
    "point": "vector",
    "day": "date",
    "photo": "image",
}
LABELS = ["-1", "=1+1", "007"]


@pytest.fixture(scope="session")
def read_csv():
    def read(path):
        with open(path, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read


@pytest.fixture(scope="session")
def write_csv():
    def write(path, rows, **dialect):
        with open(path, "w", newline="", encoding="utf-8") as file:
            csv.writer(file, **dialect).writerows([rows[0], *(row.values() for row in rows)])
        return path

    return write


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    """Prepares a `data` section and trains on it briefly. Returns the folders and the result."""

    def fit(data, model="linear", **central):
        folder = tmp_path_factory.mktemp("fitted")
        settings = {"steps": 20, "batch_size": 32, "xla": False, "evaluate_on": [], **central}
        settings["search"] = False
        config = {"data": data, "model": model, "central": settings}
        prepare(config, folder / "data")
        result = train(config, folder / "data", folder / "run")
        paths = {"data": folder / "data", "run": folder / "run"}
        return types.SimpleNamespace(config=config, result=result, **paths)

    return fit


@pytest.fixture(scope="session")
def mixed(tmp_path_factory, fit, write_csv):
    """A run on FEATURES. Its `test` file has values that train lacks; `columns` has them typed."""
    folder, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(0)
    photos = rng.integers(256, size=(4, 2, 3, 3), dtype=np.uint8)
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(folder / f"{number}.png")

    def example(words):
        """Each feature's cell, its typed value, and the typed value of a gap."""
        a, b, kind = *rng.choice(words, 2).tolist(), int(rng.integers(3))
        day = datetime.datetime(2024, *rng.integers(1, [13, 29]), tzinfo=datetime.UTC)
        x, n, photo = round(rng.normal(kind), 2), int(rng.integers(9)), rng.integers(4)
        cells = {
            "size (m²)": (x, x, -9),
            "Count": (n, n, -9),
            "count": (n + x, n + x, np.nan),
            "class": (f" {a}", f"\u00a0{a} ", " ?"),
            "shopId": (b, b, "?"),
            "tags": (f"{a}|?|{b}", [a, "?", f" {b}"], [""] * 3),
            "note": (f"{a.upper()}, {b}!", f"{a.upper()}, {b}!", ""),
            "point": (f"{x} {n}", [x, n], [1, np.nan]),
            "day": (f"{day:%d/%m/%Y}", int(day.timestamp()), -(2**63)),
            "photo": (f"{photo}.png", photos[photo], 0 * photos[0]),
        }
        gaps = dict(zip(cells, rng.random(len(cells)) < 0.15, strict=True))
        row = {name: "?" if gaps[name] else cell[0] for name, cell in cells.items()}
        return {**row, "y": LABELS[kind]}, {n: cell[1 + int(gaps[n])] for n, cell in cells.items()}

    known = ["ant", "bee", "żuk"]
    rows, typed = zip(*(example([*known, "new"]) for _ in range(70)), strict=True)
    files = {
        "train": str(write_csv(folder / "train.csv", [example(known)[0] for _ in range(200)])),
        "test": str(write_csv(folder / "test.csv", rows)),
    }
    source = {"format": "csv", "files": files, "missing": ["?", "-9"]}
    data = {"source": source, "features": FEATURES, "label": {"column": "y"}}
    optimizer = {"name": "adam", "learning_rate": 0.01, "moving_average": 0.8}
    found = fit(
        data,
        {"name": "mlp", "hidden": 32, "dropout": 0.1},
        steps=30,
        steps_per_checkpoint=10,
        eval_batch_size=32,
        optimizer=optimizer,
    )
    found.test, found.rows = folder / "test.csv", rows
    found.columns = {name: [each[name] for each in typed] for name in FEATURES}
    return found
