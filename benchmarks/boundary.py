"""Times a round on the tff engine beside the same round on TensorFlow Federated by itself."""

import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import rounds, shell
from benchmarks.environments import default_cache
from benchmarks.measurement import TFF, Measurement
from benchmarks.peers import fedbeam
from benchmarks.peers.registry import PEERS
from benchmarks.prepared import Prepared
from benchmarks.workloads import WORKLOADS
from pipeline.runtime import command

TARGET = 1.2


def summarize(whole: Measurement, inner: Measurement, alone: Measurement, warm_up: int) -> str:
    """Compares the engine's `whole` rounds with their `inner` TFF call and with TFF `alone`."""
    ours, *others = (statistics.median(m.seconds[warm_up:]) for m in (whole, inner, alone))
    ratios = [ours / other for other in others]
    return (
        f"A round takes {ours:.4f} s, to an accuracy of {whole.accuracy:.2%}.\n"
        f"- {ratios[0]:.2f} times its own call to TFF, which takes {others[0]:.4f} s.\n"
        f"- {ratios[1]:.2f} times TFF by itself, which takes {others[1]:.4f} s, "
        f"to {alone.accuracy:.2%}.\n"
        f"The target of at most {TARGET} is {'met' if max(ratios) <= TARGET else 'missed'}."
    )


def main(argv: Sequence[str]) -> int:
    parser = command.Parser(prog="python -m benchmarks.boundary", description=__doc__)
    parser.add_argument("--workload", choices=PEERS[TFF].workloads, default="mnist_mlp")
    rounds.add_shared_flags(parser)
    args = parser.parse_args(argv)

    def run() -> None:
        command.start_tensorflow()
        from pipeline.run import prepare

        workload = WORKLOADS[args.workload]
        config = workload.config(args.datasets, args.warm_up + (args.rounds or workload.rounds))
        print(f"On {shell.machine()}.", flush=True)
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            prepared = Prepared(config, Path(scratch, "data"))
            prepare(config, prepared.data)
            rows = fedbeam.train(prepared, Path(scratch, "ours"), "--set=federated.engine=tff")
            alone = PEERS[TFF].measure(prepared, Path(scratch, TFF), default_cache())
        whole, inner = (fedbeam.measurement(rows, key) for key in ("seconds", "tff_seconds"))
        print(summarize(whole, inner, alone, args.warm_up))

    return command.execute(run)


if __name__ == "__main__":
    shell.launch(main)
