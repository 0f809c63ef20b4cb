"""Defines the command line of `python -m launch.dataflow`."""

import argparse
import os
import shlex
import sys
from collections.abc import Sequence

from launch.cloud import shell
from launch.dataflow.job import DataflowJob, prepare_on_dataflow
from pipeline.config import load_config
from pipeline.run import summary
from pipeline.runtime import command

_WORK = shell.Unquoted('"$work"')


def main(argv: Sequence[str]) -> int:
    parser = command.Parser(
        prog="python -m launch.dataflow",
        description="Prepares raw files as TFRecords on Dataflow.",
        epilog="Other flags go to Beam, as in --max_num_workers=50 or --sdk_container_image=IMAGE.",
    )
    parser.add_argument("--config", required=True, help="a YAML file with a `data` section")
    parser.add_argument("--output", required=True, metavar="gs://DATA", help="the dataset's folder")
    parser.add_argument("--project", required=True, metavar="ID", help="in Google Cloud")
    parser.add_argument("--region", required=True, help="as in us-central1")
    parser.add_argument(
        "--dry_run", action="store_true", help="only print the commands, as a script"
    )
    command.add_common_flags(parser)
    flags, beam_args = parser.parse_known_args(list(argv))

    def action() -> None:
        config = load_config(flags.config, flags.overrides)
        where = {"project": flags.project, "region": flags.region, "beam_args": beam_args}
        if flags.dry_run:
            job = DataflowJob.plan(config, flags.output, **where)
            sys.stdout.buffer.write(os.fsencode(_script(job, flags)))
        else:
            manifest = prepare_on_dataflow(config, flags.output, overwrite=flags.overwrite, **where)
            print(summary(manifest))

    return command.execute(action, verbose=flags.verbose)


def _script(job: DataflowJob, flags: argparse.Namespace) -> str:
    steps = [["cd", os.getcwd()]]  # Where the paths among the flags start.
    if job.target:
        steps.append(shell.python("launch.cloud.wheel", job.target, _WORK))
    own = [f"--config={flags.config}", f"--output={job.output}"]
    own += [f"--set={override}" for override in flags.overrides]
    own += [f"--{switch}" for switch in ("overwrite", "verbose") if vars(flags)[switch]]
    packages = [
        shell.Unquoted(f"--extra_package={_WORK}/{shlex.quote(name)}") for name in job.wheels
    ]
    steps.append(shell.python("pipeline.run", *own, *job.flags, *packages))
    start = [
        "#!/usr/bin/env bash",
        "# Prepares a dataset on Dataflow.",
        "set -euo pipefail",
        "work=$(mktemp -d)",
        "trap 'rm -rf \"$work\"' EXIT",
    ]
    return "".join(f"{line}\n" for line in (*start, "", *map(shell.wrapped, steps)))
