"""`multi_worker`, as two real processes on loopback."""

import json
import os
import socket
import time

import pytest
import yaml

from federated.run import check, train
from pipeline.errors import InputError
from tests import oracle
from tests.federated.test_replicas import assert_close, config
from tests.training.test_warm_start import make_source
from training.runs.run_folder import RunFolder

# Makes one worker's third share of a round fail once, as a flaky file system would.
FLAKY = """
import itertools
from pipeline.runtime.command import launch
from federated import run

def command(argv):
    import tensorflow as tf
    from federated.client_data import ClientData

    windows, calls = ClientData.windows, itertools.count(1)

    def flaky(data, clients):
        if next(calls) == 3:
            raise tf.errors.UnavailableError(None, None, "disk away")
        return windows(data, clients)

    ClientData.windows = flaky
    return run.command(argv)

launch(command)
"""


class Pair:
    """Two workers. Each has an output of its own, so only the chief's can hold the run."""

    def __init__(self, forks, data, folder):
        self.forks, self.data, self.folder, self.processes = forks, data, folder, []
        self.run = RunFolder(folder / "run0")

    def start(self, settings, *, second=("-m", "federated.run")):
        path = self.folder / "config.yaml"
        path.write_text(yaml.safe_dump(settings))
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in (a, b)]}
        # gRPC would send even loopback traffic to a proxy.
        env = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        self.processes = []
        for rank, program in enumerate([("-m", "federated.run"), second]):
            task = {"type": "worker", "index": rank}
            own = [f"--config={path}", f"--data={self.data}", f"--output={self.folder}/run{rank}"]
            own.append("--set=federated.strategy=multi_worker")
            env["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
            self.processes.append(self.forks.start(*program, *own, env=env))

    def end(self, *statuses):
        """Each one's standard output, and each one's standard error."""
        outs, errors = zip(*(each.communicate(timeout=300) for each in self.processes), strict=True)
        assert tuple(each.returncode for each in self.processes) == statuses, "\n".join(errors)
        assert not (self.folder / "run1").exists() and "Traceback" not in "".join(errors)
        return outs, errors


@pytest.fixture
def pair(forks, table, tmp_path):
    pair = Pair(forks, table, tmp_path)
    yield pair
    for process in pair.processes:
        process.kill()
        process.communicate()


@pytest.mark.exhaustive
def test_a_kill_a_resume_and_a_retry_change_nothing(pair, table, tmp_path):
    keys = {"algorithm": "scaffold", "aggregator": "median", "rounds_per_checkpoint": 2}
    keys |= {"dropout": 0.6, "profile_rounds": [1], "client_optimizer": {"learning_rate": 0.01}}
    pair.start(config(**keys, rounds=10**6))
    while len(pair.run.read_metrics()) < 5 and all(p.poll() is None for p in pair.processes):
        time.sleep(0.02)
    pair.processes[1].kill()
    _, errors = pair.end(1, -9)
    assert "A worker was lost" in errors[0] and "Retry" not in errors[0]

    settings = config(**keys, rounds=len(pair.run.read_metrics()) + 20)
    pair.start(settings, second=("-c", FLAKY))
    outs, errors = pair.end(0, 0)
    assert "resuming after round" in errors[0] and "worker 1: disk away). Retry 1" in errors[0]
    assert json.loads(outs[0]) == json.loads(outs[1]) == pair.run.read_result()
    train(settings, table, tmp_path / "alone")
    assert_close(pair.run.path, tmp_path / "alone")
    assert {0, 1, 2} <= {row["clients"] for row in oracle.rows(pair.run.path)}


def test_all_sample_and_noise_by_the_chiefs_secret_key(pair, table, tmp_path, monkeypatch):
    settings = config(privacy={"mechanism": "ftrl", "noise_multiplier": 0.02}, clients_per_round=3)
    pair.start(settings)
    pair.end(0, 0)
    key = pair.run.read_key()
    monkeypatch.setattr("secrets.token_bytes", lambda _: key)
    chiefs = pair.run.read_manifest()
    monkeypatch.setattr("federated.privacy.opening.private_manifest", lambda *_: chiefs)
    train(settings, table, tmp_path / "alone")
    assert_close(pair.run.path, tmp_path / "alone")


@pytest.mark.exhaustive
def test_all_end_together_when_the_run_is_done_or_refused(pair, table):
    result = train(config(), table, pair.run.path)
    pair.start(config())
    assert [json.loads(out) for out in pair.end(0, 0)[0]] == [result] * 2
    with pair.run.lock():
        pair.start(config())
        assert all("Another command is writing" in error for error in pair.end(2, 2)[1])


@pytest.mark.exhaustive
def test_all_scale_numbers_as_the_warm_start_did(pair, table, make_dataset, tmp_path):
    columns = {name: [3, 5, 9] for name in "abc"} | {"kind": ["k0", "k1", "k2"]}
    keys = {"features": dict.fromkeys("abc", "numeric"), "split": {"validation": 0, "test": 0}}
    make_source(tmp_path / "source", make_dataset(columns, label={"column": "kind"}, **keys))
    settings = config(warm_start=str(tmp_path / "source"))
    pair.start(settings)
    pair.end(0, 0)
    train(settings, table, tmp_path / "alone")
    assert pair.run.read_manifest().as_prepared
    found, expected = map(oracle.final_weights, (pair.run.path, tmp_path / "alone"))
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.exhaustive
def test_all_search_together_and_outlive_a_trial_that_diverges(pair, table, tmp_path):
    # At so high a rate every trial blows up, in every process, and then the run does.
    server = {"name": "adam", "learning_rate": 3e38}
    for name, keys in {"sound": {}, "wild": {"server_optimizer": server}}.items():
        pair.run = RunFolder(tmp_path / name / "run0")
        pair.folder = tmp_path / name
        pair.folder.mkdir()
        pair.start(config(search=True, rounds=2, **keys))
        outs, errors = pair.end(*[0 if name == "sound" else 2] * 2)
        if name == "sound":
            alone = train(config(search=True, rounds=2), table, tmp_path / "alone")
            assert json.loads(outs[1])["search"] == alone["search"]
            assert_close(pair.run.path, tmp_path / "alone")
    assert all("Training diverged" in error for error in errors)


def test_all_stop_when_the_clients_diverge(pair):
    pair.start(config(client_optimizer={"learning_rate": 1e30}, batch_size=1))
    assert all("Training diverged by round 4" in error for error in pair.end(2, 2)[1])


def _tf_config(cluster, job="worker", index=0):
    return json.dumps({"cluster": cluster, "task": {"type": job, "index": index}})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "it is not set"),
        ("{'cluster': 1}", "it is not JSON"),
        ("[]", 'no "cluster" mapping'),
        ('{"cluster": {}}', 'no "task" mapping'),
        (_tf_config({"worker": "127.0.0.1:1"}), "not a list of host:port"),
        (_tf_config({"worker": ["127.0.0.1"]}), "not a list of host:port"),
        (_tf_config({"worker": ["127.0.0.1:1"] * 2}), "an address twice"),
        (_tf_config({"ps": ["127.0.0.1:1"]}), "neither chief nor worker"),
        (_tf_config({"worker": ["127.0.0.1:1"]}, job="chief"), "not a job of its cluster"),
        (_tf_config({"worker": ["127.0.0.1:1"]}, index=1), "not from 0 to 0"),
    ],
)
def test_a_faulty_tf_config_is_named(monkeypatch, text, cause):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(InputError, match=f"TF_CONFIG, but .*{cause}"):
        check(config(strategy="multi_worker"))
