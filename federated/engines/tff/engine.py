"""The `tff` engine gives TFF our cohorts' batches and our state, and takes the next state back."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from federated.aggregators.chain import Chain
from federated.algorithms.base import Algorithm
from federated.config import FederatedConfig
from federated.divergence import EXPLOSION
from federated.engines import RoundResult
from federated.engines.tff import graph, plan
from federated.engines.tff.link import Link, Packet
from federated.programs.training import TrainingProgram
from federated.sampling import Cohort
from federated.simulation import Simulation
from pipeline.errors import InputError
from training import trees
from training.trees import Tree

#: What the wrapped model sums over a cohort, in this order. TFF nests them among its own metrics.
_SUMS = (
    *("fedbeam_clients", "fedbeam_loss", "fedbeam_examples", "fedbeam_failed"),
    *("fedbeam_first_loss", "fedbeam_sound", "fedbeam_sound_examples"),
)
#: Our columns, by the last part of the path to TFF's measurement.
_COLUMNS = {
    "zeroed_count": "zeroed_clients",
    "zeroing_norm": "zeroing_norm",
    "clipped_count": "clipped_clients",
    "clipping_norm": "clipping_norm",
}
#: Where TFF's state holds privacy's clip, when that is fixed and when it adapts.
_CLIPS = ("query_state/numerator_state/l2_norm_clip", "sum_state/l2_norm_clip")
# TFF sends each client's data as one protocol buffer, which holds under 2 GiB.
_MAX_CLIENT_BYTES = 2_000_000_000


class TffEngine:
    """Runs rounds on TFF. Its state holds TFF's own by path under `tff`, but for the weights."""

    memories = None

    def __init__(
        self,
        algorithm: Algorithm,
        chain: Chain,
        simulation: Simulation,
        settings: FederatedConfig,
        translated: plan.Plan,
        most_examples: int,
    ) -> None:
        self._algorithm, self._simulation, self._settings = algorithm, simulation, settings
        self._plan = translated
        self._link: Link | None = None
        self._specs = graph.batch_specs(simulation.data.packing, simulation.batches.batch_size)
        self._check(most_examples)
        self._bytes = TrainingProgram(algorithm, chain, None, algorithm.initialize()).traffic.of_one

    def close(self) -> None:
        if self._link:
            self._link.close()

    def initialize(self) -> Tree:
        if self._link is None:  # Only now, so that a run which is already done starts nothing.
            self._link = Link(self._settings.max_retries)
            self._first = self._build(self._link)
        weights = self._algorithm.task.initial_weights()
        return {"round": tf.zeros([], tf.int64), "weights": weights, "tff": self._first}

    def next(self, state: Tree, cohort: Cohort) -> RoundResult:
        assert self._link is not None
        new = {**state, "round": tf.constant(cohort.round, tf.int64)}
        header: Mapping[str, Any] = {"seconds": 0.0, "metrics": {}}
        trained = 0
        if cohort.participants or self._settings.privacy:  # Noise is added even if nobody came.
            given = {"weights": state["weights"], "tff": state["tff"] | self._rates(cohort.round)}
            arrays = trees.flatten(given) | self._batches(cohort)
            trained = int(arrays["batches/0"].sum())
            steps = [participant.steps for participant in cohort.participants]
            header, answer = self._link.ask(Packet({"steps": steps}, arrays))
            like = trees.select(state, ["weights", "tff"])
            new |= trees.map_leaves(tf.constant, trees.unflatten(like, answer))
        delta = trees.subtract(*(self._algorithm.trainable(s["weights"]) for s in (new, state)))
        measured = header["metrics"]
        if measured.get("finalizer/update_non_finite") and not plan.is_own(self._settings):
            # TFF has dropped the round. Under privacy, weights that stay put would give that away.
            raise InputError(
                f"Training diverged in round {cohort.round}: the aggregate is not finite. Lower "
                "federated.client_optimizer.learning_rate, and start again with --overwrite."
            )
        if self._settings.privacy:
            measured = _under_privacy(measured, state["tff"])
        metrics = self._metrics(len(cohort.participants), measured, float(trees.norm(delta)))
        metrics |= _lost(cohort, measured, trained, metrics)
        return RoundResult(new, {**metrics, "tff_seconds": round(header["seconds"], 6)}, {})

    def _check(self, most_examples: int) -> None:
        if untrained := self._algorithm.task.untrained:
            raise InputError(
                f"model: TFF would never update {untrained[0]}, as it averages only trainable "
                "weights. Replace batch norm by group norm, freeze the layer, or set "
                "federated.engine to compiled."
            )
        task = self._algorithm.task
        if changed := [*task.constraints, *task.rewritten]:
            raise InputError(
                f"model: TFF would ignore the constraint on {changed[0]}, or what its layer "
                "assigns to it. Set federated.engine to compiled."
            )
        batches, most = self._simulation.batches, self._settings.max_local_steps or math.inf
        steps = min(batches.epochs * math.ceil(most_examples / batches.batch_size), most)
        step_bytes = sum(spec.shape.num_elements() * spec.dtype.size for spec in self._specs)
        if steps * step_bytes > _MAX_CLIENT_BYTES:
            plan.refuse(
                "max_local_steps",
                f"the largest client's {steps:,} batches are over the 2 GB that TFF takes",
                f"Set it to {_MAX_CLIENT_BYTES // step_bytes:,} or less",
            )

    def _build(self, link: Link) -> Tree:
        task, simulation = self._algorithm.task, self._simulation
        files = graph.export(
            self._algorithm,
            simulation.data.packing,
            simulation.batches.batch_size,
            self._settings.faults,
        )
        header = {
            **self._plan,
            "weights": [task.trainable, task.frozen],
            "batch": [(spec.shape.as_list(), spec.dtype.name) for spec in self._specs],
            "sums": _SUMS,
            "explosion": EXPLOSION,
        }
        arrays = trees.flatten({"weights": task.initial_weights(), "graph": files})
        reply = link.build(Packet(header, arrays))
        own = {path: leaf for path, leaf in reply.arrays.items() if path.startswith("tff/")}
        return {path.removeprefix("tff/"): tf.constant(leaf) for path, leaf in own.items()}

    def _rates(self, round: int) -> Tree:
        """Sets the schedules by our round, as TFF does not hear of one to which nobody came."""
        client, server = self._algorithm.client_optimizer, self._algorithm.server_optimizer
        now = tf.constant(round)
        rates: Tree = {}
        if server.rate_varies:
            rates["finalizer/learning_rate"] = np.float32(server.rate({}, now))
        if client.rate_varies and self._plan["algorithm"] == "mimelite":
            rates["client_work/0/learning_rate"] = np.float32(client.rate({}, now))
        elif client.rate_varies:
            rates["client_work"] = np.int32(round - 1)
        return rates

    def _batches(self, cohort: Cohort) -> dict[str, np.ndarray]:
        """Returns all the cohort's steps end to end, for each input of the graph."""
        total = sum(participant.steps for participant in cohort.participants)
        columns = [np.empty((total, *s.shape), s.dtype.as_numpy_dtype) for s in self._specs]
        start = 0
        for values in self._runs_of_steps(cohort):
            for column, value in zip(columns, values, strict=True):
                column[start : start + len(value)] = value
            start += len(values[0])
        return {f"batches/{number}": column for number, column in enumerate(columns)}

    def _runs_of_steps(self, cohort: Cohort) -> Iterator[list[np.ndarray]]:
        batches = self._simulation.batches
        all_windows = self._simulation.data.windows(cohort.clients)
        for participant, windows in zip(cohort.participants, all_windows, strict=True):
            seed, runs = batches.plan(cohort.round, participant.client, windows, participant.steps)
            done = 0
            for rows, picks, counts in runs:
                info = np.tile(
                    np.array([*seed, done, participant.faulty], np.int32), (len(picks), 1)
                )
                info[:, 2] += np.arange(len(picks), dtype=np.int32)
                done += len(picks)
                yield [counts, info, *(matrix[picks] for matrix in rows)]

    def _metrics(
        self, clients: int, measured: Mapping[str, float], delta_norm: float
    ) -> dict[str, float]:
        by_name = {path.rpartition("/")[2]: value for path, value in measured.items()}
        # A process of the user's own need not report the model's sums.
        kept, loss, examples, *_ = (by_name.get(name, 0) for name in _SUMS)
        metrics = {
            "clients": clients,
            "nonfinite_clients": clients - round(kept) if _SUMS[0] in by_name else 0,
            "examples": round(examples),
            "train/loss": loss / examples if examples else math.nan,
            "model_delta_l2_norm": delta_norm,
        }
        if plan.is_own(self._settings):
            return metrics | {f"tff/{k}": x for k, x in measured.items() if not k.endswith(_SUMS)}
        for theirs, ours in _COLUMNS.items():
            if theirs in by_name:
                metrics[ours] = round(by_name[theirs]) if "count" in theirs else by_name[theirs]
        return metrics | {name: clients * size for name, size in self._bytes.items()}


def _lost(
    cohort: Cohort, measured: Mapping[str, float], trained: int, metrics: Mapping[str, float]
) -> dict[str, float]:
    """Counts lost clients. TFF does not tell whose updates it zeroed, so they add no examples."""
    by_name = {path.rpartition("/")[2]: value for path, value in measured.items()}
    clients, held = len(cohort.participants), sum(client.examples for client in cohort.clients)
    diverged = clients - round(by_name.get("fedbeam_sound", clients))
    unused = metrics["nonfinite_clients"] + metrics.get("zeroed_clients", 0)
    share = 1 - by_name.get("fedbeam_sound_examples", trained) / trained if trained else 0
    return {"lost_clients": max(diverged, unused), "lost_examples": round(share * held)}


def _under_privacy(measured: Mapping[str, float], state: Tree) -> dict[str, float]:
    """Reports privacy's clip, whose clients TFF does not count, and hides the child's zeroing."""
    kept = {
        path: x
        for path, x in measured.items()
        if not path.endswith(("clipped_count", "clipping_norm"))
    }
    for name in ("zeroed_count", "zeroing_norm"):
        del kept[max((path for path in kept if path.endswith(name)), key=len)]  # The innermost.
    (clip,) = (float(x) for path, x in state.items() if path.endswith(_CLIPS))
    return {**kept, "clipping_norm": clip}
