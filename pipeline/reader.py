"""Builds tf.data inputs from a prepared dataset or from a pattern of TFRecord files."""

import contextlib
import functools
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

import pydantic
import tensorflow as tf

from pipeline import blocks, schema, storage
from pipeline.blocks import Blocks
from pipeline.errors import InputError
from pipeline.prepared import dataset
from pipeline.prepared.clients import Clients
from pipeline.prepared.manifest import CLIENT_ID, MANIFEST, Manifest
from pipeline.preprocess import Preprocessor

# Parsing costs least on runs of about this size, however small the batch is.
_PARSE_RECORDS = 4096
_PARSE_BYTES = 2 << 20
#: A split this small may stay decoded in memory.
CACHE_BYTES = 256 << 20


def _unless_automatic(value: Any) -> Any:
    return 1 if value == tf.data.AUTOTUNE else value


class _Options(schema.Section):
    batch_size: schema.Count
    shuffle_window: schema.Whole
    seed: schema.Whole
    num_examples: schema.Whole | None
    epochs: schema.Whole | None
    start_batch: schema.Whole
    parallel_reads: Annotated[schema.Count, pydantic.BeforeValidator(_unless_automatic)]
    prefetch: Annotated[schema.Whole, pydantic.BeforeValidator(_unless_automatic)]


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
        """For a run that encodes the same dataset by other statistics. Set it before reading."""
        self._manifest = manifest

    @functools.cached_property
    def preprocessor(self) -> Preprocessor:
        with tf.init_scope():
            return Preprocessor(self._encoding)

    def preprocessor_here(self) -> Preprocessor:
        """One whose tables are on the host that the input is being built for."""
        return Preprocessor(self._encoding) if blocks.is_for_another_host() else self.preprocessor

    @functools.cached_property
    def _encoding(self) -> Manifest:
        """The manifest, with the mean of the example weights where its job did not record that."""
        manifest, name = self.manifest, self.manifest.example_weight
        if name is None or manifest.example_weight_mean is not None:
            return manifest
        total, count, stored = 0.0, 0, {name: tf.io.VarLenFeature(tf.float32)}
        for file in manifest.splits["train"].files:
            for records in dataset.read_records(posixpath.join(self.data or "", file)):
                with tf.init_scope():
                    weights = tf.io.parse_example(records, stored)[name].values.numpy()
                total, count = total + float(weights.sum(dtype="float64")), count + len(weights)
        return manifest.model_copy(update={"example_weight_mean": total / max(count, 1)})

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
        """The split's clients: a sequence of objects with an `id` and a count of `examples`."""
        if split not in self._clients:
            self._clients[split] = Clients(self.data or "", self.manifest, split)
        return self._clients[split]

    @tf.autograph.experimental.do_not_convert  # It has nothing to convert, and takes seconds.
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
        parallel_reads: int = tf.data.AUTOTUNE,
        prefetch: int = tf.data.AUTOTUNE,
        input_context: tf.distribute.InputContext | None = None,
    ) -> tf.data.Dataset:
        """A dataset of `Batch`, or of dicts of stored values if `raw` or `features` was given.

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
        given = locals()
        schema.validate(_Options, {name: given[name] for name in _Options.model_fields}, "")
        raw = raw or self._features is not None
        if raw and pad:
            raise InputError("pad: raw batches have no weight that could mark the padding.")
        table = self.blocks(split, client)
        if num_examples is not None:
            table = table.first(num_examples)
        records = blocks.stream(
            table,
            shuffle_window=shuffle_window,
            seed=seed,
            epochs=epochs,
            start=int(start_batch) * int(batch_size),
            parallel_reads=parallel_reads,
        )
        context = input_context or tf.distribute.InputContext()
        # A context made by hand often gives the pipelines and leaves the replicas at 1.
        replicas = max(context.num_replicas_in_sync, context.num_input_pipelines)
        if replicas % context.num_input_pipelines:
            raise InputError(
                f"input_context: {replicas} replicas do not divide among "
                f"{context.num_input_pipelines} pipelines."
            )
        if batch_size % replicas:
            raise InputError(f"batch_size: {batch_size} does not divide among {replicas} replicas.")
        record_bytes = table.size.sum() // max(table.total, 1) + 1
        # Padding can make an example far larger than its record.
        example_bytes = record_bytes if raw else max(record_bytes, self.preprocessor.example_bytes)
        run = max(1, min(_PARSE_RECORDS, _PARSE_BYTES // example_bytes) // batch_size)
        stored = self._stored() if raw else {}
        # `rebatch` cuts only dense tensors, so lists are parsed after it.
        is_dense = all(isinstance(each, tf.io.FixedLenFeature) for each in stored.values())
        parse = functools.partial(tf.io.parse_example, features=stored)
        preprocessor: Any = None if raw else self.preprocessor_here()

        def take_and_decode(records: tf.Tensor) -> Any:
            own, weight = _own_share(records, batch_size, context, pad)
            if raw:
                return parse(own) if is_dense else own
            return preprocessor(own, weight)

        batches = (
            records.rebatch(int(run) * batch_size)
            .map(take_and_decode, tf.data.AUTOTUNE, deterministic=True)
            .rebatch(batch_size // replicas, drop_remainder=pad or epochs is None)
        )
        if not is_dense:
            batches = batches.map(lambda own: parse(own), tf.data.AUTOTUNE, deterministic=True)
        return batches.prefetch(prefetch).with_options(pipeline_options())

    def blocks(self, split: str, client: str | None = None) -> Blocks:
        """Where the records of a split, or of one of its clients, lie."""
        if client is not None:
            found = self.clients(split).find(str(client))
            index = blocks.scan(found.path, found.offset, found.size)
            return Blocks.from_indexes([found.path], [index])
        if self._matched is not None:
            return self._matched
        entry, data = dataset.split_of(self.manifest, split), self.data or ""
        table = Blocks.from_indexes(
            [posixpath.join(data, path) for path in entry.files],
            [dataset.read_index(posixpath.join(data, path)) for path in entry.indexes],
        )
        table.check_files()
        return table

    def _stored(self) -> dict[str, Any]:
        features = dict(self._features or self.preprocessor.stored)
        if self._features is None and self.manifest.splits["train"].clients:
            features[CLIENT_ID] = tf.io.FixedLenFeature([], tf.string)
        return features


def _own_share(
    records: tf.Tensor, batch_size: int, context: tf.distribute.InputContext, pad: bool
) -> tuple[tf.Tensor, tf.Tensor]:
    """This pipeline's records, and their weights, of a run of global batches."""
    count = tf.size(records)
    if not pad and context.num_input_pipelines == 1:
        return records, tf.ones([count])
    rows = tf.range(count + -count % batch_size if pad else count)
    share = batch_size // context.num_input_pipelines
    rows = rows[rows % batch_size // share == context.input_pipeline_id]
    # Padding repeats real rows, so that it cannot produce a NaN for the mask to miss.
    return tf.gather(records, rows % count), tf.cast(rows < count, tf.float32)


def pipeline_options() -> tf.data.Options:
    options = tf.data.Options()
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    # The tuner's thread can miss its call to stop, and then holds up whoever drops the iterator for
    # as long as a minute. Without it, AUTOTUNE means one call a core.
    options.autotune.enabled = False
    return options


def _match(pattern: str) -> list[str]:
    if not (paths := storage.match(pattern)):
        raise InputError(f"{pattern} is neither a prepared dataset nor a pattern that matches.")
    for path in paths:
        if storage.read_range(path, 0, 3) == b"\x1f\x8b\x08":
            raise InputError(f"{path} is compressed, so cannot be sought in. Unpack it first.")
    return paths


def _dataset_around(path: str) -> str | None:
    """The dataset that holds the file `path`, as a shuffled shard or in its grouped copy."""
    folder = posixpath.dirname(os.path.abspath(path) if storage.is_local(path) else path)
    for _ in range(2 if storage.is_local(path) else min(folder.count("/") - 2, 2)):
        folder = posixpath.dirname(folder)
        if storage.exists(posixpath.join(folder, MANIFEST)):
            return folder
    return None
