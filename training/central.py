"""The central trainer: many steps in one compiled call, on the replicas of a strategy."""

import math

import numpy as np
import tensorflow as tf

from models.task import Task, Weights
from pipeline.errors import InputError
from pipeline.preprocess import Batch
from pipeline.reader import Reader
from training import gradients, trees
from training.config import CentralConfig
from training.controller import Trainer
from training.optimizers import Optimizer
from training.strategies import Replicated, iterate


class CentralTrainer(Trainer):
    def __init__(
        self,
        task: Task,
        optimizer: Optimizer,
        reader: Reader,
        strategy: tf.distribute.Strategy,
        settings: CentralConfig,
        seed: int,
    ) -> None:
        self._task, self._optimizer, self._reader = task, optimizer, reader
        self._strategy, self._settings, self._seed = strategy, settings, seed
        self._replicas = strategy.num_replicas_in_sync
        self._state = Replicated(strategy, self.initialize())
        self._position: int | None = None
        self._loop = tf.function(self._run_steps, autograph=False)

        xla = gradients.use_xla(task, settings.xla)
        # XLA cannot compile the exchange between replicas, so there it takes the two halves.
        compiled = tf.function(jit_compile=True, autograph=False)
        halves = compiled if xla and self._replicas > 1 else lambda f: f
        self._gradients, self._update = halves(self._local_gradients), halves(self._updated)
        self._step = compiled(self._one_step) if xla and self._replicas == 1 else self._one_step

    def initialize(self) -> trees.Tree:
        weights = self._task.initial_weights()
        optimizer = self._optimizer.initialize(trees.select(weights, self._task.trainable))
        return {"weights": weights, "optimizer": optimizer}

    def advance(
        self, state: trees.Tree, start: int, stop: int
    ) -> tuple[trees.Tree, dict[str, float]]:
        if start != self._position:  # Otherwise the devices and the input are already there.
            self._state.assign(state)
            self._batches = self._input_from(start)
        self._position = None
        total = float(self._loop(self._batches, tf.constant(stop - start)))
        self._position = stop
        state = self._state.read()
        floats = {name: x for name, x in state["weights"].items() if x.dtype.is_floating}
        if not math.isfinite(total + float(trees.norm(floats))):
            raise InputError(
                f"Training diverged between steps {start + 1} and {stop}. Lower "
                "central.optimizer.learning_rate, and start again with --overwrite."
            )
        size, train = self._settings.batch_size, self._reader.manifest.splits["train"]
        examples = (stop - start) * size
        epoch = round(stop * size / train.examples, 6)
        return state, {"epoch": epoch, "examples": examples, "train/loss": total / examples}

    def _input_from(self, step: int) -> tf.distribute.DistributedIterator:
        def build(context: tf.distribute.InputContext) -> tf.data.Dataset:
            return self._reader.batches(
                "train",
                batch_size=self._settings.batch_size,
                shuffle_window=self._settings.shuffle_window,
                seed=self._seed,
                epochs=None,
                start_batch=step,
                input_context=context,
            )

        return iterate(self._strategy, build)

    def _run_steps(self, batches: tf.distribute.DistributedIterator, count: tf.Tensor) -> tf.Tensor:
        def step(done: tf.Tensor, total: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            losses = self._strategy.run(self._step, (next(batches),))
            loss = self._strategy.reduce("SUM", losses, axis=None)
            return done + 1, total + tf.cast(loss, tf.float64)

        start = 0, tf.zeros([], tf.float64)
        return tf.while_loop(lambda done, _: done < count, step, start, parallel_iterations=1)[1]

    def _one_step(self, batch: Batch) -> tf.Tensor:
        state, replica = self._state.read(), tf.distribute.get_replica_context()
        draw = state["optimizer"]["step"] * self._replicas
        draw += tf.cast(replica.replica_id_in_sync_group, tf.int64)
        found, loss, untrained = self._gradients(state["weights"], batch, draw)
        if self._replicas > 1:
            found = replica.all_reduce("SUM", found)
            floats = {name: x for name, x in untrained.items() if x.dtype.is_floating}
            untrained = untrained | (replica.all_reduce("MEAN", floats) if floats else {})
        self._state.assign(self._update(state, found, untrained))
        return loss

    def _local_gradients(
        self, weights: Weights, batch: Batch, draw: tf.Tensor
    ) -> gradients.Gradients:
        run_seed = np.random.SeedSequence([self._seed, 1]).generate_state(2).view(np.int32)
        seed = gradients.step_seed(tf.constant(run_seed), draw)
        examples = float(self._settings.batch_size)
        return gradients.compute(self._task, weights, batch, seed, examples, self._replicas)

    def _updated(self, state: trees.Tree, found: Weights, untrained: Weights) -> trees.Tree:
        optimizer, weights = self._optimizer.apply(state["optimizer"], state["weights"], found)
        return {"weights": weights | untrained, "optimizer": optimizer}
