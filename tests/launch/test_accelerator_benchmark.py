"""That the GPU benchmark measures and judges rightly, which needs no GPU."""

import gzip
import json
import math
import struct

import numpy as np
import pytest

from benchmarks.accelerator import __main__ as benchmark
from benchmarks.accelerator import checks, datasets, device, ours, peers, timing
from benchmarks.accelerator.device import Device
from benchmarks.accelerator.timing import Timing
from benchmarks.accelerator.workloads import WORKLOADS
from benchmarks.peers.pfl.search import counts, search
from federated.config import FederatedConfig
from training.config import CentralConfig

GPU = Device("gpu", 0, "NVIDIA L4", 10**8)


def timed(milliseconds):
    return Timing("1", "gpu:0", milliseconds / 1000, 5.0, 9.0, 10, 0.9, 0.3, 7850)


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_workload_is_a_valid_section_and_takes_only_its_own_overrides(name):
    args = benchmark.parser().parse_args(
        ["--set=federated.batch_size=7", "--set=central.batch_size=8"]
    )
    workload = benchmark._workload(name, args)
    config, is_central = workload.config(30), name == "resnet"
    settings = config.section(workload.trainer, CentralConfig if is_central else FederatedConfig)
    assert settings.batch_size == (8 if is_central else 7)
    assert config.values.keys() == {"seed", "backend", "model", workload.trainer}


@pytest.mark.parametrize("per_call", [1, 7, 64])
def test_the_steady_time_leaves_out_compiling_and_sees_through_bursts(per_call):
    clock = {n: 30 * (n > 5) + 0.003 * per_call * math.ceil(n / per_call) for n in range(1, 2001)}
    assert timing.steady(clock) == pytest.approx(0.003, rel=0.005)


class Worker:
    """Takes 10 ms a client, and longer the more processes have been given work."""

    def __init__(self, busy):
        self.busy = busy

    def send(self, clients):
        self.clients = clients
        self.busy.add(self)

    def recv(self):
        if self.clients is None:
            return {"seconds": [9.0, 0.1, 0.1], "accuracy": 0.9}
        return [0.01 * self.clients * {2: 1, 4: 1, 6: 2}[len(self.busy)]] * 3


@pytest.mark.parametrize("runs", [1, 32])
def test_pfl_counts_at_its_best_number_of_processes_and_for_the_whole_cohort(runs):
    busy = set()
    found = search([Worker(busy) for _ in range(6)], cohort=10, runs=runs)
    expected = {"1 process": 0.1, "2 processes": 0.05, "4 processes": 0.025, "6 processes": 0.1 / 3}
    assert found["setups"] == pytest.approx({name: runs * x for name, x in expected.items()})
    assert (found["steady"], found["first"]) == pytest.approx((runs * 0.025, 9.0))
    assert (counts(1), counts(16)) == ([1], [1, 2, 4, 8, 16])


@pytest.fixture
def without_training(monkeypatch):
    monkeypatch.setattr(device, "ask", lambda *_: [GPU])
    monkeypatch.setattr(datasets.Dataset, "prepare", lambda *_: None)


def test_the_verdicts_and_that_a_side_which_fails_stops_no_other(
    without_training, monkeypatch, tmp_path, capsys
):
    def peer(workload, *_):
        if workload.peer == "fit":
            raise ChildProcessError("out of memory")
        return timed(100)

    monkeypatch.setattr(ours, "measure", lambda *_, **__: timed(2))
    monkeypatch.setattr(peers, "measure", peer)
    flags = ["--workloads", "resnet", "2nn", "logistic", f"--json={tmp_path / 'found.json'}"]
    assert benchmark.main(flags) == 1
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "| resnet | 2.00 |  | fit |  |  | 1 | not measured |",
        "| 2nn | 2.00 | 3.0 | pfl | 100 | 50.00 | 40 | met |",
        "| logistic | 2.00 | 0.56 | pfl | 100 | 50.00 | 75 | missed |",
    ]
    saved = json.loads((tmp_path / "found.json").read_text())["workloads"]
    assert (saved["2nn"]["ratio"], saved["resnet"]["errors"]) == (50, {"fit": "out of memory"})


@pytest.mark.parametrize("passed", [True, False])
def test_a_check_that_fails_gives_status_1(without_training, monkeypatch, passed):
    findings = [checks.Finding("first", passed, ""), checks.Finding("second", True, "")]
    monkeypatch.setattr(checks, "run_all", lambda *_: findings)
    assert benchmark.main(["--checks"]) == (0 if passed else 1)


def test_a_cpu_never_passes_for_a_gpu(monkeypatch, capsys):
    monkeypatch.setattr(device, "ask", lambda *_: [Device("cpu", 0, "cpu", None)])
    assert benchmark.main(["--checks"]) == 2
    assert "--device: JAX finds no GPU" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("recorded", "seen", "passed"),
    [
        ("gpu:0 (NVIDIA L4)", GPU, True),
        ("cpu:0", GPU, False),
        ("gpu:1 (NVIDIA L4)", GPU, False),
        ("gpu:0 (NVIDIA L4)", GPU._replace(peak_bytes=256), False),
        ("cpu:0", Device("cpu", 0, "cpu", None), False),
    ],
)
def test_a_recorded_device_must_be_a_gpu_that_held_the_weights(recorded, seen, passed):
    result = {"backend": "jax", "devices": [recorded]}
    assert checks.judge_devices(result, [seen], "gpu", least_bytes=1000)[0] is passed


@pytest.mark.parametrize(
    ("spoil", "wrong"),
    [
        (lambda x: x, None),
        (lambda x: x * 0.99, "variance"),
        (lambda x: x + 0.01, "mean"),
        (np.sign, "tails"),
        (lambda x: x[[0, 0]], "correlation of rounds"),
        (lambda x: x[:, ::2].repeat(2, axis=1), "correlation of neighbours"),
        (lambda x: x * np.nan, "variance"),
    ],
)
def test_noise_must_be_as_stated(spoil, wrong):
    draws = spoil(np.random.default_rng(0).normal(size=(2, 200_000)))
    passed, evidence = checks.judge_noise(0.03 * draws, stated=0.03)
    assert passed if wrong is None else (not passed and wrong in evidence)


def test_digits_are_padded_to_the_shape_of_cifar(tmp_path):
    (tmp_path / "mnist").mkdir()
    images = np.random.default_rng(0).integers(1, 256, (3, 28, 28), np.uint8)
    contents = {
        "images-idx3": struct.pack(">4I", 0x803, 3, 28, 28) + images.tobytes(),
        "labels-idx1": struct.pack(">2I", 0x801, 3) + bytes([7, 0, 9]),
    }
    for prefix in ("train", "t10k"):
        for kind, content in contents.items():
            (tmp_path / f"mnist/{prefix}-{kind}-ubyte.gz").write_bytes(gzip.compress(content))
    datasets.CIFAR_SHAPED.write(tmp_path, tmp_path)
    written = (tmp_path / "train-images.idx").read_bytes()
    assert struct.unpack_from(">5I", written) == (0x804, 3, 32, 32, 3)
    pixels = np.frombuffer(written, np.uint8, offset=20).reshape(3, 32, 32, 3)
    assert (pixels[:, 2:30, 2:30] == images[..., None]).all()
    assert np.count_nonzero(pixels) == 3 * images.size
    assert (tmp_path / "train-labels.idx").read_bytes() == contents["labels-idx1"]


def test_missing_data_names_both_remedies(tmp_path, capsys):
    assert benchmark.main(["--prepare", f"--datasets={tmp_path}", f"--folder={tmp_path}"]) == 2
    assert "as --datasets, or one that was prepared as --folder" in capsys.readouterr().err


@pytest.mark.parametrize(("own", "expected"), [(0.001, 0.04), (0.05, 0.1)])
def test_a_sweep_is_timed_by_its_added_rounds_and_never_below_its_own_count(
    monkeypatch, tmp_path, own, expected
):
    result = {"rounds": 10, "test": {"accuracy": 0.9, "loss": 0.3}, "checkpoint": "."}
    result |= {"devices": ["gpu:0"], "versions": {"jax": "1", "keras": "3"}}
    (tmp_path / "result.json").write_text(json.dumps(result))
    (tmp_path / "metrics.csv").write_text(f"round,seconds\n1,20\n2,{own}\n3,{own}\n")
    np.savez(tmp_path / "arrays.npz", **{"weights/kernel": np.ones((2, 3)), "optimizer/step": 1})

    def sweep(workload, length, *_):
        first = 60 if length == workload.length else 25  # Only their compiling differs so much.
        ended = first + 0.04 * length + 7
        return ours._Trained(tmp_path, [tmp_path] * 2, {0: 5, 1: first}, 0, ended)

    monkeypatch.setattr(ours, "_sweep", sweep)
    found = ours.measure(WORKLOADS["trials"], tmp_path, tmp_path, "gpu", beside_peer=False)
    assert (found.steady, found.start_up, found.first) == pytest.approx((expected, 5, 55))
    assert found.weights == 6
