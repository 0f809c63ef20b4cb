"""Defines the `fedbeam` command.

Each subcommand imports its work when it runs, so that `--help` loads neither TensorFlow nor Beam.
"""

import argparse
import importlib.metadata
import json
import sys
from collections.abc import Sequence
from typing import NoReturn

from launch import demo, serving
from launch.experiment import ExperimentOutcome, run_experiment
from launch.sweep import command as sweep
from pipeline.config import load_config
from pipeline.runtime import command


def main() -> NoReturn:
    command.launch(dispatch)


def dispatch(argv: Sequence[str]) -> int:
    """Runs the subcommand that `argv` names, and returns its exit status."""
    parser = _parser()
    args, others = parser.parse_known_args(argv)
    if others and not args.takes_beam_args:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    args.beam_args = others
    return command.execute(lambda: args.action(args), verbose=args.verbose)


def _parser() -> argparse.ArgumentParser:
    parser = command.Parser(
        prog="fedbeam",
        description="From raw per-user data to a model trained centrally and in federated rounds.",
        epilog="New here? Try: fedbeam demo",
    )
    parser.add_argument("--version", action="version", version=f"fedbeam {_version()}")
    parser.set_defaults(takes_beam_args=False)
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=argparse.ArgumentParser
    )

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        description = f"{summary[0].upper()}{summary[1:]}."
        return commands.add_parser(name, help=summary, description=description, allow_abbrev=False)

    run = add("run", "prepare the data, train and report, as far as the config has sections")
    run.epilog = "Other flags go to Beam, as in --direct_num_workers=4 or --runner=DaskRunner."
    run.add_argument("--config", required=True, metavar="FILE", help="the YAML config")
    run.add_argument("--output", required=True, metavar="OUT", help="the folder for all results")
    run.add_argument(
        "--splits",
        type=int,
        default=1,
        metavar="N",
        help="repeat it all over N random splits of the rows, for small data (default: 1)",
    )
    command.add_common_flags(run)
    run.set_defaults(action=_run, takes_beam_args=True)

    trial = add("demo", "do the same on a bundled sample of real flights")
    trial.add_argument(
        "--output",
        default=demo.DEFAULT_OUTPUT,
        metavar="OUT",
        help="the folder for all results (default: %(default)s)",
    )
    command.add_common_flags(trial)
    trial.set_defaults(action=_demo)

    init = add("init", "print a config that is guessed from the files")
    init.add_argument(
        "files", nargs="+", metavar="FILE", help="a data file or pattern, or a folder of images"
    )
    init.add_argument("--label", metavar="COL", help="the column to predict")
    init.add_argument("--client", metavar="COL", help="the column that says whose a row is")
    init.add_argument(
        "--columns",
        type=lambda names: names.split(","),
        metavar="A,B,...",
        help="names for the columns of a file with no header (default: column_1 and so on)",
    )
    command.add_set_flag(
        init, "settle a key of data.source, as in data.source.encoding=gbk; repeatable"
    )
    init.add_argument("--verbose", action="store_true", help="show tracebacks")
    init.set_defaults(action=_init)

    inspect = add("inspect", "show what a prepared dataset holds, or some of its rows")
    inspect.add_argument("data", metavar="DATA", help="a dataset's folder, as in OUT/data")
    inspect.add_argument(
        "--rows", type=int, metavar="N", help="print N examples (10 with --split or --client)"
    )
    inspect.add_argument("--split", metavar="NAME", help="print rows of this split, not of train")
    inspect.add_argument("--client", metavar="ID", help="print rows of this client")
    inspect.add_argument("--verbose", action="store_true", help="show tracebacks")
    inspect.set_defaults(action=_inspect)

    serving.add_commands(add)
    sweep.add_flags(add("sweep", "train with many values of some keys, and pick the best"))

    report = add("report", "set runs side by side in one HTML file")
    report.add_argument(
        "runs", nargs="+", metavar="RUN", help="the folder of a run, of several, or of a sweep"
    )
    report.add_argument("--data", metavar="DATA", help="first give the runs on DATA baselines")
    report.add_argument("--output", required=True, metavar="FILE.html", help="the file to write")
    report.add_argument("--verbose", action="store_true", help="show TensorFlow's logs too")
    report.set_defaults(action=_report)

    schema = add("schema", "print every key of the config, for an editor or for reading")
    schema.add_argument(
        "--format",
        choices=["json", "markdown"],
        default="json",
        help="a JSON Schema, or a page of tables (default: %(default)s)",
    )
    schema.set_defaults(action=_schema, verbose=False)
    return parser


def _version() -> str:
    try:
        return importlib.metadata.version("fedbeam")
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


def _run(args: argparse.Namespace) -> None:
    config = load_config(args.config, args.overrides)
    options = {key: vars(args)[key] for key in ("overwrite", "beam_args", "splits")}
    _show(run_experiment(config, args.output, **options))


def _demo(args: argparse.Namespace) -> None:
    _show(demo.run_demo(args.output, overrides=args.overrides, overwrite=args.overwrite))


def _init(args: argparse.Namespace) -> None:
    from launch.init import guess_config

    choices = {key: vars(args)[key] for key in ("label", "client", "columns", "overrides")}
    # A config is UTF-8, whatever the locale.
    sys.stdout.buffer.write(guess_config(args.files, **choices).text.encode())


def _inspect(args: argparse.Namespace) -> None:
    from launch.inspection import inspect_dataset, read_rows, rows

    flags = {"rows": args.rows, "split": args.split, "client": args.client}
    if asked := {name: value for name, value in flags.items() if value is not None}:
        print(rows.as_text(read_rows(args.data, **asked)))
    else:
        print(inspect_dataset(args.data).as_text())


def _report(args: argparse.Namespace) -> None:
    from launch.report import write_report

    write_report(args.runs, args.output, data=args.data)
    _show_verdict(args.output)


def _schema(args: argparse.Namespace) -> None:
    from launch.reference import describe_config

    sys.stdout.buffer.write(describe_config(args.format).encode())


def _show(outcome: ExperimentOutcome) -> None:
    from launch.report.scores import score_tables
    from pipeline.features import cuts
    from pipeline.prepared import held_out

    sizes = (f"{split.examples:,} {name}" for name, split in outcome.manifest.splits.items())
    print(f"Data: {outcome.data} ({', '.join(sizes)} examples)")
    # A private run does not encode by the dataset's manifest, and has warned of its own cuts.
    is_private = outcome.results and all("privacy" in each for each in outcome.results.values())
    notes = () if is_private else cuts.sentences(outcome.manifest)
    print(held_out.question(outcome.manifest), *notes, sep="\n")
    if tables := score_tables(outcome.results):
        which = f"On the first of {count} splits:\n" if (count := len(outcome.splits)) > 1 else ""
        print(f"\n{which}{tables[0].as_text()}\n")
    if outcome.report:
        _show_verdict(outcome.report)


def _show_verdict(page: str) -> None:
    from launch.report import verdict, verdict_beside
    from pipeline import storage

    if text := verdict.as_text(json.loads(storage.read(verdict_beside(page)))):
        print(f"{text}\n")
    print(f"Report: {page}")
