"""Two real processes on JAX, on loopback: what they compute, and how they end."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
import yaml

from pipeline.errors import InputError
from pipeline.prepared import indexes
from pipeline.reader import Reader
from tests import oracle
from tests.conftest import _table_columns
from tests.listeners import listening
from training.distribution import devices
from training.distribution.jax import joining
from training.runs.run_folder import RunFolder

pytestmark = pytest.mark.jax

#: Gloo by itself listens where the machine's name resolves, which may well be 127.0.0.1.
HOST = "127.0.0.2"
SGD = {"name": "sgd", "learning_rate": 0.3}
KEYS = {"batch_size": 31, "steps": 90, "steps_per_loop": 10, "steps_per_checkpoint": 20}
KEYS |= {"optimizer": SGD, "shuffle_window": 100, "search": False}
CONFIG = {"seed": 3, "model": oracle.MODEL, "central": KEYS}

# The trainer's command, with small superbatches that come from the files, and a hook in each row.
WORKER = """
import json, os, pathlib, signal, sys, time
sys.modules["tensorflow"] = sys.modules["apache_beam"] = None  # As if they were not installed.
from pipeline.runtime import command
from training import backends, run

def main(argv):
    backends.start()
    from pipeline.blocks import Blocks
    from training.central import CentralTrainer
    from training.distribution import feed
    from training.distribution.jax import coordinator

    rank = json.loads(os.environ["TF_CONFIG"])["task"]["index"]
    feed.CACHE_BYTES, feed._MOST_STEPS, coordinator._GRACE_SECONDS = 0, 7, 5
    advance = CentralTrainer.advance

    def hooked(self, state, start, stop):
        {hook}
        return advance(self, state, start, stop)

    CentralTrainer.advance = hooked
    {before}
    return run.command(argv)

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
command.launch(main)
"""


@pytest.fixture(scope="module")
def data(make_dataset):
    """This is `table`, in many blocks."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(indexes, "BLOCK_RECORDS", 16)
        return make_dataset(
            _table_columns(),
            features=dict.fromkeys("abc", "numeric"),
            label={"column": "kind", "type": "class"},
            client={"column": "user"},
        )


def cluster_of_two():
    with contextlib.ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server((HOST, 0))) for _ in "ab"]
        return {"worker": [f"{HOST}:{server.getsockname()[1]}" for server in servers]}


def tf_config(cluster, rank):
    return json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})


@pytest.fixture
def start(data, tmp_path):
    """Starts both workers, with `tmp_path`/run as the output."""
    started = []

    def start(hook="", before="", config=CONFIG, each=1):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        flags = [f"--config={tmp_path}/config.yaml", f"--data={data}", f"--output={tmp_path}/run"]
        # gRPC would send even loopback traffic to a proxy.
        env = {key: x for key, x in os.environ.items() if not key.lower().endswith("_proxy")}
        cluster, program = cluster_of_two(), WORKER.format(hook=hook, before=before)
        for rank in (0, 1):
            own = env | {"TF_CONFIG": tf_config(cluster, rank), "JAX_NUM_CPU_DEVICES": str(each)}
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
            started.append(
                subprocess.Popen([sys.executable, "-c", program, *flags], env=own, **pipes)
            )
        return started[-2:]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def ended(workers):
    """Returns the statuses, and what each wrote to standard error."""
    errors = [worker.communicate(timeout=300)[1] for worker in workers]
    print(*errors, sep="\n")
    assert not any("Traceback" in each for each in errors)
    return [x.returncode for x in workers], errors


def expected_weights(data):
    weights = oracle.initial_weights(CONFIG, data)
    batches = Reader(data).batches(batch_size=31, shuffle_window=100, seed=3, epochs=None)
    for features, y, _ in batches.take(90).as_numpy_iterator():
        x = np.concatenate([features[name] for name in "abc"], axis=1)
        weights -= 0.3 * oracle.gradient(weights, x, y)
    return weights


def test_a_killed_run_resumes_to_the_weights_of_numpy(start, data, tmp_path):
    go = tmp_path / "go"
    workers = start(f"while (rank, start) == (1, 50) and not os.path.exists('{go}'): time.sleep(1)")
    while len(RunFolder(tmp_path / "run").read_metrics()) < 5:
        assert [each.poll() for each in workers] == [None, None], ended(workers)
        time.sleep(0.05)
    assert [listening(each.pid) for each in workers] == [{HOST}] * 2
    workers[1].kill()
    statuses, errors = ended(workers)
    assert statuses == [1, -signal.SIGKILL] and "A worker was lost" in errors[0].splitlines()[-1]

    # Joined once, they resume until a SIGTERM, resume again, and then train without a break.
    hook = "if (rank, start) == (1, 60) and not ends: signal.raise_signal(signal.SIGTERM)"
    runs = (
        "ends = []; ends += [run.command(argv)]; assert [*ends, run.command(argv)] == [1, 0]; "
        f"argv = [*argv, '--output={tmp_path}/whole']"
    )
    statuses, errors = ended(start(hook, runs))
    assert statuses == [0, 0] and "resuming after step 40" in errors[0]
    assert all("SIGTERM with a checkpoint of step 70" in each for each in errors)
    resumed, whole = (RunFolder(tmp_path / name).read_result() for name in ("run", "whole"))
    assert resumed["weights_sha256"] == whole["weights_sha256"] and whole["devices"] == [
        "cpu:0",
        "cpu:1",
    ]
    assert oracle.rows(tmp_path / "run") == oracle.rows(tmp_path / "whole")
    found = oracle.final_weights(tmp_path / "run")
    np.testing.assert_allclose(found, expected_weights(data), atol=1e-5)


@pytest.mark.exhaustive
def test_each_reads_its_own_blocks_for_its_three_devices(start, data, tmp_path):
    counting = (
        "Blocks.read_each = lambda self, blocks: (print(n, file=log, flush=True) or self.read(n) "
        f"for n in blocks); log = open(f'{tmp_path}/{{rank}}.log', 'w')"
    )
    skip = "CentralTrainer._send_canary = lambda *_: None"
    config = CONFIG | {"central": KEYS | {"steps_per_eval": 90}}
    assert ended(start(before=f"{counting}; {skip}", config=config, each=3))[0] == [0, 0]
    found = oracle.final_weights(tmp_path / "run")
    np.testing.assert_allclose(found, expected_weights(data), atol=1e-5)
    count = len(Reader(data).blocks("train").examples)
    first, second = ((tmp_path / f"{rank}.log").read_text().split() for rank in (0, 1))
    epoch = first[: (count + 1) // 2] + second[: count // 2]
    assert sorted(map(int, epoch)) == list(range(count))


@pytest.mark.parametrize(
    ("rank", "action", "statuses", "message"),
    [
        (0, "signal.raise_signal(signal.SIGTERM)", [1, 1], "SIGTERM with a checkpoint of step 40"),
        (0, "signal.raise_signal(signal.SIGKILL)", [-9, 1], "A worker was lost"),
        (1, "raise run.InputError('no room')", [2, 2], "no room"),
        (0, "raise OSError('no room')", [1, 1], "no room"),
    ],
    ids=["chief_sigterm", "chief_killed", "input_error", "chief_error"],
)
@pytest.mark.exhaustive
def test_what_ends_one_ends_both(start, rank, action, statuses, message):
    found, errors = ended(start(f"if (rank, start) == ({rank}, 30): {action}"))
    lines = [each.splitlines()[-1] for each in errors]
    assert found == statuses
    assert all(message in line for status, line in zip(found, lines, strict=True) if status > 0)


def test_a_port_that_is_taken_is_named(monkeypatch):
    monkeypatch.setattr(joining.xla_bridge, "backends_are_initialized", lambda: False)
    monkeypatch.setattr(joining.jax.distributed, "initialize", pytest.fail)
    with socket.create_server((HOST, 0)) as server:
        addresses = [f"{HOST}:{server.getsockname()[1]}", cluster_of_two()["worker"][0]]
        monkeypatch.setenv("TF_CONFIG", tf_config({"worker": addresses}, 0))
        with pytest.raises(ConnectionError, match="Check that the port is free"):
            devices.start("multi_worker", None, "central")


@pytest.mark.exhaustive
def test_a_pod_trains_where_jax_finds_its_hosts(start, data, tmp_path):
    """The cluster stands in for what JAX would ask the metadata server, and CPUs for the TPUs."""
    stand_in = (
        "import jax, functools, ipaddress; from training.distribution.jax import joining; "
        "address = json.loads(os.environ.pop('TF_CONFIG'))['cluster']['worker'][0]; "
        "joining._has_tpu = lambda: True; every = jax.devices; jax.devices = lambda *_: every(); "
        "narrowed = joining._on_loopback(ipaddress.ip_address('127.0.0.1')); narrowed.__enter__(); "
        "jax.distributed.initialize = functools.partial(jax.distributed.initialize, address, 2, "
        "rank, cluster_detection_method='deactivate', coordinator_bind_address=address)"
    )
    config = CONFIG | {"central": KEYS | {"strategy": "tpu"}}
    assert ended(start(before=stand_in, config=config))[0] == [0, 0]
    found = oracle.final_weights(tmp_path / "run")
    np.testing.assert_allclose(found, expected_weights(data), atol=1e-5)


def test_a_tpu_that_is_not_there_is_refused_before_any_search(monkeypatch):
    monkeypatch.setattr(joining.jax.distributed, "initialize", pytest.fail)
    with pytest.raises(InputError, match=r"central\.strategy: JAX finds no TPU here"):
        devices.start("tpu", None, "central")


def test_a_process_that_has_computed_cannot_join(monkeypatch):
    devices.one()
    monkeypatch.setenv("TF_CONFIG", tf_config(cluster_of_two(), 0))
    with pytest.raises(InputError, match="JAX has already started in this process"):
        devices.start("multi_worker", None, "central")
