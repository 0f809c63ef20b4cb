import numpy as np
import pytest

from models import backend
from pipeline.config import load_config
from pipeline.preprocess import map_batches
from training import trees
from training.config import CentralConfig
from training.distribution import devices
from training.distribution.feed import Piece
from training.experiment import Experiment
from training.optimization.step import Step
from training.optimizers import OPTIMIZERS
from training.tables import plan


class Bench:
    """The engine that a config gives, to be fed a batch at a time. JAX takes all its devices."""

    def __init__(self, data, model, replicas=1, **central):
        config = load_config({"model": model, "central": {"xla": False, **central}})
        settings = config.section("central", CentralConfig)
        experiment = Experiment.open(config, data, settings)
        self.task, self.reader = experiment.task, experiment.reader
        optimizer = OPTIMIZERS.bind(settings.optimizer, "optimizer")()
        tables = plan.make(self.task, settings, optimizer)
        self._devices = devices.start(
            "auto", None if backend.NAME == "jax" else replicas, "central"
        )
        self.step = Step(self.task, optimizer, settings, 0, self._devices.replicas, tables)
        self.engine = self._devices.engine(self.step, self.reader, 1)
        self.engine.load(self.step.initialize())

    def take(self, batch):
        """Returns the batch's summed loss."""
        return self.engine.run([Piece(self.superbatch(batch), 0, 0, 1)])[0]

    def superbatch(self, batch):
        stack = map_batches(lambda x: np.asarray(x)[None], batch)
        if backend.NAME == "jax":
            return lambda: trees.as_tensors(stack)

        def deal(context):
            count, rank = context.num_replicas_in_sync, context.replica_id_in_sync_group
            return trees.as_tensors(map_batches(lambda x: np.split(x, count, 1)[rank], stack))

        return self._devices.strategy.experimental_distribute_values_from_function(deal)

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
