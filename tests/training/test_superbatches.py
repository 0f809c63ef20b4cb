"""Stacks against the reader's own batches, and the input of another host."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from pipeline import blocks
from pipeline.errors import InputError
from pipeline.in_graph import stream
from pipeline.prepared import indexes
from pipeline.reader import Reader
from training.distribution import feed
from training.distribution.tensorflow import superbatches

ORDER = {"batch_size": 12, "shuffle_window": 50, "seed": 3, "start_batch": 7}


@pytest.fixture(scope="module")
def data(make_dataset):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexes, "BLOCK_RECORDS", 16)
        return make_dataset(
            {"row": range(200), "tags": [f"t{row % 5}|t{row % 7}" for row in range(200)]},
            features={"row": "integer", "tags": {"type": "multi", "separator": "|"}},
        )


@pytest.mark.parametrize(
    ("pipelines", "replicas", "keep"), [(1, 1, False), (1, 1, True), (2, 4, False), (1, 3, True)]
)
def test_the_replicas_stacks_make_up_the_readers_batches(data, pipelines, replicas, keep):
    reader, each, found = Reader(data), replicas // pipelines, []
    for number in range(pipelines):
        context = tf.distribute.InputContext(pipelines, number, replicas)
        own = list(
            superbatches.superbatches(
                reader, feed.Reading(steps=9, keep=keep, **ORDER), context
            ).take(3 * each)
        )
        found += [own[replica::each] for replica in range(each)]
    expected = list(reader.batches(epochs=None, **ORDER).take(27))
    for name in ("row", "tags"):
        slices = [np.concatenate([stack.features[name] for stack in own]) for own in found]
        np.testing.assert_array_equal(np.hstack(slices), [b.features[name] for b in expected])


def test_a_split_is_kept_only_if_it_fits_and_would_be_read_twice(data, monkeypatch):
    reader = Reader(data)
    twice = 2 * reader.manifest.splits["train"].examples
    assert feed.pays_to_keep(reader, twice) and not feed.pays_to_keep(reader, twice - 1)
    monkeypatch.setattr(feed, "CACHE_BYTES", 100)
    assert not feed.pays_to_keep(reader, twice)


def test_another_host_needs_no_python_and_its_faults_are_explained(data, tmp_path, monkeypatch):
    def ops(batches):
        graph = tf.compat.v1.GraphDef.FromString(batches._as_serialized_graph().numpy())
        return {node.op for function in graph.library.function for node in function.node_def}

    monkeypatch.setattr(stream, "SHORT_BYTES", 0)
    assert not stream.is_for_another_host() and "PyFunc" in ops(Reader(data).batches())
    expected = next(iter(Reader(data).batches()))
    monkeypatch.setattr(stream, "is_for_another_host", lambda: True)
    copy = shutil.copytree(data, tmp_path / "Zoë's: 東京")
    batches = Reader(copy).batches()
    assert "PyFunc" not in ops(batches)
    tf.nest.map_structure(np.testing.assert_array_equal, next(iter(batches)), expected)

    shard = copy / "train/part-00000.tfrecord"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    with pytest.raises(tf.errors.InvalidArgumentError) as fault:
        list(batches)
    with pytest.raises(InputError, match=f"^{shard}: corrupt record"), blocks.input_errors():
        raise fault.value
    shard.write_bytes(whole)
    with pytest.raises(InputError, match="but not by another host"), blocks.input_errors():
        raise fault.value
