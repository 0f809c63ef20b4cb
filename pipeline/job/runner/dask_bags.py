"""Changes Beam's DaskRunner so that one input's pieces spread over the cluster."""

from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner, DaskRunnerResult
from apache_beam.runners.dask.overrides import dask_overrides
from apache_beam.runners.dask.transform_evaluator import TRANSLATIONS, Flatten


class SpreadingRunner(DaskRunner):
    """Repartitions before each stage, so that many threads read a large file.

    Beam's own runner never has more partitions than inputs. It also refuses notebooks, and leaves
    its client open. This one is given a client.
    """

    def __init__(self, client: Any, partitions: int) -> None:
        super().__init__()
        self._client, self._partitions = client, partitions

    def run_pipeline(self, pipeline: beam.Pipeline, options: PipelineOptions) -> DaskRunnerResult:
        import dask

        partitions = options.view_as(DaskOptions).npartitions or self._partitions
        translator = self.to_dask_bag_visitor({"npartitions": partitions})

        class Spreader(beam.pipeline.PipelineVisitor):
            def visit_transform(self, node: Any) -> None:
                translator.visit_transform(node)
                # Every stage starts with a Flatten, and a shuffle keeps the partitions it is given.
                if TRANSLATIONS.get(type(node.transform)) is Flatten:
                    translator.bags[node] = translator.bags[node].repartition(partitions)

        pipeline.replace_all(dask_overrides())
        # Dask's other shuffle goes through a disk, which the workers need not share.
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):
            pipeline.visit(Spreader())
        *_, last = translator.bags.values()
        return DaskRunnerResult(self._client, self._client.compute([last]))
