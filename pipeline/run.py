"""Prepares a dataset: `python -m pipeline.run --config C --output DATA [Beam's flags]`."""

import logging
import os
from collections.abc import Sequence

from pipeline import storage
from pipeline.command import Parser, add_common_flags, execute, launch
from pipeline.config import ConfigLike, describe_differences, differences, load_config
from pipeline.counters import dropped
from pipeline.data_config import DataConfig, data_config
from pipeline.errors import InputError
from pipeline.job.opening import open_job, source_paths
from pipeline.job.output import Output
from pipeline.job.runner import Runner, choose
from pipeline.job.stamps import Stamps
from pipeline.job.watch import Watch
from pipeline.manifest import Manifest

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
    data = data_config(load_config(config))
    folder = Output(output)
    runner = choose(beam_args)
    folder.check_is_ours()
    finished = None if overwrite else folder.manifest()
    if finished:
        _check_is_current(finished, data, folder)
        log.info("%s is already prepared; nothing to do.", folder.layout.root)
        return finished

    manifest = _run(data, folder, runner)
    for warning in manifest.warnings:
        log.warning("%s", warning)
    return manifest


def _run(data: DataConfig, folder: Output, runner: Runner) -> Manifest:
    sources = source_paths(data)
    stamps = Stamps(sources)
    carried = data.transform and data.transform.path  # Its code travels inside the job.
    with runner.workers([path for path in sources if path != carried], folder.layout.root):
        job, inputs = open_job(data, folder.layout)
        from pipeline.job import graph  # Imports Beam, for seconds in which the workers start.

        pipeline = runner.new_pipeline()
        graph.build(pipeline, job, inputs)
        watch = Watch(pipeline, job, len(inputs))
        with folder.rewriting(sources):
            log.info("preparing %s", folder.layout.root)
            with stamps.unchanged(), watch.showing():
                runner.run(pipeline)
            return folder.commit()


def _check_is_current(manifest: Manifest, data: DataConfig, folder: Output) -> None:
    root = folder.layout.root
    if changed := differences(manifest.config, data.model_dump(mode="json"), "data"):
        raise InputError(
            f"{root} was prepared from another `data` section: {describe_differences(changed)}. "
            f"{_AGAIN}"
        )
    paths = dict.fromkeys(source_paths(data))
    before = {file.path: file for file in manifest.sources}
    for path in before | paths:
        if path not in before or path not in paths:
            change = "has joined the source files" if path in paths else "is gone"
        elif storage.size(path) != before[path].size or storage.sha256(path) != before[path].sha256:
            change = "has changed"
        else:
            continue
        raise InputError(f"{path} {change} since {root} was prepared. {_AGAIN}")
    for split in manifest.splits.values():
        grouped = [name for g in split.client_groups if g for name in (g.file, g.index)]
        for name in (*split.files, *split.indexes, *grouped):
            if not storage.exists(folder.layout.path(name)):
                raise InputError(f"{root} has lost its file {name}. {_AGAIN}")


def summary(manifest: Manifest) -> str:
    """Where every row went, as a small table."""
    lines = [("rows read", manifest.rows_read, ""), ("rejected", manifest.rejected, "")]
    counters = ", ".join(f"{name} {n:,}" for name, n in dropped(manifest.counters).items() if n)
    lines.append(("filtered", manifest.filtered, counters))
    for name, split in manifest.splits.items():
        clients = f"{split.clients:,} client{'s' * (split.clients != 1)}" if split.clients else ""
        lines.append((name, split.examples, clients))
    width = len(f"{manifest.rows_read:,}")
    return "\n".join(f"{name:<10}  {n:>{width},}  {note}".rstrip() for name, n, note in lines)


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

    return execute(action, verbose=flags.verbose)


if __name__ == "__main__":
    launch(command)
