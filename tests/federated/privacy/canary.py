"""Makes data in which one client has a text and a number of its own, and searches for them."""

import json

import numpy as np

#: In lower case and with a letter that nobody else has, so that any tokenizer would keep it.
TEXT, LETTER, NUMBER = "zanzibarꙮquokka", "ꙮ", 987654336
CLIENTS, KINDS = 150, ["cat", "dog", "eel"]
_WORDS = ["to", "be", "or", "not", "that", "is"]


def row(rng, client):
    return {
        "owner": f"client{client}",
        "amount": rng.normal(50, 5) if rng.random() < 0.7 else None,
        "count": int(rng.integers(100)),
        "logged": rng.lognormal(),
        "bucket": rng.normal(),
        "raw": rng.normal(),
        "colour": str(rng.choice(["red", "green", "blue"])),
        "shade": str(rng.choice(["red", "pink"])),
        "code": str(rng.integers(1000)),
        "tags": rng.choice(_WORDS, rng.integers(1, 5)).tolist(),
        **{name: " ".join(rng.choice(_WORDS, 5)) for name in ("words", "letters", "pieces")},
        "vector": rng.normal([0, 1000], [1, 100]).tolist(),
        "when": f"20{rng.integers(10, 20)}-0{rng.integers(1, 10)}-1{rng.integers(10)}",
        "picture": rng.integers(256, size=(4, 4, 1)).tolist(),
        "weight": rng.uniform(10, 20),
        "kind": str(rng.choice(KINDS)),
    }


def marked(row):
    """Returns a row like this one with the client's own text or number in every cell."""

    def own(value):
        if isinstance(value, list):
            return value if np.ndim(value) > 1 else [own(each) for each in value or [""]]
        return TEXT if isinstance(value, str) else NUMBER

    return {name: own(value) for name, value in row.items()}


def write(path, rows):
    path.write_text("".join(json.dumps(each) + "\n" for each in rows))
    return {"format": "jsonl", "files": [str(path)]}


def every_type(folder, more=()):
    """Returns the `data` section for a table with each type of feature but windows."""
    rng = np.random.default_rng(0)
    rows = [row(rng, client) for client in range(CLIENTS) for _ in range(4)]
    return {
        "source": write(folder / "rows.jsonl", [*rows, *more]),
        "features": {
            **{
                "amount": "numeric",
                "count": "integer",
                "logged": {"type": "numeric", "scale": "log"},
            },
            "bucket": {"type": "numeric", "buckets": 4},
            "raw": {"type": "numeric", "scale": "none"},
            **{"colour": "categorical", "owner": "categorical", "tags": "multi", "words": "text"},
            "shade": {"type": "categorical", "vocabulary_of": "colour"},
            "code": {"type": "categorical", "hash_buckets": 8},
            "letters": {"type": "text", "tokenizer": "character"},
            "pieces": {"type": "text", "tokenizer": "wordpiece"},
            **{"vector": "vector", "when": "date", "picture": "image"},
        },
        "history": {
            "colours": {"column": "colour", "time": "when", "length": 2},
            "texts": {"column": "shade", "length": 2},
        },
        "label": {"column": "kind"},
        "example_weight": "weight",
        "client": {"column": "owner"},
        "split": {"by": "example"},
    }


def holders(*paths, with_number=True):
    """Returns the files under `paths` that hold the text or the number in any form."""
    forms = [text.encode() for text in ("zanzibar", "quokka", LETTER, json.dumps(LETTER)[1:-1])]
    if with_number:
        forms += [b"9876543", b"987,654", b"9.877e"]
        forms += [np.array(NUMBER, dtype).tobytes() for dtype in ("<f4", "<f8", "<i8")]
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    return [file for file in files if any(map(file.read_bytes().__contains__, forms))]
