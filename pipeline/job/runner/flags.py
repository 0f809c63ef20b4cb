"""Reads Beam's own flags, more strictly than Beam does."""

import argparse
from collections.abc import Sequence
from typing import Any, NoReturn

from apache_beam.options.pipeline_options import PipelineOptions

from pipeline.errors import InputError, suggest

_OWN_FLAGS = ("--config", "--output", "--set", "--overwrite", "--verbose")


class CachedOptions(PipelineOptions):
    """Caches its views. Beam asks for hundreds in a job, and builds a parser for each new one."""

    def view_as(self, cls: type) -> Any:
        views = self.__dict__.setdefault("_views", {})  # Beam refuses to set unknown attributes.
        if cls not in views:
            views[cls] = super().view_as(cls)
        return views[cls]


def runner_name(flags: Sequence[str]) -> str:
    chooser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    chooser.add_argument("--runner", nargs="?")
    return chooser.parse_known_args(flags)[0].runner or "DirectRunner"


def parse(flags: Sequence[str]) -> PipelineOptions:
    _check(flags)
    return PipelineOptions(list(flags))


def _check(flags: Sequence[str]) -> None:
    """Refuses an unknown flag, which Beam ignores, and a bad value, without pages of usage."""

    def refuse(message: str) -> NoReturn:
        raise InputError(f"{message}.")

    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    (parser,) = parsers
    parser.error = refuse  # type: ignore[method-assign]
    if unknown := parser.parse_known_args(flags)[1]:
        flag = unknown[0].partition("=")[0]
        if flag.startswith("--dask_") and "dask" not in runner_name(flags).lower():
            raise InputError(f"{flag} needs --runner=DaskRunner.")
        known = [*_OWN_FLAGS, *(name for act in parser._actions for name in act.option_strings)]
        raise InputError(f"{flag}: unknown flag. {suggest(flag, known, most=len(_OWN_FLAGS))}")
