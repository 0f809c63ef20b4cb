"""A tree is a nested dict of tensors. All weights, updates and optimizer states have this form."""

import functools
import hashlib
import itertools
import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from models import backend

Tree = dict[str, Any]

map_leaves = keras.tree.map_structure
#: Lists a tree's leaves, in the order of their sorted keys.
leaves = keras.tree.flatten


class Deferred:
    """Stands for a leaf that is made only when it is read as an array."""


def fetched(tree: Any) -> Any:
    """Makes tensors of a tree's deferred leaves."""
    return map_leaves(lambda x: backend.as_tensor(x) if isinstance(x, Deferred) else x, tree)


def as_tensors(tree: Any) -> Any:
    """Converts a tree's NumPy arrays to tensors of the same types."""
    return map_leaves(backend.as_tensor, tree)


def zeros_like(tree: Any) -> Any:
    """Returns zeros like a tree, whose leaves need only a `shape` and a `dtype`."""
    return map_leaves(lambda x: ops.zeros(x.shape, x.dtype), tree)


def add(a: Tree, b: Tree) -> Tree:
    return map_leaves(operator.add, a, b)


def subtract(a: Tree, b: Tree) -> Tree:
    return map_leaves(operator.sub, a, b)


def scale(tree: Tree, factor: Any) -> Tree:
    return map_leaves(lambda x: x * factor, tree)


def where(condition: Any, a: Any, b: Any) -> Any:
    return map_leaves(lambda x, y: x if x is y else ops.where(condition, x, y), a, b)


def select(tree: Mapping[str, Any], names: Iterable[str]) -> Tree:
    return {name: tree[name] for name in names}


def norm(tree: Any) -> Any:
    """Returns the Euclidean norm of all leaves together."""
    return ops.sqrt(functools.reduce(operator.add, (ops.sum(ops.square(x)) for x in leaves(tree))))


def all_finite(tree: Any) -> Any:
    return ops.all(ops.stack([ops.all(ops.isfinite(x)) for x in leaves(tree)]))


def is_float(leaf: Any) -> bool:
    return "float" in keras.backend.standardize_dtype(leaf.dtype)


def size(tree: Any) -> int:
    """Counts the numbers in all leaves."""
    return sum(math.prod(leaf.shape) for leaf in leaves(tree))


def ravel(tree: Any) -> Any:
    """Lays all leaves end to end, as one vector."""
    return ops.concatenate([ops.reshape(leaf, [-1]) for leaf in leaves(tree)])


def unravel(like: Any, vector: Any) -> Any:
    """Undoes `ravel`, for a tree with the shapes of `like`."""
    shapes = [tuple(leaf.shape) for leaf in leaves(like)]
    edges = itertools.pairwise([0, *itertools.accumulate(map(math.prod, shapes))])
    parts = [ops.reshape(vector[a:b], shape) for (a, b), shape in zip(edges, shapes, strict=True)]
    return keras.tree.pack_sequence_as(like, parts)


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the leaves by their paths, such as `optimizer/m/output/kernel`."""
    paths: dict[str, Any] = {}
    for name, value in tree.items():
        if isinstance(value, Mapping):
            paths |= flatten(value, f"{prefix}{name}/")
        else:
            paths[prefix + name] = value
    return paths


def unflatten(like: Mapping[str, Any], paths: Mapping[str, Any], prefix: str = "") -> Tree:
    """Undoes `flatten`, for a tree with the structure of `like`."""
    return {
        name: unflatten(value, paths, f"{prefix}{name}/")
        if isinstance(value, Mapping)
        else paths[prefix + name]
        for name, value in like.items()
    }


def sha256(tree: Tree) -> str:
    """Returns a digest of every leaf's path, type, shape and bytes."""
    digest = hashlib.sha256()
    for path, leaf in sorted(flatten(tree).items()):
        array = np.asarray(leaf)
        digest.update(f"{path}\0{array.dtype}\0{array.shape}\0".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
