"""Writes the four hospitals' files as FLamby splits and standardizes them."""

from pathlib import Path
from typing import Any

import numpy as np

from pipeline.errors import InputError

#: The lines of each file that FLamby holds out. They come from scikit-learn's `train_test_split`
#: of the complete rows, for a train share of 0.66 with the seed 43, by class except in Switzerland.
_TEST_LINES = {
    "cleveland": """
        6 14 17 25 27 35 41 43 44 47 48 49 50 54 56 57 60 61 62 64 65 66 70 73 77 79 87 88 89 91 92
        94 96 102 104 105 106 114 117 124 129 134 135 136 137 138 152 153 155 157 158 161 164 166
        171 172 180 181 189 191 193 198 202 203 204 212 214 216 217 219 222 224 225 228 229 234 237
        240 244 247 250 251 257 258 259 260 261 265 266 267 271 284 285 286 289 290 291 293 295 296
        297 298 299 302
    """,
    "hungarian": """
        5 9 18 23 27 29 30 31 33 37 39 40 41 47 53 54 55 57 59 64 67 68 71 77 83 84 85 97 99 101 105
        107 113 122 126 129 130 131 138 139 141 144 149 150 153 154 159 160 162 166 170 174 180 184
        185 187 190 195 199 207 210 214 216 217 218 219 221 222 224 228 231 232 233 235 243 250 254
        255 265 267 271 275 282 284 285 286 288 292 293
    """,
    "switzerland": """
        20 22 24 27 43 47 56 58 60 62 71 82 87 91 114 115
    """,
    "va": """
        2 6 7 11 15 33 36 42 46 47 51 53 55 56 65 68 80 86 87 89 92 94 96 99 105 107 109 118 119 129
        133 141 152 153 177 178 179 181 185 187 188 190 194 196 198
    """,
}
#: By their place in a file: the columns that are numbers, and each code's values but for its first.
_NUMBERS, _CODES, _LABEL = [0, 1, 3, 4, 5, 7, 8, 9], {2: [2, 3, 4], 6: [1, 2]}, 13
_NAMES = [f"x{place:02}" for place in range(len(_NUMBERS) + sum(map(len, _CODES.values())))]


def write(source: Path, folder: Path, *, scale_by_hospital: bool) -> dict[str, Any]:
    """Writes a train and a test file for each hospital, and returns their `data` section.

    The test rows are always standardized by the train rows of all hospitals.

    Args:
        scale_by_hospital: Whether each hospital standardizes its train rows by those alone.
    """
    hospitals = {name: _read(source, name) for name in _TEST_LINES}
    pooled = np.concatenate([splits["train"] for splits in hospitals.values()])
    folder.mkdir(parents=True, exist_ok=True)
    for hospital, splits in hospitals.items():
        for split, rows in splits.items():
            by = (rows if scale_by_hospital and split == "train" else pooled)[:, :-1]
            # Switzerland measured no cholesterol, so that column has no spread there.
            scaled = (rows[:, :-1] - by.mean(axis=0)) / (by.std(axis=0, ddof=1) + 1e-9)
            np.savetxt(
                folder / f"{split}-{hospital}.csv",
                np.column_stack([scaled, rows[:, -1]]),
                fmt=",".join(["%.9g"] * rows.shape[1] + [hospital]),
            )
    files = {split: str(folder / f"{split}-*.csv") for split in ("train", "test")}
    return {
        "source": {"format": "csv", "files": files, "columns": [*_NAMES, "num", "hospital"]},
        "features": {name: {"type": "numeric", "scale": "none"} for name in _NAMES},
        "label": {"column": "num", "type": "binary", "above": 0},
        "client": {"column": "hospital"},
    }


def _read(source: Path, hospital: str) -> dict[str, np.ndarray]:
    """Returns the hospital's complete rows by split, with the label as the last column."""
    path = source / f"processed.{hospital}.data"
    if not path.is_file():
        raise InputError(f"{path} is absent. Point FEDBEAM_DATA at the folder of the datasets.")
    cells = np.genfromtxt(path, delimiter=",")
    dummies = [cells[:, place] == value for place, values in _CODES.items() for value in values]
    rows = np.column_stack([cells[:, _NUMBERS], *dummies, cells[:, _LABEL]])
    is_complete = ~np.isnan(cells[:, [*_NUMBERS, *_CODES]]).any(axis=1)
    is_test = np.isin(np.arange(len(rows)) + 1, list(map(int, _TEST_LINES[hospital].split())))
    return {"train": rows[is_complete & ~is_test], "test": rows[is_test]}
