"""Builds the Beam graph, of only Create, ParDo, GroupByKey and Flatten, which every runner has.

    cut -> read -> plan -> mark -> match -> choose -> scatter -> deal -> gather -> group -> finish

Histories, limits on clients and leave-last-out put `sort -> walk -> divide` after `choose`.

Rows never pass through a shuffle: they wait in spills, and only references to them travel.
"""

import contextlib
import dataclasses
import errno
import functools
import json
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import apache_beam as beam

from pipeline.errors import InputError
from pipeline.job import client_ids, layout
from pipeline.job.messages import Count, Job, JobStage, Key, Task, TaskMessage
from pipeline.job.stages import (
    choose,
    cut,
    deal,
    divide,
    finish,
    gather,
    group,
    mark,
    match,
    plan,
    read,
    scatter,
    sort,
    walk,
)
from pipeline.sections.client import ClientByFile
from pipeline.sources.base import Input

_BARRIERS = (JobStage.PLAN, JobStage.CHOOSE, JobStage.DIVIDE, JobStage.DEAL, JobStage.FINISH)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BY_CLIENT = (JobStage.SORT, JobStage.WALK, JobStage.DIVIDE)


@dataclasses.dataclass(frozen=True)
class _Envelope:
    sender: Key
    message: TaskMessage


@dataclasses.dataclass(frozen=True)
class _Failure:
    """Carries an InputError, or a full disk, from barrier to barrier.

    Raised, it would be retried, and would reach the user wrapped in the runner's own errors.
    """

    text: str
    is_input: bool


def build(pipeline: beam.Pipeline, job: Job, inputs: Sequence[Input]) -> None:
    """Adds the job to `pipeline`. It ends by writing a draft of the manifest, or its failure."""

    # Beam pickles each stage several times, which is slow for the config of a wide table.
    packed = zlib.compress(pickle.dumps(job), 1)

    def stage(name: JobStage, task: Task, *senders: beam.PCollection) -> beam.PCollection:
        title = name.name.title()
        return (
            senders
            | f"{title}/Collect" >> beam.Flatten()
            | f"{title}/Address" >> beam.FlatMap(_address, name).with_output_types(tuple[str, Any])
            | f"{title}/Shuffle" >> beam.GroupByKey()
            | f"{title}/Run" >> beam.ParDo(_RunTask(packed, name, task))
        )

    ids = client_ids.of_inputs(inputs) if isinstance(job.config.client, ClientByFile) else {}
    origins = [TaskMessage(JobStage.CUT, cut.Origin(i, ids.get(i.rank)), (i.rank,)) for i in inputs]
    sources = pipeline | "Inputs" >> beam.Create(
        [_Envelope((), m) for m in origins], reshuffle=False
    )
    pieces = stage(JobStage.CUT, cut.run, sources)
    examples = stage(JobStage.READ, read.run, pieces)
    planned = stage(JobStage.PLAN, plan.run, pieces, examples)
    marked = stage(JobStage.MARK, mark.run, planned)
    matched = stage(JobStage.MATCH, match.run, marked)
    planned = stage(JobStage.CHOOSE, choose.run, planned, marked, matched)
    if job.config.goes_by_client:
        runs = stage(JobStage.SORT, sort.run, planned)
        walked = stage(JobStage.WALK, walk.run, runs)
        planned = stage(JobStage.DIVIDE, divide.run, planned, runs, walked)
    scattered = stage(JobStage.SCATTER, scatter.run, planned)
    dealt = stage(JobStage.DEAL, deal.run, planned, scattered)
    shards = stage(JobStage.GATHER, gather.run, scattered, dealt)
    groups = stage(JobStage.GROUP, group.run, shards)
    stage(JobStage.FINISH, finish.run, dealt, shards, groups)


def wrap_tasks(pipeline: beam.Pipeline, wrapper: Callable[[JobStage, Task], Task]) -> None:
    """Replaces each stage's task by what `wrapper` makes of it, which must be picklable."""

    class Wrapper(beam.pipeline.PipelineVisitor):
        def visit_transform(self, node: Any) -> None:
            if isinstance(run := getattr(node.transform, "fn", None), _RunTask):
                run._task = wrapper(run._stage, run._task)

    pipeline.visit(Wrapper())


def stages(job: Job) -> list[JobStage]:
    """Returns the stages that the job's graph has."""
    return [stage for stage in JobStage if job.config.goes_by_client or stage not in _BY_CLIENT]


def _address(envelope: Any, stage: JobStage) -> Iterator[Any]:
    if envelope.message.to == stage:
        yield str(envelope.message.key), envelope


class _RunTask(beam.DoFn):
    def __init__(self, packed_job: bytes, stage: JobStage, task: Task) -> None:
        super().__init__()
        self._packed_job, self._stage, self._task = packed_job, stage, task

    @functools.cached_property
    def _job(self) -> Job:
        return pickle.loads(zlib.decompress(self._packed_job))

    def process(self, element: Any) -> Iterator[Any]:
        envelopes = sorted(element[1], key=lambda envelope: envelope.sender)
        key = envelopes[0].message.key
        for output in self._outputs(key, [envelope.message.value for envelope in envelopes]):
            if isinstance(output, Count):
                beam.metrics.Metrics.counter("fedbeam", output.name).inc(output.value)
            else:
                yield _Envelope((self._stage, *key), output)

    def _outputs(self, key: Key, inbox: list[Any]) -> Iterator[TaskMessage | Count]:
        failure = next((value for value in inbox if isinstance(value, _Failure)), None)
        if failure is None:
            try:
                yield from self._task(self._job, key, inbox)
                return
            except InputError as error:
                failure = _Failure(str(error), is_input=True)
            except OSError as error:
                if error.errno not in _DISK_FULL:
                    raise
                failure = _Failure(str(error), is_input=False)
        if self._stage == JobStage.FINISH:
            with contextlib.suppress(OSError):  # Without room for this, the driver has none either.
                self._job.layout.write(layout.FAILURE, json.dumps(vars(failure)).encode())
        else:
            later = (stage for stage in stages(self._job) if stage > self._stage)
            yield TaskMessage(next(stage for stage in later if stage in _BARRIERS), failure)
