"""For each registered model: a small raw dataset that suits it, and its tiniest keys."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

COUNT = 60
LABELS = {
    "class": ({"type": "class"}, ["cat", "dog", "eel"]),
    "binary": ({"type": "binary", "positive": ["yes"]}, ["no", "yes"]),
    "number": ({"type": "number"}, [1.5, 2, 7]),
}
_TEXTS = ["to be", "Be", "bet", "o, to", "tot"]


class Case(NamedTuple):
    """`data` writes raw files to a folder, and returns the config's `data` section.

    The datasets in `also`, such as those with other labels, get only the checks that train nothing.
    """

    data: Callable
    keys: Mapping = {}
    also: Sequence[Callable] = ()


def rows(folder, columns, **data):
    """Writes a table, given as columns. Unless `data` says otherwise, it has four clients."""
    values = (x.tolist() if isinstance(x, np.ndarray) else x for x in columns.values())
    lines = (json.dumps(dict(zip(columns, row, strict=True))) for row in zip(*values, strict=True))
    (folder / "rows.jsonl").write_text("\n".join(lines) + "\n")
    source = {"format": "jsonl", "files": [str(folder / "rows.jsonl")]}
    split = {"validation": 0, "test": 0.25}  # Each split that is scored costs a trace.
    return {"source": source, "client": {"partition": "iid", "count": 4}, "split": split, **data}


@functools.cache
def _table(label, *names):
    """A dataset of some of these features, under names that Keras would refuse."""
    rng = np.random.default_rng(0)
    known = {
        "output": ("numeric", rng.normal(size=COUNT)),
        "size (m²)": ("integer", [n % 7 or None for n in range(COUNT)]),
        "input_0": ("categorical", rng.choice(["a", "b"], COUNT)),
        "code": ({"type": "categorical", "hash_buckets": 300}, rng.choice(list("uvwxyz"), COUNT)),
        "tags": ("multi", [list("pqr"[n % 4 :]) for n in range(COUNT)]),
        "front view": ("image", rng.integers(256, size=(COUNT, 5, 6, 3))),
        "città/東京": ("categorical", [f"user{n % 7}" for n in range(COUNT)]),
        "item": ("categorical", [f"item{n}" for n in rng.integers(15, size=COUNT)]),
        "letters": ({"type": "text", "tokenizer": "character"}, _TEXTS * 12),
        "pieces": ({"type": "text", "tokenizer": "wordpiece", "max_size": 8}, _TEXTS * 12),
    }
    columns = {name: known[name][1] for name in names}
    data = {"features": {name: known[name][0] for name in names}}
    if label:
        keys, values = LABELS[label]
        columns["y"], data["label"] = rng.choice(values, COUNT), {"column": "y", **keys}
    return functools.partial(rows, columns=columns, **data)


def mixed(label):
    """One feature of each kind that a model treats differently."""
    return _table(label, "output", "size (m²)", "input_0", "code", "tags", "front view")


def clicks(label):
    return _table(label, "output", "code", "tags")


def pictures(label):
    return _table(label, "front view", "input_0")


def pairs(label, *more):
    return _table(label, "città/東京", "item", *more)


def tree(folder):
    columns = {
        "node": [f"n{n}" for n in range(COUNT)],
        "ancestor": [f"n{n // 3}" for n in range(COUNT)],
    }
    shared = {"type": "categorical", "vocabulary_of": "node"}
    return rows(folder, columns, features={"node": "categorical", "ancestor": shared})


def questions(folder):
    """Contexts of three windows each. Some hold no answer."""
    rng, articles = np.random.default_rng(0), []
    for title in "abcd":
        words = [f"w{n}" for n in rng.permutation(20)]
        context, qas = " ".join(words), [{"question": "Who?", "is_impossible": True}]
        for word in rng.choice(words, 7):
            answer = {"text": word, "answer_start": f"{context} ".index(f"{word} ")}
            qas.append({"question": f"{word}?", "answers": [answer]})
        articles.append({"title": title, "paragraphs": [{"context": context, "qas": qas}]})
    (folder / "squad.json").write_text(json.dumps({"data": articles}))
    return {
        "source": {"format": "squad", "files": [str(folder / "squad.json")]},
        "features": {"qa": {"type": "windows", "hash_buckets": 64, "max_length": 16, "stride": 6}},
        "client": {"column": "title"},
    }


_EACH_LABEL = mixed("binary"), mixed("number"), mixed("class")
_AUGMENT = {"resize": [0.8, 1.25], "crop": 1, "flip": True}
_PAIR = {"user": "città/東京", "item": "item", "embedding_size": 4}
_BLOCK = {"embedding_size": 4, "blocks": 1, "heads": 2}
_AMOUNTS = _table("class", "output", "size (m²)", "front view")
_SIDE = "tags", "output", "front view"

CASES = {
    "linear": Case(mixed("number"), {}, _EACH_LABEL[::2]),
    "mlp": Case(pictures("binary"), {"hidden": 8}, _EACH_LABEL),
    "cnn": Case(pictures("class"), {"filters": 2, "hidden": 8, "augment": _AUGMENT}, _EACH_LABEL),
    "resnet": Case(pictures("class"), {"width": 4, "blocks": 1}),
    "autoencoder": Case(pictures("binary"), {"filters": 2, "hidden": []}, [pictures(None)]),
    "transformer": Case(_table("binary", "letters", "input_0"), _BLOCK),
    "lstm_lm": Case(_table(None, "letters"), {"hidden": 4, "samples": {"count": 0}}),
    "transformer_lm": Case(_table(None, "pieces"), _BLOCK),
    # More steps bring a negative onto the hinge, where rounding decides its gradient.
    "lipschitz_one_class": Case(
        _AMOUNTS, {"normal": "dog", "hidden": 4, "negatives": 8, "steps": 2}
    ),
    "dlrm": Case(clicks("binary"), {"bottom": 8, "top": 8, "embedding_size": 4}, _EACH_LABEL),
    "deepfm": Case(clicks("binary"), {"hidden": 8, "embedding_size": 4}, _EACH_LABEL[:2]),
    "matrix_factorization": Case(pairs("number"), _PAIR | {"l2": 0.1}, [pairs(None)]),
    "ncf": Case(pairs(None), _PAIR | {"hidden": 8}, [pairs("binary")]),
    "two_tower": Case(pairs("number", "tags"), _PAIR | {"hidden": 8}, [pairs(None, *_SIDE)]),
    "span_qa": Case(questions, {"embedding_size": 4, "blocks": 1, "heads": 2}),
    "poincare": Case(tree, {"node": "node", "ancestor": "ancestor"}),
}
