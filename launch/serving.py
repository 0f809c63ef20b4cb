"""Defines the subcommands that follow training: `evaluate`, `predict`, `export` and `tables`."""

import argparse
import collections
import math
from collections.abc import Callable, Mapping
from typing import Any

from launch import terminal
from models.attacks.config import SCORE_PREFIX
from pipeline import config_yaml
from pipeline.config import load_config
from pipeline.errors import InputError
from pipeline.runtime.command import add_set_flag


def add_commands(add: Callable[[str, str], argparse.ArgumentParser]) -> None:
    evaluate = add("evaluate", "score each checkpoint of a run")
    predict = add("predict", "write a run's predictions for raw files to a CSV")
    export = add("export", "write a run's model as a SavedModel or for TFLite")
    actions = {evaluate: _evaluate, predict: _predict, export: _export}
    tables = add("tables", "write a run's embedding tables as Parquet files of keys and vectors")
    for parser in (*actions, tables):
        parser.add_argument("--run", required=True, help="a run's folder, as in OUT/central")

    evaluate.add_argument("--data", required=True, help="a prepared dataset, as in OUT/data")
    evaluate.add_argument("--split", default="test", help="train, validation or test (the default)")
    evaluate.add_argument("--watch", action="store_true", help="follow a live run until it ends")
    evaluate.add_argument(
        "--config",
        metavar="FILE",
        help="score this config's model with no training; --run is then the folder to write",
    )
    add_set_flag(evaluate, "with --config: change one of its keys; repeatable")
    evaluate.add_argument(
        "--attack",
        action="append",
        metavar="YAML",
        help="in place of the run's own, as in '{name: pgd, epsilon: 0.1}', or none; repeatable",
    )
    evaluate.add_argument(
        "--attack_examples", type=int, metavar="N", help="attack only this many examples"
    )
    evaluate.add_argument(
        "--backend",
        choices=("auto", "tensorflow", "jax"),
        default="auto",
        help="what scores the run, whichever trained it (default: auto, as for training)",
    )

    predict.add_argument(
        "--input",
        required=True,
        nargs="+",
        action="extend",
        metavar="FILE",
        help="files, patterns or folders, of the kind that the run's data came from",
    )
    predict.add_argument("--output", required=True, metavar="FILE.csv", help="the file to write")
    predict.add_argument(
        "--keep",
        type=lambda names: [name.strip() for name in names.split(",")],
        action="extend",
        default=[],
        metavar="COL,...",
        help="columns of the input to copy beside the predictions, such as an id",
    )
    add_set_flag(
        predict, "read the input another way, as in data.source.encoding=cp1251; repeatable"
    )

    export.add_argument("--output", required=True, metavar="DIR", help="the folder to write")
    export.add_argument("--format", choices=("saved_model", "tflite"), default="saved_model")
    export.add_argument("--quantize", action="store_true", help="for tflite: int8 weights")
    export.add_argument("--data", help="for tflite: a prepared dataset, to measure accuracy on")

    tables.add_argument("--output", required=True, metavar="DIR", help="gets a folder a table")
    tables.add_argument(
        "--table",
        action="append",
        default=[],
        dest="tables",
        metavar="FEATURE",
        help="write only this table; repeatable",
    )
    tables.add_argument("--shards", type=int, default=1, metavar="N", help="files for each table")
    tables.add_argument("--verbose", action="store_true", help="show TensorFlow's logs too")
    tables.set_defaults(action=_tables)

    for parser, action in actions.items():
        parser.add_argument(
            "--new_client",
            action="store_true",
            help="for a run with federated.personal: use the model that a new client starts from",
        )
        parser.add_argument("--verbose", action="store_true", help="show TensorFlow's logs too")
        parser.set_defaults(action=action)


def _evaluate(args: argparse.Namespace) -> None:
    from training import serving

    options = {key: vars(args)[key] for key in ("split", "watch", "new_client", "backend")}
    attacks = args.attack and [config_yaml.parse(x, "--attack") for x in args.attack if x != "none"]
    options |= {"attacks": attacks, "attack_examples": args.attack_examples}
    if args.config:
        options["config"] = load_config(args.config, args.overrides)
    elif args.overrides:
        raise InputError("--set needs --config, as a run has settled its own keys.")
    scores = serving.evaluate(args.run, args.data, **options)
    unit = "round" if any("round" in each for each in scores.values()) else "step"
    plain: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    attacked: dict[str, dict[str, Any]] = collections.defaultdict(dict)
    for each in scores.values():
        for name, value in each["metrics"].items():
            if name.startswith(SCORE_PREFIX):  # A row each, as their names are long.
                attacked[name.removeprefix(SCORE_PREFIX)][f"{unit} {each[unit]}"] = value
            else:
                plain[str(each[unit])][name] = value
    print(_table(unit, plain))
    if attacked:
        print(f"\n{_table('accuracy under', attacked)}")
    print(f"\nScores: {max(scores).rpartition('/')[0]}")


def _predict(args: argparse.Namespace) -> None:
    from training.serving import in_tensorflow

    in_tensorflow.start("predict")
    options = {"overrides": args.overrides, "new_client": args.new_client, "keep": args.keep}
    rows, unpredicted = in_tensorflow.predict(args.run, args.input, args.output, **options)
    gaps = f", {unpredicted:,} without one" if unpredicted else ""
    print(f"Predictions: {args.output} ({terminal.plural(rows, 'row')}{gaps})")


def _export(args: argparse.Namespace) -> None:
    from training.serving import in_tensorflow

    in_tensorflow.start("export")
    options = {key: vars(args)[key] for key in ("format", "quantize", "data", "new_client")}
    about = in_tensorflow.export(args.run, args.output, **options)
    if measured := about.get("measured"):
        sides = {side: measured[side] for side in ("original", "tflite")}
        print(f"{_table(measured['on'], sides)}\n")
        change = _show(measured["largest_output_change"])
        same = measured.get("same_predictions")
        kept = "" if same is None else f", and {_share(same)} of predictions stay the same"
        examples = f"{measured['examples']:,} {measured['on']} examples"
        print(f"On {examples}, outputs move by {change} at most{kept}.")
    elif args.format == "tflite":
        print("What the conversion changes was not measured. To measure it, pass --data.")
    size = f" ({about['bytes']:,} bytes of model)" if "bytes" in about else ""
    print(f"Export: {args.output}{size}")


def _tables(args: argparse.Namespace) -> None:
    from training.table_files.dump import dump_tables

    tables = dump_tables(args.run, args.output, tables=args.tables, shards=args.shards)
    cells = [
        [name, f"{each['rows']:,}", str(each["width"]), each["kind"], each["folder"]]
        for name, each in tables.items()
    ]
    print(terminal.table([["table", "rows", "width", "keys", "folder"], *cells], right=(1, 2)))


def _table(corner: str, rows: Mapping[str, Mapping[str, Any]]) -> str:
    """Lays out a row under each name, of the metrics that are single numbers."""
    every = {name: value for metrics in rows.values() for name, value in metrics.items()}
    names = [name for name, value in every.items() if not isinstance(value, list | dict)]
    cells = [[row, *(_show(metrics.get(name)) for name in names)] for row, metrics in rows.items()]
    return terminal.table([[corner, *names], *cells], right=range(1, len(names) + 1))


def _share(value: float) -> str:
    """Formats a share rounded down, so that only the whole is 100%."""
    return f"{math.floor(round(value * 10_000, 6)) / 100:.2f}%"


def _show(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:#.4g}"
