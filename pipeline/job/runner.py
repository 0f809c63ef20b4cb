"""Makes a Beam pipeline of Beam's own flags, more strictly than Beam does."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions, StandardOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from pipeline.errors import InputError, suggest

_OWN_FLAGS = ("--config", "--output", "--set", "--overwrite", "--verbose")
#: These would download Prism and run that.
_DIRECT = ("direct", "directrunner", "switchingdirectrunner")


def new_pipeline(flags: Sequence[str]) -> beam.Pipeline:
    options = PipelineOptions(list(flags))
    chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    chooser.add_argument("--runner", nargs="?")
    runner = _runner(chooser.parse_known_args(flags)[0].runner or "direct")
    _check(flags)  # Only now, because importing a runner defines its flags.
    if isinstance(runner, FnApiRunner):
        options.view_as(StandardOptions).runner = "FnApiRunner"
    return beam.Pipeline(runner, options)


def _runner(name: str) -> beam.runners.PipelineRunner:
    if name.lower() in _DIRECT:
        return FnApiRunner()
    try:
        return beam.runners.create_runner(name)
    except (ValueError, ImportError, AttributeError) as error:
        raise InputError(f"--runner {name}: {error}") from None


def _check(flags: Sequence[str]) -> None:
    """Beam would ignore an unknown flag, and answer a bad value with pages of usage."""

    def refuse(message: str) -> NoReturn:
        raise InputError(f"{message}.")

    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    (parser,) = parsers
    parser.error = refuse  # type: ignore[method-assign]
    if unknown := parser.parse_known_args(flags)[1]:
        flag = unknown[0].partition("=")[0]
        known = [*_OWN_FLAGS, *(name for act in parser._actions for name in act.option_strings)]
        raise InputError(f"{flag}: unknown flag. {suggest(flag, known, most=len(_OWN_FLAGS))}")
