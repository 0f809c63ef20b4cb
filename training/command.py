"""Defines the command line that both trainers share."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from pipeline.config import load_config
from pipeline.runtime import command


def trainer_parser(module: str, summary: str = "") -> command.Parser:
    parser = command.Parser(prog=f"python -m {module}", description=summary)
    parser.add_argument("--config", required=True, help="the YAML config")
    parser.add_argument("--data", required=True, help="the prepared dataset")
    parser.add_argument("--output", required=True, help="the run's folder; a rerun resumes")
    command.add_common_flags(parser)
    return parser


def run_trainer(train: Callable[..., dict[str, Any]], module: str, argv: Sequence[str]) -> int:
    """Calls `train` as `python -m <module>` does, prints its result, and returns the status."""
    flags = trainer_parser(module, (train.__doc__ or "").partition("\n")[0]).parse_args(argv)

    def action() -> None:
        config = load_config(flags.config, flags.overrides)
        result = train(config, flags.data, flags.output, overwrite=flags.overwrite)
        print(json.dumps(result, indent=2))

    return command.execute(action, verbose=flags.verbose)
