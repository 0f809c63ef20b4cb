"""Lays many features side by side in one matrix, so that no step costs an operation a column."""

import collections
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from pipeline.encoders.base import MAX_ONE_HOT, ArraySpec, Encoder, IdEncoder
from pipeline.encoders.ops import Ops

#: The keys of the blocks that a model takes. No column has a name that begins like them.
_NUMBERS, _IDS = "\0numbers", "\0ids"


class BlockLayout:
    """Says which features of a batch are held in blocks, and where.

    A block is a matrix with a row for each example. It stands among the batch's features under a
    key of its own, in place of the features that it holds. Where a batch has a feature under its
    name, that entry counts, so every layout also reads a batch that has no blocks.

    Attributes:
        blocks: For each block's key, the specs of its features, in the order of their columns.
            They are either all scalars or all vectors, and have one type.
        places: For each of those features, its block's key and its columns there.
    """

    def __init__(self, blocks: Mapping[str, Mapping[str, ArraySpec]]) -> None:
        self.blocks = {key: specs for key, specs in blocks.items() if specs}
        self.places: dict[str, tuple[str, range]] = {}
        for key, specs in self.blocks.items():
            ends = itertools.accumulate(spec.size for spec in specs.values())
            for (name, spec), end in zip(specs.items(), ends, strict=True):
                self.places[name] = key, range(end - spec.size, end)

    @classmethod
    def for_model(cls, encoders: Mapping[str, Encoder]) -> Self:
        """Puts all vectors of numbers in one block, and all ids that can be one-hot in another."""
        numbers: dict[str, ArraySpec] = {}
        ids: dict[str, ArraySpec] = {}
        for name, encoder in sorted(encoders.items()):
            spec = encoder.spec
            if spec.dtype == np.float32 and len(spec.shape) == 1:
                numbers[name] = spec
            elif isinstance(encoder, IdEncoder) and spec == ArraySpec((), np.int32):
                ids |= {name: spec} if encoder.size <= MAX_ONE_HOT else {}
        return cls({_NUMBERS: numbers, _IDS: ids})

    def specs(self, by_name: Mapping[str, ArraySpec]) -> dict[str, ArraySpec]:
        """Returns the specs of an example's entries in this layout, given those of its features."""
        specs = {name: spec for name, spec in by_name.items() if name not in self.places}
        for key, members in self.blocks.items():
            width = sum(spec.size for spec in members.values())
            specs[key] = ArraySpec([width], next(iter(members.values())).dtype)
        return specs

    def matrix(self, arrays: Mapping[str, Any], names: Iterable[str], ops: Ops) -> Any:
        """Returns these features of a batch, which have one type, flattened and side by side."""
        wanted, widths = [], {}
        for name in names:
            key, columns = (name, None) if name in arrays else self.places[name]
            if key not in widths:
                widths[key] = math.prod(arrays[key].shape[1:])
            wanted.append((key, columns or range(widths[key])))
        parts = [
            arrays[key] if len(arrays[key].shape) == 2 else ops.reshape(arrays[key], (-1, width))
            for key, width in widths.items()
        ]
        joined = parts[0] if len(parts) == 1 else ops.join_columns(parts)
        starts = dict(zip(widths, itertools.accumulate(widths.values(), initial=0), strict=False))
        order = [starts[key] + column for key, columns in wanted for column in columns]
        is_whole = order == list(range(sum(widths.values())))
        return joined if is_whole else ops.take_columns(joined, order)

    def by_name(
        self, arrays: Mapping[str, Any], ops: Ops, names: Sequence[str] | None = None
    ) -> dict[str, Any]:
        """Returns these features of a batch, by default all, each as an array of its own."""
        if names is None:
            held = (self.blocks.get(key, [key]) for key in arrays)
            names = list(itertools.chain.from_iterable(held))
        features, wanted = {}, collections.defaultdict(list)
        for name in names:
            if name in arrays:
                features[name] = arrays[name]
            else:
                wanted[self.places[name][0]].append(name)
        for key, members in wanted.items():
            shapes = [self.blocks[key][name].shape for name in members]
            parts = ops.split_columns(self.matrix(arrays, members, ops), shapes)
            features.update(zip(members, parts, strict=True))
        return {name: features[name] for name in names}

    def rearranged(
        self, arrays: Mapping[str, Any], names: Iterable[str], target: "BlockLayout", ops: Ops
    ) -> dict[str, Any]:
        """Returns the features `names` of a batch in this layout as a batch in the `target` one."""
        alone = self.by_name(arrays, ops, [name for name in names if name not in target.places])
        return alone | {key: self.matrix(arrays, x, ops) for key, x in target.blocks.items()}


#: The layout in which every feature is an entry of its own.
BY_NAME = BlockLayout({})
