"""Times training on one GPU beside pfl and Keras's fit, or checks that it is right there."""

import argparse
import contextlib
import dataclasses
import json
import logging
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import shell
from benchmarks.accelerator import checks, device, ours, peers, timing
from benchmarks.accelerator.timing import Timing
from benchmarks.accelerator.workloads import WORKLOADS, Workload
from benchmarks.environments import default_cache
from benchmarks.measurement import OURS
from pipeline.errors import InputError
from pipeline.runtime import command

log = logging.getLogger("fedbeam")


def main(argv: Sequence[str]) -> int:
    args = parser().parse_args(argv)
    args.folder, failed = args.folder.resolve(), []

    def run() -> None:
        workloads = {name: _workload(name, args) for name in args.workloads}
        needed = [checks.DATASET] if args.checks else [x.dataset for x in workloads.values()]
        with _scratch(args.keep) as scratch:
            first = None if args.prepare else device.require(args.device, scratch / "device")
            for dataset in needed:
                dataset.prepare(args.datasets, args.folder)
            if first is None:
                print(f"Prepared in {args.folder}.")
                return
            saved: dict[str, Any] = {"device": first.kind, "machine": shell.machine()}
            saved |= {"set": args.overrides, "small": args.small}
            changes = ["--small"] * args.small + [f"--set {x}" for x in args.overrides]
            print(f"On {first.kind} and {saved['machine']}.", *changes, flush=True)
            work = _check(args, scratch) if args.checks else _time(workloads, args, scratch)
            for name, passed, entry in work:  # Saved one by one, as the machine may be lent.
                failed.extend([] if passed else [name])
                saved.setdefault("checks" if args.checks else "workloads", {})[name] = entry
                if args.json:
                    args.json.write_text(json.dumps(saved, indent=2) + "\n")
        if failed:
            log.error("these failed: %s.", ", ".join(dict.fromkeys(failed)))

    return command.execute(run) or int(bool(failed))


def _workload(name: str, args: argparse.Namespace) -> Workload:
    workload = WORKLOADS[name].small() if args.small else WORKLOADS[name]
    workload = dataclasses.replace(workload, overrides=args.overrides)
    workload.config(workload.length)  # Refuses a misspelt --set before any work.
    if args.rounds is None or workload.trainer != "federated":
        return workload
    if args.rounds <= workload.scored:
        raise InputError(f"--rounds: {name} needs more than {workload.scored}.")
    return dataclasses.replace(workload, length=args.rounds)


@contextlib.contextmanager
def _scratch(kept: Path | None) -> Iterator[Path]:
    if kept is None:
        with tempfile.TemporaryDirectory(prefix="fedbeam-benchmark-") as scratch:
            yield Path(scratch)
    elif kept.exists():  # A run that is there would be resumed, and not timed.
        raise InputError(f"--keep: {kept} exists. Name a new folder.")
    else:
        yield kept.resolve()


def _check(args: argparse.Namespace, scratch: Path) -> Iterator[tuple[str, bool, dict[str, Any]]]:
    for name, passed, evidence in checks.run_all(args.folder, scratch, args.device, args.overrides):
        print(f"- {name} {'passed' if passed else 'FAILED'}: {evidence}.", flush=True)
        yield name, passed, {"passed": passed, "evidence": evidence}


def _time(
    workloads: dict[str, Workload], args: argparse.Namespace, scratch: Path
) -> Iterator[tuple[str, bool, dict[str, Any]]]:
    """Yields a workload's entry after each of its sides. One that fails stops no other."""
    found: dict[str, dict[str, Timing]] = {}
    for name, workload in workloads.items():
        sides = found[name] = {}
        errors = {}
        for side in [OURS] if args.alone else [OURS, workload.peer]:
            log.info("Timing %s on %s", side, name)
            place = (workload, args.folder, scratch / name / side, args.device)
            try:
                if side == OURS:
                    sides[side] = ours.measure(*place, beside_peer=not args.alone)
                else:
                    sides[side] = peers.measure(*place)
            except ChildProcessError as error:
                log.error("%s on %s: %s", side, name, error)
                errors[side] = str(error)
            yield name, not errors, timing.as_json(workload, sides) | {"errors": errors}
        print(f"\n{name}\n\n{timing.details(workload, sides)}\n", flush=True)
    print(timing.summary(workloads, found))


def parser() -> argparse.ArgumentParser:
    parser = command.Parser(prog="python -m benchmarks.accelerator", description=__doc__)
    add = parser.add_argument
    add("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="(all)")
    add("--checks", action="store_true", help="check accuracy, noise, resuming and devices instead")
    add("--prepare", action="store_true", help="only prepare the data, for another machine")
    add("--alone", action="store_true", help="time no peer")
    command.add_set_flag(parser, "change a config key, as in federated.batch_size=20; repeatable")
    add("--rounds", type=shell.count, help="of a timed run (each workload has its own number)")
    add("--device", choices=device.VARIABLES, default="gpu", help="(%(default)s)")
    add("--small", action="store_true", help="tiny cohorts and few rounds, to try it out")
    add("--datasets", type=Path, default=shell.datasets(), help="holds mnist/ and shakespeare/")
    add("--folder", type=Path, default=default_cache() / "accelerator", help="for prepared data")
    add("--keep", type=Path, metavar="FOLDER", help="keep the runs and their logs there")
    add("--json", type=Path, metavar="FILE", help="save the results too")
    return parser


if __name__ == "__main__":
    shell.launch(main)
