import numpy as np
import pytest
import tensorflow as tf

from pipeline.config import load_config
from training import trees
from training.config import CentralConfig
from training.distribution.feed import Piece
from training.distribution.process_group import ProcessGroup
from training.distribution.tensorflow import strategies
from training.distribution.tensorflow.lockstep import Lockstep
from training.experiment import Experiment
from training.optimization.step import Step
from training.optimizers import OPTIMIZERS
from training.tables import plan


class Bench:
    """The engine that a config gives, to be fed a batch at a time."""

    def __init__(self, data, model, replicas=1, **central):
        config = load_config({"model": model, "central": {"xla": False, **central}})
        settings = config.section("central", CentralConfig)
        experiment = Experiment.open(config, data, settings)
        self.task, self.reader = experiment.task, experiment.reader
        optimizer = OPTIMIZERS.bind(settings.optimizer, "optimizer")()
        tables = plan.make(self.task, settings, optimizer)
        self.step = Step(self.task, optimizer, settings, 0, replicas, tables)
        self._strategy = strategies.create("auto", ["/CPU:0", "/CPU:1"][:replicas])
        self.engine = Lockstep(self.step, self._strategy, ProcessGroup(), on_tpu=False)
        self.engine.load(self.step.initialize())

    def take(self, batch):
        """Returns the batch's summed loss."""

        def deal(context):
            count, rank = context.num_replicas_in_sync, context.replica_id_in_sync_group
            return trees.map_leaves(lambda x: tf.split(x, count)[rank][None], batch)

        stack = self._strategy.experimental_distribute_values_from_function(deal)
        return self.engine.run([Piece(stack, 0, 0, 1)])[0]

    def state(self):
        return trees.map_leaves(np.array, self.engine.read())


@pytest.fixture
def bench():
    return Bench


@pytest.fixture(scope="session")
def make_clicks(make_dataset):
    """Whether a user clicks depends on that user alone. Lists repeat ids, and some are empty."""

    def make(**features):
        rng = np.random.default_rng(0)
        users = rng.integers(20, size=400)

        def lists(values):
            return ["|".join(rng.choice(values, rng.integers(4))) for _ in users]

        items = [f"i{n}" for n in range(12)]
        columns = {
            "user": [f"u{user}" if user % 4 else str(user) for user in users],
            "item": rng.choice(items, 400),
            **{"liked": lists(items), "tags": lists(list("abc")), "words": lists(list("vwxyz"))},
            "click": users % 3 == 0,
        }
        label = {"column": "click", "type": "binary", "positive": ["True"]}
        keys = {"client": {"column": "user"}, "split": {"by": "example"}}
        return make_dataset(columns, features=features, label=label, **keys)

    return make
