import fcntl
import sys

import pytest

from benchmarks.environments import run_group
from benchmarks.measurement import Measurement, summarize


@pytest.mark.parametrize(
    ("ours", "verdict"),
    [
        (
            [9.0, 0.1, 0.1, 0.1],
            "20.0 times as long by median, 20.0 by mean. The target of 10 is met",
        ),
        ([0.1, 0.1, 0.1, 1.0], "by median, 5.0 by mean. The target of 10 is missed"),
    ],
)
def test_the_target_holds_for_median_and_mean_after_the_warm_up(ours, verdict):
    measurements = {"fedbeam": Measurement("1", ours, 0.9), "tff": Measurement("2", [2.0] * 4, 0.9)}
    assert verdict in summarize(measurements, warm_up=1)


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
