"""Runs rounds on TensorFlow Federated for `link.py`: `python child.py SOCKET_DESCRIPTOR`.

This runs in TFF's own environment, and imports nothing of fedbeam's.
"""

import collections
import contextlib
import functools
import inspect
import io
import json
import os
import pickle
import runpy
import socket
import sys
import tempfile
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from pickle import PickleBuffer
from typing import Any

import numpy as np

try:
    import tensorflow as tf
    import tensorflow_federated as tff
    import tree

    TFF_STATUS = f"has tensorflow-federated {tff.__version__}"
except ImportError as error:
    TFF_STATUS = f"cannot import TensorFlow Federated ({error})"

Plan = Mapping[str, Any]
Arrays = dict[str, Any]
_WEIGHTS = "global_model_weights"
# Just below the norm whose square overflows float32.
_LARGEST_NORM = 1e19


class RefusalError(Exception):
    """Reports a fault that the user can mend, and that a restart would not."""


def wrap_model(graph: Any, plan: Plan, weights: tuple[tuple[Any, ...], ...]) -> Any:
    """Wraps the task's loss as a `FunctionalModel`.

    TFF counts a batch's examples by the length of the first output. That output is therefore the
    batch's objective, once for each row that is not padding. The second is its summed loss.
    """

    @tf.function(jit_compile=plan["xla"])
    def objective(weights: Any, x: Any, training: bool) -> Any:
        return (graph.training if training else graph.scoring)(*tf.nest.flatten((weights, x)))

    @tf.function
    def predict(weights: Any, x: Any, training: bool = True) -> Any:
        mean, total = objective(weights, x, training)
        return tf.fill([x[0]], mean), total

    def no_metrics() -> Any:
        return collections.OrderedDict.fromkeys(plan["sums"], tf.constant(0.0, tf.float64))

    def add_batch(sums: Any, labels: Any, batch_output: Any, sample_weight: Any = None) -> Any:
        _, loss, examples, failed, first, *_ = sums.values()
        total = tf.cast(batch_output.predictions[1], tf.float64)
        failed = tf.where(tf.math.is_finite(total), failed, 1.0)
        counted = 1 - failed, loss + total, examples + tf.cast(labels, tf.float64)
        first = tf.where(examples > 0, first, total / tf.cast(labels, tf.float64))
        kept, loss, examples = (tf.where(failed > 0, tf.zeros_like(x), x) for x in counted)
        bound = plan["explosion"] * examples * tf.maximum(tf.abs(first), 1)
        healthy = kept * tf.cast(loss <= bound, tf.float64)
        values = kept, loss, examples, failed, first, healthy, healthy * examples
        return collections.OrderedDict(zip(sums, values, strict=True))

    x = tuple(tf.TensorSpec(shape, dtype) for shape, dtype in plan["batch"])
    return tff.learning.models.FunctionalModel(
        initial_weights=weights,
        predict_on_batch_fn=predict,
        loss_fn=lambda output, label, sample_weight=None: output[0][0],
        metrics_fns=(no_metrics, add_batch, lambda sums: sums),
        input_spec=(x, x[0]),
    )


def build_optimizer(plan: Plan, **changes: Any) -> Any:
    return getattr(tff.learning.optimizers, plan["builder"])(**{**plan["arguments"], **changes})


def build_aggregator(plan: Plan) -> Any:
    """Builds the aggregator from the inside out, as each of TFF's stages wraps the next."""
    factories = tff.aggregators
    if private := plan["private"]:
        builder = getattr(factories.DifferentiallyPrivateFactory, private["builder"])
        # TFF clips an update whose norm overflows to NaN, and then drops the round and its noise.
        factory = factories.zeroing_factory(_LARGEST_NORM, builder(**private["arguments"]), 2.0)
    else:
        total = None
        if plan["bits"]:
            total = factories.EncodedSumFactory.quantize_above_threshold(plan["bits"], threshold=0)
        elif plan["range"]:
            total = factories.SecureSumFactory(plan["range"])
        weighted = functools.partial(factories.MeanFactory, no_nan_division=True)
        factory = (weighted if plan["weighted"] else factories.UnweightedMeanFactory)(total)
    for name, norm in reversed(plan["stages"]):
        if isinstance(norm, dict):
            norm = factories.PrivateQuantileEstimationProcess.no_noise(**norm)
        factory = getattr(factories, f"{name}_factory")(norm, factory)
    return factory if plan["weighted"] else factories.as_weighted_aggregator(factory)


class Reversed(float):
    """Negates the strength of TFF 0.87's FedProx, whose term has the wrong sign."""

    def __mul__(self, other: Any) -> Any:
        return -float(self) * other


def build_process(model: Any, graph: Any, plan: Plan) -> Any:
    builders, name, options = tff.learning.algorithms, plan["algorithm"], plan["options"]
    client, server = (build_optimizer(plan[f"{side}_optimizer"]) for side in ("client", "server"))
    aggregator = build_aggregator(plan["aggregator"])
    # The default loop has TensorFlow optimize the model's graph anew for every client.
    loop = tff.learning.LoopImplementation.DATASET_ITERATOR
    common = {"model_aggregator": aggregator, "loop_implementation": loop}
    if name == "fedavg" and plan["client_schedule"]:
        return builders.build_weighted_fed_avg_with_optimizer_schedule(
            model,
            graph.client_rate,
            lambda rate: build_optimizer(plan["client_optimizer"], learning_rate=rate),
            server,
            model_aggregator=aggregator,  # This builder fails with the other loop.
        )
    if name == "fedavg":
        return builders.build_weighted_fed_avg(model, client, server, **common)
    if name == "fedsgd":
        return builders.build_fed_sgd(model, server, **common)
    if name == "fedprox":
        mu = Reversed(options["mu"])
        return builders.build_weighted_fed_prox(model, mu, client, server, **common)
    if name == "mimelite":
        return builders.build_weighted_mime_lite(
            model, client, server, full_gradient_aggregator=aggregator, **common
        )
    parts = {"client_optimizer": client, "server_optimizer": server, "aggregator": aggregator}
    return build_own(model, plan, parts)


def build_own(model: Any, plan: Plan, parts: Mapping[str, Any]) -> Any:
    """Calls `file.py:function` with the model, those `parts` that it names, and its options."""
    path, _, name = plan["algorithm"].rpartition(":")
    sys.path.append(os.path.dirname(path))
    with refusing("federated.algorithm", path):
        function = runpy.run_path(path).get(name)
        if not callable(function):
            raise RefusalError(f"federated.algorithm: {path} defines no function '{name}'.")
        named = inspect.signature(function).parameters
        for key in sorted(set(plan["configured"]) - set(named)):
            raise RefusalError(
                f"federated.{key}: {name} in {path} has no parameter `{key}`, so would ignore it. "
                "Add the parameter, or remove the key."
            )
        given = {key: part for key, part in parts.items() if key in named}
        process = function(model, **given, **plan["options"])
    if not isinstance(process, tff.learning.templates.LearningProcess):
        raise RefusalError(
            f"federated.algorithm: {name} in {path} returned {type(process).__name__}, not a "
            "tff.learning.templates.LearningProcess."
        )
    return process


@contextlib.contextmanager
def refusing(key: str, path: str) -> Iterator[None]:
    """Restates an error with the config's key, and the line of the file `path` that led to it."""
    try:
        yield
    except RefusalError:
        raise
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        place = f"{path}, line {lines[-1]}" if lines else path
        cause = " ".join(str(error).split())[-600:]
        raise RefusalError(f"{key}: {place}: {type(error).__name__}: {cause}") from error


def leaves(structure: Any) -> Arrays:
    return {"/".join(map(str, path)): leaf for path, leaf in tree.flatten_with_path(structure)}


class Rounds:
    """Runs a learning process, whose state comes with each request and leaves with each reply."""

    def __init__(self, plan: Plan, arrays: Arrays) -> None:
        self._names = plan["weights"]
        weights = self._weights_in(arrays)
        with refusing("model", f"TensorFlow {tf.__version__}, which TFF needs, cannot take it"):
            graph = self._load(arrays)
            model = wrap_model(graph, plan, tuple(weights))
            model.predict_on_batch.get_concrete_function(tuple(weights), model.input_spec[0])
        with refusing("federated.algorithm", "TFF cannot build it with these settings"):
            self._process = build_process(model, graph, plan)
        self._inputs = len(plan["batch"])
        with refusing("model", "TFF's runtime cannot run it"):
            self._first = self._process.initialize()

    def state(self, state: Any = None) -> Arrays:
        """Returns a state's arrays, by default the first's. Its strings are only type names."""
        state = self._first if state is None else state
        weights = getattr(state, _WEIGHTS, None) or self._process.get_model_weights(state)
        named = zip(tree.flatten(self._names), tree.flatten(weights), strict=True)
        arrays = {f"weights/{name}": value for name, value in named}
        for path, leaf in leaves(state).items():
            if not path.startswith(_WEIGHTS) and np.asarray(leaf).dtype.kind in "biuf":
                arrays[f"tff/{path}"] = leaf
        return arrays

    def next(self, header: Plan, arrays: Arrays) -> tuple[Plan, Arrays]:
        values = [arrays.get(f"tff/{path}", leaf) for path, leaf in leaves(self._first).items()]
        state, weights = tree.unflatten_as(self._first, values), self._weights_in(arrays)
        if hasattr(state, _WEIGHTS):
            state = state._replace(**{_WEIGHTS: weights})
        else:
            state = self._process.set_model_weights(state, weights)
        columns, datasets, start = [arrays[f"batches/{n}"] for n in range(self._inputs)], [], 0
        for steps in header["steps"]:
            x = tuple(column[start : start + steps] for column in columns)
            datasets.append(tf.data.Dataset.from_tensor_slices((x, x[0])))
            start += steps
        began = time.perf_counter()
        state, metrics = self._process.next(state, datasets)
        seconds = time.perf_counter() - began
        numbers = {
            path: float(leaf)
            for path, leaf in leaves(metrics).items()
            if np.ndim(leaf) == 0 and np.asarray(leaf).dtype.kind in "biuf"
        }
        return {"seconds": seconds, "metrics": numbers}, self.state(state)

    def _weights_in(self, arrays: Arrays) -> Any:
        groups = (tuple(arrays[f"weights/{name}"] for name in names) for names in self._names)
        return tff.learning.models.ModelWeights(*groups)

    @staticmethod
    def _load(arrays: Arrays) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            for name, content in arrays.items():
                if name.startswith("graph/"):
                    Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                    Path(folder, name).write_bytes(content.tobytes())
            return tf.saved_model.load(f"{folder}/graph")


@functools.cache
def start_runtime() -> None:
    """Starts TFF's worker, with which this process ends."""
    if not TFF_STATUS.startswith("has tensorflow-federated 0.87."):
        raise RefusalError(
            f"federated.engine: {sys.executable} {TFF_STATUS}, and version 0.87 is needed. Point "
            "FEDBEAM_TFF_PYTHON at an environment that has it, or unset that."
        )
    with refusing("federated.engine", "TFF's worker cannot be started on a private socket"):
        runpy.run_path(str(Path(__file__).with_name("worker.py")))["keep_private"]()
        # The usual local runtime, which in this form also does the arithmetic of secure sums.
        tff.backends.test.set_sync_test_cpp_execution_context()


def serve(stream: io.BufferedIOBase) -> None:
    while True:
        text, packed = pickle.load(stream)
        header, arrays = json.loads(text), {key: np.ndarray(*x) for key, x in packed.items()}
        try:
            start_runtime()
            if "algorithm" in header:
                rounds = Rounds(header, arrays)
                header, arrays = {}, rounds.state()
            else:
                header, arrays = rounds.next(header, arrays)
        except RefusalError as error:
            header, arrays = {"refusal": str(error)}, {}
        arrays = {key: np.asarray(x, order="C") for key, x in arrays.items()}
        packed = {key: (x.shape, x.dtype.str, PickleBuffer(x.data)) for key, x in arrays.items()}
        pickle.dump((json.dumps(header), packed), stream, protocol=5)
        stream.flush()


if __name__ == "__main__":
    try:
        serve(socket.socket(fileno=int(sys.argv[1])).makefile("rwb"))
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # An orderly exit would wait for the worker.
