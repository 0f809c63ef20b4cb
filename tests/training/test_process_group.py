"""What a group agrees on, with threads for its processes and a barrier for the network."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from federated.memories import Memories
from pipeline.errors import InputError
from pipeline.prepared.dataset import read_manifest
from training.control import chief
from training.distribution import process_group
from training.distribution.process_group import ProcessGroup, ProcessGroupError


@pytest.fixture
def on_three(monkeypatch):
    """Runs a function of a group on three members. Returns each one's result or error."""
    barrier, blocks = threading.Barrier(3, timeout=60), {}

    def gather_block(content, size):
        blocks[threading.get_ident()] = np.frombuffer(content, np.uint8)
        barrier.wait()
        rows = np.stack(list(blocks.values()))  # In any order.
        barrier.wait()
        return rows

    monkeypatch.setattr(process_group, "_LARGEST_BLOCK", 2048)

    def run(action):
        def member(rank):
            with ProcessGroup(rank, 3, gather_block) as own:
                return action(own)

        with ThreadPoolExecutor(3) as pool:
            futures = [pool.submit(member, rank) for rank in range(3)]
        return [future.exception() or future.result() for future in futures]

    return run


def test_contents_of_any_length_arrive_by_rank(on_three):
    contents = [np.random.default_rng(0).bytes(size) for size in (0, 9000, 1000)]
    assert on_three(lambda own: own.gather("a", contents[own.rank])) == [contents] * 3


@pytest.mark.parametrize(
    ("error", "seen"), [(InputError, InputError), (OSError, ProcessGroupError)]
)
def test_one_members_error_ends_all(on_three, error, seen):
    def action(own):
        with own.together("a"):
            if own.rank == 1:
                raise error("no room")

    found = on_three(action)
    assert [type(each) for each in found] == [seen, error, seen]
    assert all("no room" in str(each) for each in found)


def test_members_that_are_out_of_step_stop(on_three):
    found = on_three(lambda own: own.gather("round 1" if own.rank else "round 2"))
    assert all(isinstance(each, ProcessGroupError) and "out of step" in str(each) for each in found)


def test_members_with_different_settings_are_refused(on_three, table):
    def action(own):
        run = SimpleNamespace(config={"seed": own.rank // 2}, manifest=read_manifest(table))
        chief.run_on(own, run, None)

    assert all("worker 2, settings change: seed (was 0, now 1)" in str(e) for e in on_three(action))


def test_an_attachment_arrives_in_parts(on_three, monkeypatch):
    monkeypatch.setattr(chief, "_PART_BYTES", 100)
    vectors = np.random.default_rng(0).random((20, 7), np.float32)

    def action(own):
        memories = Memories(np.zeros(7, np.float32), 1 << 20)
        for number, vector in enumerate(vectors if own.is_chief else []):
            memories[str(number)] = vector
        (chief._send if own.is_chief else chief._receive)(own, memories)
        return [memories[str(number)] for number in range(20)]

    np.testing.assert_array_equal(on_three(action), [vectors] * 3)
