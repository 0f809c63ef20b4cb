"""Starts `fedavg.py` once, or with the setup `processes` once a core, as pfl's own workers.

pfl joins its workers when it is imported, so their ranks must be set before that.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from benchmarks.peers.job import cores


def main(job_path: str, examples_path: str, result_path: str) -> None:
    job = json.loads(Path(job_path).read_text())
    module = "benchmarks.peers.pfl.fedavg"
    command = [sys.executable, "-m", module, job_path, examples_path, result_path]
    count = min(cores(), job["clients_per_round"]) if "processes" in job["setup"] else 1
    if count == 1:
        os.execv(sys.executable, command)
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    shared = {
        **os.environ,
        "PFL_WORKER_ADDRESSES": ",".join([address] * count),  # Only the first is listened on.
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": str(cores() // count),
    }
    workers = [
        subprocess.Popen(command, env={**shared, "PFL_WORKER_RANK": str(rank)})
        for rank in range(count)
    ]
    for _ in workers:
        # In the order that they end: the others would wait for a failed one for half an hour.
        if status := os.waitstatus_to_exitcode(os.wait()[1]):
            raise SystemExit(f"a worker of pfl ended with status {status}")


if __name__ == "__main__":
    main(*sys.argv[1:])
