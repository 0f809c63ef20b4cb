"""Lets the driver put its own code around the tasks of a graph that has been built."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pipeline.job.messages import Count, Job, Key, Message, Stage

if TYPE_CHECKING:
    import apache_beam as beam

Task = Callable[[Job, Key, list[Any]], Iterable[Message | Count]]


def wrap(pipeline: "beam.Pipeline", wrapper: Callable[[Stage, Task], Task]) -> None:
    """Replaces each stage's task by what `wrapper` makes of it, which must be picklable."""
    from apache_beam.pipeline import PipelineVisitor

    from pipeline.job import graph

    class Wrapper(PipelineVisitor):
        def visit_transform(self, node: Any) -> None:
            if isinstance(run := getattr(node.transform, "fn", None), graph._Run):
                run._task = wrapper(run._stage, run._task)

    pipeline.visit(Wrapper())
