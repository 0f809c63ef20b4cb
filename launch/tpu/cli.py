"""Defines the subcommands of `python -m launch.tpu`."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence

from launch.cloud import names
from launch.tpu import gcloud
from launch.tpu.commands import Commands
from launch.tpu.hardware import Tpu
from launch.tpu.job import TRAINERS, TpuJob
from launch.tpu.log import Log
from launch.tpu.resource import Resource, ResourceStatus, status_of
from launch.tpu.run import MAX_RESTARTS, train_on_tpu
from launch.tpu.script import script
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.runtime import command


def main(argv: Sequence[str]) -> int:
    cut = argv.index("--") if "--" in argv else len(argv)
    parser = _parser()
    flags, statuses = parser.parse_args(argv[:cut]), []
    flags.create_flags = argv[cut + 1 :]
    if flags.create_flags and flags.action is not _run:
        parser.error("only `run` takes flags after --")
    failure = command.execute(lambda: statuses.append(flags.action(flags)), verbose=flags.verbose)
    return failure or statuses[0]


def _parser() -> argparse.ArgumentParser:
    parser = command.Parser(prog="python -m launch.tpu", description="Trains on a Cloud TPU.")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=argparse.ArgumentParser
    )

    def add(
        name: str, action: Callable[[argparse.Namespace], int], summary: str
    ) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        own = commands.add_parser(name, help=summary, description=description, allow_abbrev=False)
        own.set_defaults(action=action)
        own.add_argument("--project", required=True, metavar="ID", help="in Google Cloud")
        own.add_argument("--zone", required=True, help="as in us-central1-a")
        if action is not _run:
            which = own.add_mutually_exclusive_group(required=True)
            which.add_argument("--output", metavar="gs://RUN", help="the run that it trains")
            which.add_argument("--name", help="its name, if `run` was given one")
            own.add_argument("--verbose", action="store_true", help="show each gcloud command")
        return own

    run = add("run", _run, "create a TPU, train on it and delete it")
    run.epilog = "Flags after -- go to `queued-resources create`, as in -- --network=mine."
    run.add_argument("--config", required=True, metavar="FILE", help="the YAML config")
    run.add_argument("--data", required=True, metavar="gs://DATA", help="the prepared dataset")
    run.add_argument("--output", required=True, metavar="gs://RUN", help="a rerun resumes it")
    run.add_argument("--accelerator_type", required=True, metavar="TYPE", help="as in v5litepod-8")
    run.add_argument("--runtime_version", metavar="IMAGE", help="(the generation's base image)")
    run.add_argument("--trainer", choices=TRAINERS, default="central", help="(%(default)s)")
    run.add_argument("--spot", action="store_true", help="a cheaper TPU, which may be preempted")
    run.add_argument("--name", help="the TPU's name (derived from the output)")
    run.add_argument(
        "--max_restarts",
        type=int,
        default=MAX_RESTARTS,
        metavar="N",
        help="how many preempted TPUs to replace (%(default)s)",
    )
    for flag, value, text in (
        ("--include", "PATH", "a file or folder that your own code opens"),
        ("--requirement", "PACKAGE", "a package that your own code imports"),
    ):
        run.add_argument(
            flag, action="append", default=[], metavar=value, help=f"{text}; repeatable"
        )
    run.add_argument("--dry_run", action="store_true", help="only print the commands, as a script")
    command.add_common_flags(run)

    add("status", _status, "print the state of a TPU")
    logs = add("logs", _logs, "print the trainer's output")
    logs.add_argument("--follow", action="store_true", help="go on until the trainer ends")
    logs.add_argument("--internal_ip", action="store_true", help="connect within its network")
    add("delete", _delete, "delete a TPU that a launch has left behind")
    return parser


def _run(flags: argparse.Namespace) -> int:
    wanted = ("project", "zone", "accelerator_type", "runtime_version", "spot", "name")
    tpu = Tpu(create_flags=flags.create_flags, **{key: vars(flags)[key] for key in wanted})
    where = load_config(flags.config, flags.overrides), flags.data, flags.output, tpu
    how = {key: vars(flags)[key] for key in ("trainer", "include", "overwrite", "verbose")}
    how["requirements"] = flags.requirement
    if not flags.dry_run:
        return train_on_tpu(*where, max_restarts=flags.max_restarts, **how)
    sys.stdout.buffer.write(os.fsencode(script(TpuJob.plan(*where, **how))))
    return 0


def _status(flags: argparse.Namespace) -> int:
    commands, status = _find(flags)
    reason = f": {status.reason}" if status.reason else ""
    print(f"{commands.name} ({status.accelerator_type}) is {status.state}{reason}")
    return 0


def _logs(flags: argparse.Namespace) -> int:
    commands, status = _find(flags)
    if status.state != "ACTIVE":
        raise InputError(f"{commands.name} is {status.state}. Only an ACTIVE TPU has a log.")
    output = Log(commands.for_image(status.image))
    if not flags.follow:
        output.show()
        return 0
    while not output.is_over:
        output.follow()
    return output.status


def _delete(flags: argparse.Namespace) -> int:
    commands, status = _find(flags)
    if not status.owner:
        raise InputError(f"{commands.name} was not created by fedbeam. Delete it with gcloud.")
    Resource(commands, status.owner).delete()
    return 0


def _find(flags: argparse.Namespace) -> tuple[Commands, ResourceStatus]:
    name = names.name_for(flags.output) if flags.name is None else flags.name
    commands = Commands(name, flags.project, flags.zone, vars(flags).get("internal_ip", False))
    gcloud.require()
    if not (status := status_of(commands)):
        raise InputError(
            f"There is no {name} in {flags.zone} of {flags.project}. A launch deletes its TPU when "
            "it ends."
        )
    return commands, status
