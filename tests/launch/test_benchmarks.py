import dataclasses
import fcntl
import json
import re
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import boundary, scale
from benchmarks.data.cost import Cost
from benchmarks.environments import run_group
from benchmarks.measurement import Measurement, Targets, summarize
from benchmarks.peers import registry
from benchmarks.peers.job import Job
from benchmarks.prepared import Prepared
from benchmarks.workloads import EXAMPLES, WORKLOADS
from federated.run import check, train
from pipeline.config import load_config
from pipeline.run import prepare
from training.runs.run_folder import RunFolder


def summary(ours, **peers):
    times = {"fedbeam": ours, **{name: [seconds] * 4 for name, seconds in peers.items()}}
    measurements = {name: Measurement("1", seconds, 0.9) for name, seconds in times.items()}
    return summarize(measurements, warm_up=1, targets=Targets(tff=10, others=4))


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [([9.0, 0.1, 0.1, 0.1], "met: 20.00"), ([0.1, 0.1, 0.1, 1.0], "missed: 5.00")],
)
def test_the_target_holds_for_median_and_mean_after_the_warm_up(ours, verdict):
    text = summary(ours, tff=2.0)
    assert f"Against TFF, the target of 10 times is {verdict}" in text
    assert "other peer, the target of 4 times is not measured" in text


def test_the_fastest_other_peer_decides():
    text = summary([0.1] * 4, pfl=0.9, fedjax=0.3, flower=0.5)
    assert "(fedjax, of pfl, fedjax, flower), the target of 4 times is missed: 3.00" in text
    assert "Against TFF, the target of 10 times is not measured" in text


@pytest.mark.parametrize(("inner", "alone", "verdict"), [(1, 2, "met"), (1, 0.9, "missed")])
def test_the_boundary_counts_against_its_own_call_and_against_tff_alone(inner, alone, verdict):
    times = (Measurement("1", [9, seconds], 0.9) for seconds in (1.1, inner, alone))
    assert boundary.summarize(*times, warm_up=1).endswith(f"at most 1.2 is {verdict}.")


@pytest.mark.parametrize("name", sorted(registry.PEERS.keys() - {"tff"}))
def test_pins_are_exact_and_name_neither_an_index_nor_ray(name):
    text = (registry.HERE / name / "requirements.txt").read_text()
    assert "://" not in text
    assert all(re.match(r"#|(?!ray==)[\w.-]+==", line) for line in text.splitlines())


def test_flower_is_silenced_before_it_is_imported_and_peers_need_nothing_of_ours():
    code = (
        "import os, sys, benchmarks.peers.flower, benchmarks.peers.job\n"
        "print(os.environ['FLWR_TELEMETRY_ENABLED'], 'pipeline' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=EXAMPLES.parent, text=True)
    assert output.split() == ["0", "False"]


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_a_valid_config(name, tmp_path):
    assert check(WORKLOADS[name].config(tmp_path, rounds=7)).settings.rounds == 7


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Client n of 1 to 12 has n rows, whose amount is n and whose label says if n is odd."""
    folder = tmp_path_factory.mktemp("uneven")
    for split, shift in (("train", 0), ("test", 0.5)):
        lines = (f"u{n},{n + shift},{'abc'[n % 3]},{n % 2}\n" * n for n in range(1, 13))
        (folder / f"{split}.csv").write_text("user,amount,kind,odd\n" + "".join(lines))
    data = {
        "source": {"format": "csv", "files": {s: f"{folder}/{s}.csv" for s in ("train", "test")}},
        "features": {"amount": "numeric", "kind": "categorical"},
        "label": {"column": "odd", "type": "binary", "above": 0},
        "client": {"column": "user"},
    }
    workload = dataclasses.replace(WORKLOADS["flights_uneven"], data=lambda _: data)
    config = load_config(workload.config(folder, rounds=5), ["federated.clients_per_round=3"])
    prepare(config, str(folder / "data"))
    return Prepared(config, folder / "data")


def test_a_peer_gets_our_examples_and_our_cohorts(prepared, tmp_path):
    (tmp_path / "job.json").write_text(json.dumps({**prepared.job(), "setup": []}))
    np.savez(tmp_path / "examples.npz", **prepared.arrays)
    job = Job.read(tmp_path / "job.json", tmp_path / "examples.npz")
    sizes = np.array([len(client.y) for client in job.clients])
    amounts = np.repeat(sizes, sizes)
    assert sorted(sizes) == list(range(1, 13))
    assert (job.hidden, job.outputs, len(job.test.y)) == ([64], 1, 78)
    for size, (x, y) in zip(sizes, job.clients, strict=True):
        assert x[:, 0] == pytest.approx((size - amounts.mean()) / amounts.std(), rel=0.01)
        assert (y == size % 2).all()

    train(prepared.config, prepared.data, tmp_path / "run")
    trained = [row["examples"] for row in RunFolder(tmp_path / "run").read_metrics()]
    assert trained == sizes[job.cohorts].sum(axis=1).tolist()


def test_a_peer_is_measured_in_its_fastest_setup(prepared, tmp_path, monkeypatch):
    program = (
        "import sys; from benchmarks.peers.job import Job\n"
        "job = Job.read(*sys.argv[1:3])\n"
        "seconds = [1.0 if job.setup == ['quick'] else 2.0] * len(job.cohorts)\n"
        "job.report(sys.argv[3], 'v', seconds, job.test.y[:, None] - 0.5)"
    )
    monkeypatch.setattr(registry.Peer, "install", lambda *_: sys.executable)
    peer = registry.Peer("stand_in", ["-c", program], [(), ("quick",)])
    measured = peer.measure(prepared, tmp_path / "peer", tmp_path)
    assert measured == Measurement("v", [1.0] * 5, 1.0, {"defaults": 2.0, "quick": 1.0})


@pytest.mark.parametrize(
    ("many", "verdict"),
    [([1.1] * 3, "1.10 by mean. The target of at most 1.2 is met"), ([1, 1, 4], "is missed")],
)
def test_a_larger_population_may_slow_neither_median_nor_mean(many, verdict):
    assert verdict in scale.compare_times((10, 1000), [[1.0] * 3, many])[-1]


@pytest.mark.parametrize(("megabytes", "verdict"), [(820, "met"), (880, "missed")])
def test_memory_is_flat_within_a_twentieth(megabytes, verdict):
    line = scale.compare_memory("rounds", (5, 50), [Cost(1, 800), Cost(9, megabytes)])[-1]
    assert line.endswith(f"(+{megabytes - 800} MB). The target of at most 1.05 is {verdict}.")


def test_a_cohort_above_the_population_is_refused_at_once(capsys):
    assert scale.main(["population", "--few", "5"]) == 2
    assert "--cohort: 100 is more than --few" in capsys.readouterr().err


def test_a_process_that_a_peer_leaves_behind_is_ended(tmp_path):
    # The orphan inherits a lock, which is free again only once it has gone.
    peer = (
        "import fcntl, os, sys, time\n"
        "lock = open(sys.argv[1], 'w')\n"
        "fcntl.flock(lock, fcntl.LOCK_EX)\n"
        "if not os.fork():\n"
        "    time.sleep(60)\n"
        "    print('outlived the peer', file=lock, flush=True)\n"
    )
    run_group([sys.executable, "-c", peer, tmp_path / "lock"], tmp_path / "log")
    with open(tmp_path / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert lock.read() == ""


def test_a_failing_peer_shows_its_own_error(tmp_path):
    with pytest.raises(ChildProcessError, match="status 1:\nno such model"):
        run_group([sys.executable, "-c", "raise SystemExit('no such model')"], tmp_path / "log")
