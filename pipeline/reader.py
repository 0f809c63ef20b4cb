"""Reads batches, as NumPy or tf.data, from a prepared dataset or a pattern of TFRecord files."""

import contextlib
import copy
import functools
import itertools
import operator
import os
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
import pyarrow as pa
import pydantic

from pipeline import blocks, schema, storage
from pipeline.blocks import Blocks
from pipeline.encoders.base import ArraySpec
from pipeline.encoders.layout import BlockLayout
from pipeline.encoders.parsing import BYTES, RecordParser, Stored
from pipeline.errors import InputError
from pipeline.prepared import dataset, withholding
from pipeline.prepared.clients import Clients
from pipeline.prepared.manifest import CLIENT_ID, MANIFEST, Manifest
from pipeline.preprocess import Batch, Preprocessor, map_batches

if TYPE_CHECKING:
    import tensorflow as tf

# Parsing costs least on runs of about this size, however small the batch is.
_PARSE_RECORDS = 4096
_PARSE_BYTES = 2 << 20
_COLUMN_BYTES = 8 << 10
#: A split this small may stay decoded in memory.
CACHE_BYTES = 256 << 20
_AUTOTUNE = -1  # The value of tf.data.AUTOTUNE.


def _unless_automatic(value: Any) -> Any:
    return 1 if value == _AUTOTUNE else value


class _Options(schema.Section):
    batch_size: schema.Count
    shuffle_window: schema.Whole
    seed: schema.Whole
    num_examples: schema.Whole | None
    epochs: schema.Whole | None
    start_batch: schema.Whole
    parallel_reads: Annotated[schema.Count, pydantic.BeforeValidator(_unless_automatic)] = 1
    prefetch: Annotated[schema.Whole, pydantic.BeforeValidator(_unless_automatic)] = 1


class Reader:
    """Reads a prepared dataset, given its folder or its manifest, or any uncompressed TFRecords.

    Args:
        source: A dataset's folder or manifest, or a file pattern. Files named by a pattern are
            read through once, here, to index them.
        features: How to parse a record, as for `tf.io.parse_example`. Needed only for files
            that belong to no prepared dataset.
    """

    def __init__(
        self, source: str | os.PathLike[str], features: Mapping[str, Any] | None = None
    ) -> None:
        source = os.fspath(source)
        self._features = features
        self._matched: Blocks | None = None
        self._prepared: Manifest | None = None
        self._clients: dict[str, Clients] = {}
        self.data: str | None
        if posixpath.basename(source) == MANIFEST:
            self.data = posixpath.dirname(source)
        elif storage.is_folder(source):
            self.data = source
        else:
            paths = _match(source)
            self.data = _dataset_around(paths[0])
            if self.data is None and features is None:
                raise InputError(f"{source} is part of no prepared dataset. Pass `features`.")
            self._matched = Blocks.from_indexes(paths, [blocks.scan(p) for p in paths])
        # Beside files that come with their features, a manifest.json may be another program's.
        needed = self.data is not None and (features is None or self._matched is None)
        self._stamp = self._manifest_stamp() if needed else None
        self._manifest = dataset.read_manifest(self.data or "") if needed else None

    @property
    def manifest(self) -> Manifest:
        if self.data is None:
            raise InputError("These files are part of no prepared dataset, so have no manifest.")
        if self._manifest is None:
            self._manifest = dataset.read_manifest(self.data)
        return self._manifest

    @manifest.setter
    def manifest(self, manifest: Manifest) -> None:
        """Lets a run encode the same dataset by other statistics. Set it before reading."""
        self._prepared, self._manifest = self.prepared, manifest

    @property
    def prepared(self) -> Manifest:
        """Holds the dataset's own manifest, whatever a run has set in its place."""
        return self._prepared or self.manifest

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        manifest, name = self.manifest, self.manifest.example_weight
        if name is not None and manifest.example_weight_mean is None:  # The job did not record it.
            manifest = manifest.model_copy(update={"example_weight_mean": self._train_mean(name)})
        return Preprocessor(withholding.for_labels_of(manifest, self.prepared))

    def in_blocks(self, layout: BlockLayout) -> Self:
        """Returns a reader of the same data, whose batches hold features in a model's `layout`."""
        other = copy.copy(self)
        other.preprocessor = self.preprocessor.in_blocks(layout)
        return other

    def _train_mean(self, name: str) -> float:
        total, count, parse = 0.0, 0, RecordParser({name: Stored(np.float32, None)})
        for file in self.manifest.splits["train"].files:
            for records in dataset.read_records(posixpath.join(self.data or "", file)):
                values = parse(records)[name].values
                total, count = total + float(values.sum(dtype="float64")), count + len(values)
        return total / max(count, 1)

    def check_unchanged(self) -> None:
        """Vouches for all that was read so far, as a job removes the manifest before any record."""
        if (stamp := self._manifest_stamp()) == self._stamp:
            return
        if stamp is None or dataset.compare(self.manifest, dataset.read_manifest(self.data or "")):
            raise InputError(
                f"{self.data} was removed or prepared anew while it was being read, so nothing "
                "that came from it since is kept. Run again once nothing writes to it."
            )
        self._stamp = stamp

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Checks that when the block ends, also if it fails: the change may be why it did."""
        try:
            with blocks.input_errors():
                yield
        except Exception:
            self.check_unchanged()
            raise
        self.check_unchanged()

    def _manifest_stamp(self) -> str | None:
        return storage.stamp(posixpath.join(self.data or "", MANIFEST))

    def clients(self, split: str = "train") -> Clients:
        """Returns the split's clients, each with an `id` and a count of `examples`."""
        if split not in self._clients:
            self._clients[split] = Clients(self.data or "", self.manifest, split)
        return self._clients[split]

    def batches(
        self,
        split: str = "train",
        *,
        batch_size: int = 256,
        client: str | None = None,
        shuffle_window: int = 0,
        seed: int = 0,
        num_examples: int | None = None,
        epochs: int | None = 1,
        start_batch: int = 0,
        pad: bool = False,
        raw: bool = False,
        parallel_reads: int = _AUTOTUNE,
        prefetch: int = _AUTOTUNE,
        input_context: "tf.distribute.InputContext | None" = None,
    ) -> "tf.data.Dataset":
        """Returns a dataset of `Batch`, or of dicts of stored values with `raw` or `features`.

        Args:
            split: Which split. A file pattern has already chosen.
            batch_size: Examples in a global batch.
            client: The id of the only client to read.
            shuffle_window: About how many examples are mixed at a time; 0 keeps the stored order.
            seed: Decides the order.
            num_examples: Read only this many, the same ones in each epoch.
            epochs: Passes over the data, None for no end. Batches run on across epochs.
            start_batch: The global batch to begin with, reached without reading those before.
            pad: Fill the last batch with rows of weight 0, so that all have one static shape.
            raw: Yield stored values, `client_id` among them, without preprocessing.
            parallel_reads: Blocks read at once. It never changes the order.
            prefetch: Batches made ahead.
            input_context: Yield only this pipeline's slice of each global batch, cut into one
                batch for each of its replicas.
        """
        from pipeline.in_graph import batches  # Only here does a reader need TensorFlow.

        options: dict[str, Any] = {
            **{"batch_size": batch_size, "shuffle_window": shuffle_window, "seed": seed},
            **{"epochs": epochs, "start_batch": start_batch},
            **{"parallel_reads": parallel_reads, "prefetch": prefetch},
        }
        schema.validate(_Options, {**options, "num_examples": num_examples}, "")
        raw = raw or self._features is not None
        if raw and pad:
            raise InputError("pad: raw batches have no weight that could mark the padding.")
        table = self.blocks(split, client).first(num_examples)
        decoding = self._stored() if raw else self.preprocessor
        run = _run_of(table, 0 if raw else self.preprocessor.example_bytes, batch_size)
        return batches.build(
            table, decoding, run=run, pad=pad, input_context=input_context, **options
        )

    def numpy_batches(
        self,
        split: str = "train",
        *,
        batch_size: int = 256,
        client: str | None = None,
        shuffle_window: int = 0,
        seed: int = 0,
        num_examples: int | None = None,
        epochs: int | None = 1,
        start_batch: int = 0,
        pad: bool = False,
    ) -> Iterator[Batch]:
        """Yields each `Batch` as NumPy arrays, and needs no TensorFlow.

        The options are those of `batches`, and so are the batches.
        """
        order: dict[str, Any] = {"shuffle_window": shuffle_window, "seed": seed, "epochs": epochs}
        sizes = {"batch_size": batch_size, "num_examples": num_examples, "start_batch": start_batch}
        schema.validate(_Options, order | sizes, "")
        preprocessor, size = self.preprocessor, int(batch_size)
        table = self.blocks(split, client).first(num_examples)
        records = blocks.stream(
            table, blocks.windows(table, start=int(start_batch) * size, **order)
        )
        run = _run_of(table, preprocessor.example_bytes, size, len(preprocessor.columns))
        return _batched(records, preprocessor, size, run, pad)

    def decode(self, records: Sequence[bytes]) -> Batch:
        """Returns any number of records as one batch of NumPy arrays."""
        preprocessor = self.preprocessor
        largest = max(len(records[0]) if records else 0, preprocessor.example_bytes)
        run = _records_in_run(largest, len(preprocessor.columns))
        whole = map_batches(lambda spec: _empty(len(records), spec), preprocessor.example_spec)
        for start in range(0, len(records), run):
            room = map_batches(operator.itemgetter(slice(start, start + run)), whole)
            map_batches(np.copyto, room, preprocessor(records[start : start + run]))
        return whole

    def blocks(self, split: str, client: str | None = None) -> Blocks:
        """Returns where the records of a split, or of one of its clients, lie."""
        if client is not None:
            owner = self.clients(split).find(str(client))
            index = blocks.scan(owner.path, owner.offset, owner.size)
            return Blocks.from_indexes([owner.path], [index])
        if self._matched is not None:
            return self._matched
        entry, data = dataset.split_of(self.manifest, split), self.data or ""
        table = Blocks.from_indexes(
            [posixpath.join(data, path) for path in entry.files],
            [dataset.read_index(posixpath.join(data, path)) for path in entry.indexes],
        )
        table.check_files()
        return table

    def _stored(self) -> Mapping[str, Any]:
        if self._features:
            return self._features
        stored = {name: encoder.stored for name, encoder in self.preprocessor.columns.items()}
        has_clients = self._features is None and self.manifest.splits["train"].clients
        return stored | {CLIENT_ID: Stored(BYTES)} if has_clients else stored


def _run_of(table: Blocks, example_bytes: int, batch_size: int, columns: int = 0) -> int:
    """Returns how many batches to decode at a time."""
    # Padding can make an example far larger than its record.
    largest = max(int(table.size.sum()) // max(table.total, 1) + 1, example_bytes)
    return max(1, _records_in_run(largest, columns) // int(batch_size))


def _records_in_run(record_bytes: int, columns: int) -> int:
    """Python pays for each of `columns` in a run, so a wide table gets longer ones."""
    budget = max(_PARSE_BYTES, columns * _COLUMN_BYTES)
    return max(1, min(_PARSE_RECORDS, budget // record_bytes))


def _empty(rows: int, spec: ArraySpec) -> np.ndarray:
    """Arrow reuses its memory, and aligns it so that JAX takes it on a CPU without a copy."""
    content = pa.allocate_buffer(rows * spec.nbytes)
    return np.frombuffer(content, spec.dtype).reshape(rows, *spec.shape)


def _batched(
    records: Iterator[bytes], preprocessor: Preprocessor, size: int, run: int, pad: bool
) -> Iterator[Batch]:
    while taken := list(itertools.islice(records, run * size)):
        count = len(taken)
        # Padding repeats real rows, so that it cannot produce a NaN for the mask to miss.
        taken += [taken[row % count] for row in range(-count % size if pad else 0)]
        batch = preprocessor(taken)
        batch.weight[count:] = 0
        for start in range(0, len(taken), size):
            yield map_batches(operator.itemgetter(slice(start, start + size)), batch)


def _match(pattern: str) -> list[str]:
    if not (paths := storage.match(pattern)):
        raise InputError(f"{pattern} is neither a prepared dataset nor a pattern that matches.")
    for path in paths:
        if storage.read_range(path, 0, 3) == b"\x1f\x8b\x08":
            raise InputError(f"{path} is compressed, so cannot be sought in. Unpack it first.")
    return paths


def _dataset_around(path: str) -> str | None:
    """Returns the dataset that holds `path`, as a shuffled shard or in its grouped copy."""
    folder = posixpath.dirname(os.path.abspath(path) if storage.is_local(path) else path)
    for _ in range(2 if storage.is_local(path) else min(folder.count("/") - 2, 2)):
        folder = posixpath.dirname(folder)
        if storage.exists(posixpath.join(folder, MANIFEST)):
            return folder
    return None
