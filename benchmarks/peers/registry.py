"""Lists the peers, and installs, tunes and measures them."""

import dataclasses
import json
import logging
import platform
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.environments import CPU_ONLY, run_group
from benchmarks.measurement import TFF, Measurement
from benchmarks.prepared import Prepared
from federated.engines.tff import environment
from pipeline.errors import InputError

log = logging.getLogger("fedbeam")

HERE = Path(__file__).resolve().parent
TRIAL_ROUNDS = 3
#: The environment of a peer that was installed from its pins.
VARIABLES = {
    "PYTHONPATH": str(HERE.parent.parent),
    # uv installs no bytecode, and to compile PyTorch at every start would outlast the rounds.
    "PYTHONDONTWRITEBYTECODE": "",
}

#: A way to run the same round, as the names of the options that are on.
Setup = tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Peer:
    """Runs a program that takes `JOB.json EXAMPLES.npz RESULT.json` in its own environment.

    Attributes:
        name: Also the folder here that holds its `requirements.txt`. TFF uses the tff engine's.
        program: Python's arguments that start it.
        workloads: The only ones that it can run, if not all.
    """

    name: str
    program: Sequence[str | Path]
    setups: Sequence[Setup]
    workloads: Sequence[str] | None = None

    def measure(self, prepared: Prepared, scratch: Path, cache: Path) -> Measurement:
        """Tries each setup for a few rounds, and then measures the fastest from fresh weights."""
        python = self.install(cache)
        scratch.mkdir(parents=True)
        job, examples, result = (scratch / f for f in ("job.json", "examples.npz", "result.json"))
        np.savez(examples, **prepared.arrays)  # type: ignore[arg-type]
        rounds = prepared.job()["rounds"]

        def train(setup: Setup, rounds: int) -> Measurement:
            # A process each: threads and devices are set once, and TFF's worker keeps its memory.
            log.info("Timing %s with %s, %d rounds", self.name, _name(setup), rounds)
            job.write_text(json.dumps({**prepared.job(), "setup": setup, "rounds": rounds}))
            command = [python, *self.program, job, examples, result]
            run_group(command, scratch / "log", VARIABLES | CPU_ONLY)
            return Measurement(**json.loads(result.read_text()))

        trials = {
            setup: statistics.median(train(setup, min(1 + TRIAL_ROUNDS, rounds)).seconds[1:])
            for setup in self.setups
        }
        fastest = train(min(trials, key=trials.__getitem__), rounds)
        return dataclasses.replace(fastest, trials={_name(s): t for s, t in trials.items()})

    def install(self, cache: Path) -> Path:
        if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
            raise InputError("The peers' pins are for Linux on x86-64. Give --peers with no names.")
        if self.name == TFF:
            return environment.tff_python()
        return environment.install(HERE / self.name / "requirements.txt", cache)


def _name(setup: Setup) -> str:
    return ", ".join(setup) or "defaults"


PEERS = {
    peer.name: peer
    for peer in (
        Peer("pfl", ["-m", "benchmarks.peers.pfl.workers"], [(), ("processes",)]),
        Peer("fedjax", ["-m", "benchmarks.peers.fedjax.fedavg"], [(), ("pmap",)]),
        Peer("flower", ["-m", "benchmarks.peers.flower.fedavg"], [(), ("side_by_side",)]),
        Peer(
            TFF,
            ["-I", HERE / TFF / "fedavg.py"],
            [(), ("functional",), ("functional", "iterator"), ("functional", "iterator", "xla")],
            ["mnist_mlp", "mnist_logistic", "mnist_cnn"],
        ),
    )
}
