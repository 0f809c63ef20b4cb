"""Lays a batch out as one matrix for each type, so that the host moves rows and not features."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from pipeline.encoders.base import ArraySpec
from pipeline.encoders.layout import BY_NAME, BlockLayout
from pipeline.preprocess import Batch


class Packing:
    """Packs the features and the label. The weight is left out: a count stands for it.

    Attributes:
        example: The specs of one example's features and label, also of those within blocks.
        specs: The type and the width of each matrix.
    """

    def __init__(self, example: Batch, layout: BlockLayout = BY_NAME) -> None:
        within = {name: spec for block in layout.blocks.values() for name, spec in block.items()}
        self.example = example.features | within, example.label
        self._entries, self._layout = list(example.features), layout
        # Here and below, None names the label.
        self._leaves = dict(sorted(example.features.items())) | {None: example.label}
        self._groups: dict[np.dtype, list[str | None]] = collections.defaultdict(list)
        self._starts: dict[str | None, int] = {}
        widths = collections.Counter[np.dtype]()
        for name, leaf in self._leaves.items():
            self._groups[leaf.dtype].append(name)
            self._starts[name] = widths[leaf.dtype]
            widths[leaf.dtype] += leaf.size
        self.specs = [ArraySpec([widths[dtype]], dtype) for dtype in self._groups]
        self.row_bytes = sum(spec.nbytes for spec in self.specs)

    def place(self, feature: str | None) -> tuple[type, int]:
        """Returns the type of a feature's matrix, and its first column there."""
        if feature in self._layout.places:
            block, columns = self._layout.places[feature]
            return self._leaves[block].dtype.type, self._starts[block] + columns.start
        return self._leaves[feature].dtype.type, self._starts[feature]

    def pack(self, batch: Batch) -> list[np.ndarray]:
        arrays = batch.features | {None: batch.label}
        matrices = []
        for group in self._groups.values():
            parts = [np.reshape(arrays[name], (-1, self._leaves[name].size)) for name in group]
            matrices.append(np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0])
        return matrices

    def unpack(self, matrices: Sequence[Any], count: Any) -> Batch:
        """Returns the batch in `matrices`, whose rows after the first `count` are padding."""
        rows = matrices[0].shape[0]
        arrays: dict[Any, Any] = dict.fromkeys(self._entries)
        for matrix, group in zip(matrices, self._groups.values(), strict=True):
            cuts = [self._starts[name] for name in group[1:]]
            parts = ops.split(matrix, cuts, axis=1) if cuts else [matrix]
            for name, part in zip(group, parts, strict=True):
                arrays[name] = ops.reshape(part, (rows, *self._leaves[name].shape))
        label = arrays.pop(None)
        return Batch(arrays, label, ops.cast(ops.arange(rows, dtype="int32") < count, "float32"))
