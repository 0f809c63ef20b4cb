"""Finds pfl's best number of processes on one device: `search JOB EXAMPLES RESULT RUNS`.

Several processes each train their share of a cohort and never join, which spares pfl its
all-reduce. So only one process alone does true FedAvg, and it gives the scores.
"""

import json
import multiprocessing
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.peers.job import cores


def search(workers: Sequence[Connection], cohort: int, runs: int) -> dict[str, Any]:
    """Returns the scores, and by the number of processes the seconds a round of all `runs`."""
    workers[0].send(None)
    scores = workers[0].recv()
    first, *later = scores.pop("seconds")
    setups = {"1 process": runs * sum(later) / len(later)}
    for count in counts(len(workers))[1:]:
        # Between them, the processes train the clients of every run. None takes more than a run.
        share = min(round(runs * cohort / count), cohort)
        for worker in workers[:count]:
            worker.send(share)
        laps = [worker.recv() for worker in workers[:count]]
        clients_a_second = sum(share * len(seconds) / sum(seconds) for seconds in laps)
        setups[f"{count} processes"] = runs * cohort / clients_a_second
    return scores | {"first": first, "steady": min(setups.values()), "setups": setups}


def counts(most: int) -> list[int]:
    return sorted({*(2**power for power in range(most.bit_length())), most})


def main(job_path: str, examples_path: str, result_path: str, runs: str) -> None:
    began, cohort = time.time(), json.loads(Path(job_path).read_text())["clients_per_round"]
    workers = []
    for _ in range(min(cores(), int(runs) * cohort)):
        own, other = multiprocessing.Pipe()
        command = ["-m", "benchmarks.peers.pfl.on_device", job_path, examples_path]
        # Whoever started this process ends its whole group.
        subprocess.Popen(
            [sys.executable, *command, str(other.fileno())],
            pass_fds=[other.fileno()],
            env={**os.environ, "OMP_NUM_THREADS": "1"},
        )
        other.close()
        workers.append(own)
    try:
        for worker in workers:
            worker.recv()
        result = {"start_up": time.time() - began, **search(workers, cohort, int(runs))}
    except (EOFError, ConnectionError):
        raise SystemExit("a process of pfl has ended early") from None
    Path(result_path).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
