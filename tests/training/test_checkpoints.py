import json
import logging
import uuid

import numpy as np
import pytest
import tensorflow as tf

from pipeline import storage
from pipeline.errors import InputError
from training.runs.checkpoints import Checkpoints


def state(step):
    return {"weights": {"a/kernel": tf.fill([2, 3], float(step))}, "step": tf.constant(step)}


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}/checkpoints"


@pytest.fixture
def saved(folder):
    checkpoints = Checkpoints(folder, keep=2)
    for step in (5, 10, 15):
        checkpoints.save(step, state(step))
    return checkpoints


def test_the_last_few_are_kept_and_the_latest_is_restored(saved, folder):
    assert [name for name, _ in storage.entries(folder)] == ["0000000010", "0000000015"]
    step, restored = saved.restore(like=state(0))
    assert step == 15 and restored["step"].dtype == tf.int32
    np.testing.assert_array_equal(restored["weights"]["a/kernel"], np.full((2, 3), 15))


def flip(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


@pytest.mark.parametrize("name", ["arrays.npz", "checkpoint.json"])
@pytest.mark.parametrize("damage", [flip, lambda content: content[:-9], lambda _: b""])
def test_a_damaged_one_falls_back_with_a_warning(saved, folder, caplog, name, damage):
    path = f"{folder}/0000000015/{name}"
    storage.write(path, damage(storage.read(path)))
    with caplog.at_level(logging.WARNING):
        assert saved.restore(like=state(0)).step == 10
    assert "0000000015 is damaged" in caplog.text


def test_a_save_that_dies_leaves_the_earlier_ones(saved, monkeypatch, caplog):
    create = storage.create

    def die_before_the_marker(path, **options):
        if path.endswith(".json"):
            raise KeyboardInterrupt
        return create(path, **options)

    monkeypatch.setattr(storage, "create", die_before_the_marker)
    with pytest.raises(KeyboardInterrupt):
        saved.save(20, state(20))
    assert saved.steps() == [10, 15]
    assert saved.restore(like=state(0)).step == 15 and not caplog.text


def test_another_model_is_refused_by_the_name_of_its_variable(saved):
    like = {**state(0), "weights": {"a/kernel": tf.zeros([2, 4])}}
    with pytest.raises(InputError, match=r"a/kernel was \(2, 3\) and is now \(2, 4\)"):
        saved.restore(like=like)


def test_a_newer_format_is_refused_and_not_taken_for_damage(saved, folder):
    path = f"{folder}/0000000015/checkpoint.json"
    marker = {**json.loads(storage.read(path)), "format_version": 99}
    storage.write(path, json.dumps(marker).encode())
    with pytest.raises(InputError, match="Upgrade fedbeam"):
        saved.restore(like=state(0))
