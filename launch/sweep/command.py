"""Defines the flags and the output of `fedbeam sweep`."""

import argparse
import shlex
from typing import Any

from launch.terminal import visible
from pipeline.config import load_config
from pipeline.runtime import command


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.epilog = "Other flags go to Beam, as in --direct_num_workers=4."
    add("--config", required=True, metavar="FILE", help="the YAML config")
    add("--output", required=True, metavar="OUT", help="the folder for all results")
    repeatable: dict[str, Any] = {"action": "append", "default": []}
    add("--grid", **repeatable, metavar="KEY=A,B", help="try each of these values; repeatable")
    add(
        "--random",
        **repeatable,
        metavar="KEY=RANGE",
        help="draw from 'uniform(0, 1)', 'log(1e-4, 0.1)', 'int(1, 5)' or A,B; repeatable",
    )
    add("--draws", type=int, metavar="N", help="how many settings --random draws (default: 10)")
    add("--repeats", type=int, default=1, metavar="N", help="seeds for each setting (default: 1)")
    add("--jobs", type=int, metavar="N", help="trials at a time (default: the cores, up to 4)")
    add("--metric", metavar="NAME", help="what picks the best (default: the report's first)")
    add("--mode", choices=("min", "max"), help="which way is better, if the name does not tell")
    command.add_common_flags(parser)
    parser.set_defaults(action=_sweep, takes_beam_args=True)


def _sweep(args: argparse.Namespace) -> None:
    from launch.sweep.run import run_sweep

    names = ("grid", "random", "draws", "repeats", "metric", "mode", "overwrite", "beam_args")
    flags = {name: getattr(args, name) for name in names}
    config = load_config(args.config, args.overrides)
    sweep = run_sweep(config, args.output, jobs=args.jobs, **flags)
    print(f"{sweep.as_text()}\n")
    for trainer, best in sweep.best.items():
        if sets := [f"--set {shlex.quote(f'{key}={x}')}" for key, x in best.point.items()]:
            print(visible(f"Best {trainer}: {' '.join(sets)}"))
    print(f"Table: {sweep.folder / 'summary.csv'}\nReport: {sweep.folder / 'report.html'}")
