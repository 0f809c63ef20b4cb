"""The `fedbeam` command.

Each subcommand imports its work when it runs, so that `--help` loads neither TensorFlow nor Beam.
"""

import argparse
import importlib.metadata
from collections.abc import Sequence
from typing import NoReturn

from launch import demo
from launch.experiment import Outcome, run_experiment
from pipeline import command
from pipeline.config import load_config


def main() -> NoReturn:
    command.launch(dispatch)


def dispatch(argv: Sequence[str]) -> int:
    """Runs the subcommand that `argv` names, and returns its exit status."""
    args = _parser().parse_args(argv)
    return command.execute(lambda: args.action(args), verbose=args.verbose)


def _parser() -> argparse.ArgumentParser:
    parser = command.Parser(
        prog="fedbeam",
        description="From raw per-user data to a model trained centrally and in federated rounds.",
        epilog="New here? Try: fedbeam demo",
    )
    parser.add_argument("--version", action="version", version=f"fedbeam {_version()}")
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=argparse.ArgumentParser
    )

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        return commands.add_parser(name, help=summary, description=description, allow_abbrev=False)

    run = add("run", "prepare the data, train and report, as far as the config has sections")
    run.add_argument("--config", required=True, metavar="FILE", help="the YAML config")
    run.add_argument("--output", required=True, metavar="OUT", help="the folder for all results")
    command.add_common_flags(run)
    run.set_defaults(action=_run)

    trial = add("demo", "do the same on a bundled sample of real flights")
    trial.add_argument(
        "--output",
        default=demo.DEFAULT_OUTPUT,
        metavar="OUT",
        help="the folder for all results (default: %(default)s)",
    )
    command.add_common_flags(trial)
    trial.set_defaults(action=_demo)

    report = add("report", "set runs side by side in one HTML file")
    report.add_argument("runs", nargs="+", metavar="RUN", help="a run's folder, as in OUT/central")
    report.add_argument("--output", required=True, metavar="FILE.html", help="the file to write")
    report.add_argument("--verbose", action="store_true", help="show TensorFlow's logs too")
    report.set_defaults(action=_report)
    return parser


def _version() -> str:
    try:
        return importlib.metadata.version("fedbeam")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _run(args: argparse.Namespace) -> None:
    config = load_config(args.config, args.overrides)
    _show(run_experiment(config, args.output, overwrite=args.overwrite))


def _demo(args: argparse.Namespace) -> None:
    _show(demo.run_demo(args.output, overrides=args.overrides, overwrite=args.overwrite))


def _report(args: argparse.Namespace) -> None:
    from launch.report import write_report

    write_report(args.runs, args.output)
    print(f"Report: {args.output}")


def _show(outcome: Outcome) -> None:
    from launch.report.scores import score_tables

    sizes = (f"{split.examples:,} {name}" for name, split in outcome.manifest.splits.items())
    print(f"Data: {outcome.data} ({', '.join(sizes)} examples)")
    if tables := score_tables(outcome.results):
        print(f"\n{tables[0].as_text()}\n")
    if outcome.report:
        print(f"Report: {outcome.report}")
