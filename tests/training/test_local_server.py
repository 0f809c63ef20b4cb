"""Where TensorFlow's real servers listen, given a `TF_CONFIG` that is written by hand."""

import contextlib
import json
import os
import re
import socket
import time

import pytest

from pipeline.errors import InputError
from tests.listeners import listening
from training.distribution.cluster import Cluster
from training.distribution.tensorflow import strategies

# A process may join twice: `fedbeam run` does, for its two trainers.
JOIN = """
import pathlib, sys, time
from training.distribution.tensorflow import strategies

for _ in range(2 if sys.argv[1] == "multi_worker" else 1):
    strategies.start(sys.argv[1], None, "central")
pathlib.Path(sys.argv[2]).touch()
time.sleep(600)
"""


@pytest.mark.parametrize(
    ("strategy", "jobs", "host", "expected"),
    [
        ("multi_worker", ["chief", "worker"], "127.0.0.1", "127.0.0.1"),
        ("multi_worker", ["worker"], "127.0.0.2", "127.0.0.2"),
        ("multi_worker", ["worker"], "[::1]", "::1"),
        ("parameter_server", ["chief", "worker", "ps"], "localhost", "127.0.0.1"),
    ],
    ids=["workers", "second_address", "ipv6", "servers"],
)
@pytest.mark.exhaustive(but=["workers", "servers"])
def test_a_cluster_on_loopback_listens_only_there(strategy, jobs, host, expected, forks, tmp_path):
    if expected == "::1" and not socket.has_dualstack_ipv6():
        pytest.skip("needs IPv6")
    with contextlib.ExitStack() as stack:
        free = {job: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for job in jobs}
        cluster = {job: [f"{host}:{server.getsockname()[1]}"] for job, server in free.items()}
    # gRPC would send even loopback traffic to a proxy.
    env = {key: value for key, value in os.environ.items() if not key.lower().endswith("_proxy")}
    with contextlib.ExitStack() as stack:
        processes = []
        for job in jobs:
            env["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": {"type": job, "index": 0}})
            processes.append(forks.start("-c", JOIN, strategy, str(tmp_path / job), env=env))
            stack.callback(processes[-1].kill)
        deadline = time.monotonic() + 120
        while not (tmp_path / jobs[0]).exists():
            assert time.monotonic() < deadline
            for process in processes:
                assert process.poll() is None, process.communicate()[1]
            time.sleep(0.05)
        assert [listening(process.pid) for process in processes] == [{expected}] * len(jobs)


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["127.0.0.1", "127.0.1.1"], "127.0.1.1"),
        (["0.0.0.0", "0.0.0.0"], "127.0.0.1"),
        (["[::]", "[::]"], "::1"),
        (["[::1]", "[::ffff:127.0.0.1]"], "127.0.0.1"),
        (["192.0.2.1", "127.0.0.1"], "None"),
        (["127.0.0.1", "192.0.2.1"], "None"),
        (["yet-to-start", "127.0.0.1"], "None"),
    ],
)
def test_only_a_cluster_that_names_no_other_host_is_local(hosts, expected, monkeypatch):
    def ask_nobody(host, port, look_up=socket.getaddrinfo):
        return look_up(host, port, flags=socket.AI_NUMERICHOST)

    monkeypatch.setattr(socket, "getaddrinfo", ask_nobody)
    addresses = [f"{host}:{port}" for port, host in enumerate(hosts, 1)]
    assert str(Cluster({"worker": addresses}, "worker", 1).loopback_host()) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("platform.libc_ver", lambda: ("", "")),
        ("training.distribution.local_server._LIBRARIES", re.compile(b"no such library")),
    ],
)
def test_a_server_that_cannot_be_kept_on_loopback_is_not_started(name, value, monkeypatch):
    config = {"cluster": {"worker": ["127.0.0.1:1"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    monkeypatch.setattr(name, value)
    monkeypatch.setattr(strategies.tf.distribute, "MultiWorkerMirroredStrategy", pytest.fail)
    with pytest.raises(InputError, match=r"central\.strategy: .* listen on every interface"):
        strategies.start("multi_worker", None, "central")
