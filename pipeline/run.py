"""Prepares a dataset: `python -m pipeline.run --config C --output DATA [Beam's flags]`."""

import atexit
import contextlib
import dataclasses
import gc
import logging
import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pipeline import storage
from pipeline.config import ConfigLike, describe_differences, differences, load_config
from pipeline.errors import InputError
from pipeline.features import cuts
from pipeline.job.layout import REJECTED, DatasetLayout
from pipeline.job.opening import open_job, source_paths
from pipeline.job.output import DatasetFolder, names_in
from pipeline.job.runner import Runner, choose
from pipeline.job.stamps import Stamps
from pipeline.job.watch import ProgressWatcher
from pipeline.prepared import dataset, held_out, source_files
from pipeline.prepared.counters import dropped
from pipeline.prepared.manifest import WITHHELD, Manifest
from pipeline.runtime.command import Parser, add_common_flags, execute, launch
from pipeline.sections.data_config import DataConfig, data_config

log = logging.getLogger("fedbeam")

_AGAIN = "Give --overwrite to prepare it again, or another output."


def prepare(
    config: ConfigLike,
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
) -> Manifest:
    """Makes the dataset that the config's `data` section describes, unless `output` holds it.

    Args:
        config: A YAML file's path, or what it would hold.
        output: A new or empty folder, or one that an earlier call wrote to.
        overwrite: Replace a finished dataset.
        beam_args: Beam's own flags. Without them the job runs on this machine's cores.

    Raises:
        InputError: The config, the flags, the source files or the output are wrong.
    """
    with preparing(config, output, overwrite=overwrite, beam_args=beam_args) as prepared:
        return prepared.manifest


class Prepared(NamedTuple):
    """Holds a prepared dataset's folder and manifest."""

    folder: str
    manifest: Manifest


@contextlib.contextmanager
def preparing(
    config: ConfigLike,
    output: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    beam_args: Sequence[str] = (),
) -> Iterator[Prepared]:
    """Prepares as `prepare` does, but replaces an old dataset only if the block ends well.

    Until then the new one lies beside it, so that a caller can still refuse it and lose nothing.
    """
    data, folder = data_config(load_config(config)), DatasetFolder(output)
    if WITHHELD in (data.private_cells or ()):
        raise InputError(
            "data.private_cells: this config comes from a private run, which left out some cells "
            "or file names. Prepare the data with the config that the run was given."
        )
    runner = choose(beam_args)
    if finished := check(config, output, overwrite=overwrite):
        log.info("%s is already prepared; nothing to do.", folder.path)
        yield Prepared(os.fspath(output), finished)
        return
    with contextlib.ExitStack() as rewriting:
        layout, manifest = _run(data, folder, runner, rewriting)
        for warning in manifest.warnings:
            log.warning("%s", warning)
        if layout.root == folder.path:
            rewriting.close()  # It replaces nothing, and is worth keeping whatever comes.
            yield Prepared(os.fspath(output), manifest)
            return
        try:
            yield Prepared(layout.root, manifest)
        except InputError as error:
            raise InputError(str(error).replace(layout.root, folder.path)) from error


def check(
    config: ConfigLike, output: str | os.PathLike[str], *, overwrite: bool
) -> Manifest | None:
    """Raises what `prepare` would of its output. Returns the manifest if there is nothing to do."""
    folder = DatasetFolder(output)
    if folder.path and not overwrite and (finished := folder.manifest()):
        _check_is_current(finished, data_config(load_config(config)), folder)
        return finished
    folder.check()
    return None


def _run(
    data: DataConfig, folder: DatasetFolder, runner: Runner, rewriting: contextlib.ExitStack
) -> tuple[DatasetLayout, Manifest]:
    sources = source_paths(data)
    stamps = Stamps(sources, folder.path)
    carried = data.transform and data.transform.path  # Its code travels inside the job.
    with runner.workers([path for path in sources if path != carried], folder.path):
        job, inputs = open_job(data, DatasetLayout(folder.path))
        from pipeline.job import graph  # Imports Beam, for seconds in which the workers start.

        pipeline = runner.new_pipeline()
        job = dataclasses.replace(job, layout=rewriting.enter_context(folder.rewriting(sources)))
        graph.build(pipeline, job, inputs)
        watch = ProgressWatcher(pipeline, job, len(inputs))
        log.info("preparing %s", folder.path)
        with stamps.unchanged(), watch.showing():
            runner.run(pipeline)
        return job.layout, folder.commit(job.layout)


def _check_is_current(manifest: Manifest, data: DataConfig, folder: DatasetFolder) -> None:
    root = folder.path
    wanted = dataset.spelt_like(manifest, data.model_dump(mode="json"))
    if changed := differences(manifest.config, wanted, "data"):
        raise InputError(
            f"{root} was prepared from another `data` section: {describe_differences(changed)}. "
            f"{_AGAIN}"
        )
    for name in names_in(manifest):
        if name != REJECTED and not storage.exists(folder / name):
            raise InputError(f"{root} has lost its file {name}. {_AGAIN}")
    for change in source_files.changes(manifest, root, source_paths(data)):
        raise InputError(f"{change} since {root} was prepared. {_AGAIN}")


def summary(manifest: Manifest) -> str:
    """Lays out where every row went, and says which question the held-out rows answer."""
    lines = [("rows read", manifest.rows_read, ""), ("rejected", manifest.rejected, "")]
    counters = ", ".join(f"{name} {n:,}" for name, n in dropped(manifest.counters).items() if n)
    lines.append(("filtered", manifest.filtered, counters))
    for name, split in manifest.splits.items():
        clients = f"{split.clients:,} client{'s' * (split.clients != 1)}" if split.clients else ""
        lines.append((name, split.examples, clients))
    width = len(f"{manifest.rows_read:,}")
    table = (f"{name:<10}  {n:>{width},}  {note}".rstrip() for name, n, note in lines)
    return "\n".join([*table, held_out.question(manifest), *cuts.sentences(manifest)])


def command(argv: Sequence[str]) -> int:
    parser = Parser(
        prog="python -m pipeline.run",
        description="Prepares raw files as TFRecords with Beam.",
        epilog="Other flags go to Beam, as in --direct_num_workers=4 or --runner=DaskRunner.",
    )
    parser.add_argument("--config", required=True, help="a YAML file with a `data` section")
    parser.add_argument("--output", required=True, metavar="DATA", help="the dataset's folder")
    add_common_flags(parser)
    flags, beam_args = parser.parse_known_args(list(argv))

    def action() -> None:
        config = load_config(flags.config, flags.overrides)
        manifest = prepare(config, flags.output, overwrite=flags.overwrite, beam_args=beam_args)
        print(summary(manifest))
        atexit.register(gc.freeze)  # Or Python goes through all of Beam's objects as it exits.

    return execute(action, verbose=flags.verbose)


if __name__ == "__main__":
    launch(command)
