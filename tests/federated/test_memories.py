import contextlib
import io
import signal
import time

import numpy as np
import pytest
import tensorflow as tf
import yaml

from federated import rounds
from federated.memories import Memories
from federated.run import train
from models import backend
from pipeline.errors import InputError
from tests.federated import trials
from tests.federated.trials import config, named
from training.runs.checkpoints import Checkpoints
from training.runs.run_folder import RunFolder

pytestmark = [pytest.mark.backends, pytest.mark.exhaustive(on="jax")]


def stateful(**keys):
    chain = ["zeroing", named("top_k", share=0.5), "quantization", "clipping"]
    return config(algorithm="scaffold", aggregator=chain, shuffle=True, dropout=0.1, **keys)


@pytest.fixture
def memories():
    with contextlib.ExitStack() as stack:
        yield lambda budget, size=3: stack.enter_context(
            contextlib.closing(Memories(np.ones(size, np.float32), budget))
        )


@pytest.mark.parametrize("budget", [0, 1000, 10**6])
def test_they_act_as_a_dict_within_any_budget_and_load_into_any_other(memories, budget):
    rng, held, expected = np.random.default_rng(0), memories(budget), {}
    for number in rng.integers(30, size=200):
        id = f'"é{number}\n'
        np.testing.assert_array_equal(held[id], expected.get(id, 1))
        held[id] = expected[id] = rng.normal(size=3).astype(np.float32)
    loaded = memories(500)
    loaded["before"] = np.zeros(3, np.float32)
    loaded.load(io.BytesIO(b"".join(held.dump())).read)
    np.testing.assert_equal({id: loaded[id] for id in expected}, expected)
    np.testing.assert_array_equal(loaded["before"], 1)


def test_memories_of_another_size_are_refused(memories):
    with pytest.raises(InputError, match=r"holds 3 numbers for each client.*now keep 2"):
        memories(0, size=2).load(io.BytesIO(b"".join(memories(0).dump())).read)


@pytest.mark.parametrize("damage", ["flip", "cut", "remove"])
def test_a_damaged_attachment_falls_back_with_its_whole_checkpoint(
    memories, tmp_path, caplog, damage
):
    saved, state = memories(0), {"x": tf.zeros([])}
    for step in (1, 2):
        saved["a"] = saved[str(step)] = np.full(3, 10 * step, np.float32)
        Checkpoints(str(tmp_path), attachment=saved).save(step, state)
    for step, left in ((2, 10), (1, 1)):
        path, restored = tmp_path / f"{step:010d}/attachment.bin", memories(0)
        path.write_bytes(path.read_bytes()[:-1] + b"!" * (damage == "flip"))
        if damage == "remove":
            path.unlink()
        found = Checkpoints(str(tmp_path), attachment=restored).restore(state)
        assert (found.step if found else 0, restored["a"][0], restored["2"][0]) == (
            step - 1,
            left,
            1,
        )
    assert "attachment.bin is missing or fails its checksum" in caplog.text


def test_neither_spilling_nor_a_retried_round_changes_anything(table, tmp_path, monkeypatch):
    train(stateful(), table, tmp_path / "calm")
    monkeypatch.setattr(rounds, "FIRST_RETRY_SECONDS", 0)
    tried = []

    def fail_once(cohort):
        tried.append(cohort.round)
        if tried.count(cohort.round) == 1 and backend.TRANSIENT_ERRORS:
            raise tf.errors.UnavailableError(None, None, "worker lost")

    with trials.after_each_round(fail_once):
        train(stateful(client_state_mb=0.002), table, tmp_path / "flaky")  # Room for 3 of 8.
    assert len(tried) == (10 if backend.TRANSIENT_ERRORS else 5)
    trials.assert_same(tmp_path / "flaky", tmp_path / "calm")


@pytest.mark.exhaustive
def test_sigkill_changes_no_memory_and_no_state_of_the_chain(forks, table, tmp_path):
    settings = stateful(rounds=60, rounds_per_checkpoint=3, client_state_mb=0.002)
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
    flags = [f"--config={tmp_path}/config.yaml", f"--data={table}", f"--output={tmp_path}/killed"]
    killed = RunFolder(tmp_path / "killed")
    process = forks.start("-m", "federated.run", *flags)
    try:
        while process.poll() is None and len(killed.read_metrics()) < 12:
            time.sleep(0.02)
    finally:
        process.kill()
    assert process.wait() == -signal.SIGKILL and killed.read_result() is None
    for run in ("killed", "calm"):
        train(settings, table, tmp_path / run)
    trials.assert_same(tmp_path / "killed", tmp_path / "calm")
