"""`python -m launch.local`: runs a trainer as a cluster of processes on this machine."""

import contextlib
import json
import logging
import os
import queue
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from launch.confinement import confined
from launch.processes import LabelledProcesses
from launch.trainers import MODULES, SECTIONS
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.runtime import command
from pipeline.runtime.processes import ending
from training.command import trainer_parser

log = logging.getLogger("fedbeam")

#: After a failure, how long the others have to say why they end too.
_GRACE_SECONDS = 2.0
_STOP = "stop"


def run_cluster(
    args: Sequence[str], *, workers: int, ps: int = 0, trainer: str | None = None
) -> int:
    """Runs a cluster to its end, and returns its status: 0, or that of the first to fail.

    Args:
        args: The trainer's flags, or else a whole command, which gets only its `TF_CONFIG`.
        ps: How many parameter servers. With any, a chief is started too.
        trainer: `central` or `federated`; by default the first that the config has a section for.
    """
    for flag, count, least in (("workers", workers, 1), ("ps", ps, 0)):
        if count < least:
            raise InputError(f"--{flag}: must be {least} or more, got {count}.")
    are_flags = not args or args[0].startswith("--")
    if are_flags:
        args = _trainer_command(args, trainer, "parameter_server" if ps else "multi_worker")
    elif trainer:
        raise InputError(f"--trainer: '{args[0]}' begins a whole command. Give only one of them.")
    elif args[0] == "-m":
        args = [sys.executable, *args]
    cluster = _addresses({"chief": min(ps, 1), "worker": workers, "ps": ps})
    tasks = [(job, index) for job in cluster for index in range(len(cluster[job]))]
    ports = {int(address.rpartition(":")[2]) for job in cluster for address in cluster[job]}
    # Our trainers keep to loopback by themselves, which asks less of the system.
    starting = ThreadPoolExecutor(1) if are_flags else confined(ports)
    with LabelledProcesses() as group, _hearing_signals(group), starting as starter:
        for job, index in tasks:
            label = job if job == "chief" else f"{job} {index}"
            env = os.environ | {
                "TF_CONFIG": json.dumps(
                    {"cluster": cluster, "task": {"type": job, "index": index}}
                ),
                "CUDA_VISIBLE_DEVICES": "",  # Each process would take the memory of every GPU.
                "no_grpc_proxy": "127.0.0.1",
                "PYTHONUNBUFFERED": "1",
            }
            # All of a trainer's workers print the chief's result.
            output = "ours" if not group.processes else "dropped" if are_flags else "labelled"
            try:
                starter.submit(group.start, label, args, env, output).result()
            except (FileNotFoundError, PermissionError) as error:
                raise InputError(
                    f"Cannot run '{args[0]}': {error.strerror}. After -- give the trainer's flags, "
                    "as in --config C --data DATA --output RUN, or a whole command."
                ) from None
            log.info("local: %s is process %d.", label, group.processes[label].pid)
        return _watch(group, has_servers=ps > 0)


def _trainer_command(args: Sequence[str], trainer: str | None, strategy: str) -> list[str]:
    """Checks the trainer's section here, so that a mistake is reported once and at once."""
    flags = trainer_parser("launch.local ... --").parse_args(args)
    config = load_config(flags.config, flags.overrides)
    trainer = trainer or next((name for name in SECTIONS if name in config), "central")
    if (trainer, strategy) == ("federated", "parameter_server"):
        raise InputError("--ps: only the central trainer has parameter servers. Leave it out.")
    module, schema = MODULES[trainer], SECTIONS[trainer]
    chosen = f"{trainer}.strategy={strategy}"
    load_config(flags.config, [*flags.overrides, chosen]).section(trainer, schema)
    log.info("local: running %s with %s.", module, chosen)
    return [sys.executable, "-m", module, *args, f"--set={chosen}"]


def _addresses(counts: dict[str, int]) -> dict[str, list[str]]:
    with contextlib.ExitStack() as held:  # All at once, so that no port is given twice.

        def free() -> str:
            server = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            return f"127.0.0.1:{server.getsockname()[1]}"

        return {job: [free() for _ in range(count)] for job, count in counts.items() if count}


@contextlib.contextmanager
def _hearing_signals(group: LabelledProcesses) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                before = signal.signal(number, lambda n, _: group.ended.put((_STOP, n)))
                stack.callback(signal.signal, number, before)
        yield


def _watch(group: LabelledProcesses, *, has_servers: bool) -> int:
    running, stopping = set(group.processes), False
    chief = next(iter(group.processes))
    while running:
        label, status = group.ended.get()
        if label == _STOP:
            if stopping:
                return 1
            stopping = True
            log.info("local: asking %s to stop. A second signal ends all at once.", chief)
            group.processes[chief].terminate()
            continue
        running.remove(label)
        if has_servers and label == chief and status == 0:
            break  # The others serve until they are stopped.
        if status == 0:
            continue
        how = ending(status)
        left = sum(name.startswith("worker") for name in running)
        # A worker that is killed stands for a machine that is taken away, which is no failure here.
        if has_servers and label.startswith("worker") and status < 0 and left:
            log.warning("local: %s %s. Going on with %d.", label, how, left)
            continue
        _await(group, len(running))
        log.error("local: %s %s, so all are ended.", label, how)
        return max(status, 1)
    return 0


def _await(group: LabelledProcesses, count: int) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(queue.Empty):
        for _ in range(count):
            group.ended.get(timeout=max(deadline - time.monotonic(), 0))


def main(argv: Sequence[str]) -> int:
    parser = command.Parser(
        prog="python -m launch.local",
        usage="%(prog)s --workers N [--ps M] [--trainer NAME] -- ARGS",
        description="Runs a trainer as a cluster of processes on this machine.",
        epilog="ARGS: the trainer's flags (--config C --data DATA --output RUN), or a command.",
    )
    parser.add_argument("--workers", type=int, required=True, metavar="N", help="worker processes")
    parser.add_argument("--ps", type=int, default=0, metavar="M", help="parameter servers (none)")
    parser.add_argument("--trainer", choices=SECTIONS, help="(the first that the config has)")
    cut = argv.index("--") if "--" in argv else len(argv)
    flags, args, statuses = parser.parse_args(argv[:cut]), argv[cut + 1 :], []

    def action() -> None:
        statuses.append(
            run_cluster(args, workers=flags.workers, ps=flags.ps, trainer=flags.trainer)
        )

    return command.execute(action) or statuses[0]


if __name__ == "__main__":
    command.launch(main)
