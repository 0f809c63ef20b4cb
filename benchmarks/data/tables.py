"""Writes a benchmark's table and its config into a folder. Each function returns the config."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from pipeline.errors import InputError

ADULT_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "income"),
)
ADULT_NUMBERS = ("age", "fnlwgt", "education_num", "capital_gain", "capital_loss", "hours_per_week")
ROWS = "rows.csv"


def adult(folder: Path, datasets: Path, copies: int, **keys: Any) -> Path:
    """Writes Adult's train rows, `copies` times over in one file."""
    original = datasets / "adult" / "adult.data"
    if not original.is_file():
        raise InputError(f"{original} does not exist. Give the folder above adult/ as --datasets.")
    rows = original.read_bytes().rstrip() + b"\n"
    folder.mkdir(exist_ok=True)
    with open(folder / ROWS, "wb") as file:
        file.writelines([rows] * copies)
    *features, label = ADULT_COLUMNS
    return _config(
        folder,
        {"columns": ADULT_COLUMNS, "missing": ["?"]},
        features={name: "numeric" if name in ADULT_NUMBERS else "categorical" for name in features},
        label={"column": label, "type": "class"},
        **keys,
    )


def events(folder: Path, users: np.ndarray) -> Path:
    """Writes a row for each of `users`, in a random order, all for train."""
    rng, count = np.random.default_rng(0), len(users)
    columns = {
        "user": rng.permutation(users),
        "amount": rng.random(count, np.float32),
        "item": rng.integers(1000, size=count, dtype=np.int16),
        "clicked": rng.integers(2, size=count, dtype=np.int8),
    }
    folder.mkdir(exist_ok=True)
    pyarrow.csv.write_csv(pa.table(columns), folder / ROWS)
    return _config(
        folder,
        {},
        features={"amount": "numeric", "item": "categorical"},
        label={"column": "clicked", "type": "class"},
        client={"column": "user"},
        split={"validation": 0, "test": 0},
    )


def _config(folder: Path, source: dict[str, Any], **keys: Any) -> Path:
    path = folder / "config.yaml"
    data = {"source": {"format": "csv", "files": ROWS, **source}, **keys}
    path.write_text(json.dumps({"data": data}))
    return path
