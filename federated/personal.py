"""Wraps any algorithm so that some variables stay on the client.

`keep` is FedPer: Arivazhagan et al. 2019, "Federated Learning with Personalization Layers",
arXiv:1912.00818. `reconstruct` is Singhal et al. 2021, "Federated Reconstruction: Partially Local
Federated Learning", arXiv:2102.03448, with a client's examples as both support and query set.
"""

from typing import Any, Self

from keras import ops

from federated.algorithms.base import Algorithm, Phase, Rates
from federated.algorithms.fedsgd import FedSGD
from federated.algorithms.mimelite import SharedStatistics
from federated.config import Personal
from federated.sampling import Sampler
from models.backend import Tensor
from models.freezing import matching
from pipeline.errors import InputError
from pipeline.prepared.clients import Clients
from pipeline.preprocess import Batch
from training import trees
from training.trees import Tree

_KEY = "federated.personal"
_OPTIMIZER, _ORIGIN = "personal_optimizer", "personal_origin"
#: Where a client's memory holds its kept variables, less the server's.
OFFSETS = "offsets"


def personalize(algorithm: Algorithm, settings: Personal) -> "Personalized":
    if algorithm.gradient_pass():
        raise InputError(f"{_KEY}: mime has no way to keep variables local. Use mimelite.")
    if settings.mode == "keep" and isinstance(algorithm, FedSGD):
        raise InputError(
            f"{_KEY}.mode: fedsgd takes no local step, so kept variables would never train. "
            "Use mode: reconstruct, or another algorithm."
        )
    task, weights = algorithm.task, algorithm.task.initial_weights()
    every = [name for name, x in weights.items() if trees.is_float(x)]
    names = matching(settings.variables, every, f"{_KEY}.variables")
    for pattern in settings.variables:
        if (matched := matching([pattern], every, _KEY)) <= set(task.frozen):
            raise InputError(
                f"{_KEY}.variables: '{min(matched)}' is frozen, so no client could make it its "
                "own. Leave it out here, or unfreeze it."
            )
    names -= set(task.frozen)  # A LoRA layer's adapters can be personal, and its kernel is not.
    if names >= set(task.trainable):
        raise InputError(f"{_KEY}.variables: these leave nothing to share. Name fewer.")
    if settings.mode == "keep":
        kind = KeptWithOptimizer if isinstance(algorithm, SharedStatistics) else Kept
        return kind(algorithm, sorted(names))
    return Reconstructed(algorithm, sorted(names), settings.epochs)


class Personalized(Algorithm):
    """Runs `inner`, but the variables in `names` never travel. The server's stay as they began."""

    def __init__(self, inner: Algorithm, names: list[str]) -> None:
        super().__init__(inner.task, inner.client_optimizer, inner.server_optimizer)
        self.inner, self.names = inner, names
        self._trained = [name for name in names if name in self.task.trainable]

    def with_rates(self, rates: Rates) -> Self:
        changed = super().with_rates(rates)
        changed.inner = self.inner.with_rates(rates)
        return changed

    def sampler(self, clients: Clients, size: int, seed: int) -> Sampler:
        return self.inner.sampler(clients, size, seed)

    def initialize(self) -> Any:
        return self.inner.initialize()

    def initial_memory(self) -> Tree:
        return {"inner": self.inner.initial_memory()}

    def broadcast(self, server: Any) -> Any:
        return self.inner.broadcast(server)

    def receive(self, message: Any, memory: Tree, staleness: Tensor) -> Any:
        return self.inner.receive(message, memory["inner"], staleness)

    def downloaded(self, message: Any) -> Tree:
        return self._shared(self.inner.downloaded(message))

    def client_start(self, message: Any) -> Any:
        return self.inner.client_start(message)

    def preparation(self) -> list[Phase]:
        return self.inner.preparation()

    def client_step(
        self, message: Any, local: Any, batch: Batch, seed: Tensor
    ) -> tuple[Any, Tensor]:
        return self.inner.client_step(message, local, batch, seed)

    def client_finish(self, message: Any, local: Any) -> Tree:
        return self._shared(self.inner.client_finish(message, local))

    def remember(self, message: Any, local: Any) -> Tree:
        # What `inner` remembers of these variables has no counterpart on the server.
        return {"inner": self._zeroed(self.inner.remember(message, local))}

    def server_update(self, server: Any, update: Tree, participation: Tensor) -> Any:
        unmoved = trees.zeros_like(trees.select(server["weights"], self.names))
        shared = next(name for name in self.task.trainable if name not in self.names)
        filled = {}
        for key, part in update.items():
            # A part either covers every weight, as `delta` does, or only the trainable ones.
            names = self.names if key == "delta" else self._trained
            filled[key] = part | trees.select(unmoved, names) if shared in part else part
        return self._with_personal(self.inner.server_update(server, filled, participation), server)

    def end_round(self, server: Any) -> Any:
        return self.inner.end_round(server)

    def _shared(self, tree: Any) -> Any:
        if not isinstance(tree, dict):
            return tree
        return {key: self._shared(part) for key, part in tree.items() if key not in self.names}

    def _zeroed(self, tree: Any, is_personal: bool = False) -> Any:
        if not isinstance(tree, dict):
            return ops.zeros_like(tree) if is_personal else tree
        return {key: self._zeroed(part, key in self.names) for key, part in tree.items()}

    def _with_personal(self, state: Any, source: Any) -> Tree:
        return {**state, "weights": state["weights"] | trees.select(source["weights"], self.names)}

    def _with_optimizer(self, local: Any) -> Tree:
        trained = trees.select(local["weights"], self._trained)
        return {**local, _OPTIMIZER: self.client_optimizer.initialize(trained)}

    def _step_personal(self, message: Any, local: Any, batch: Batch, seed: Tensor) -> Tree:
        """Takes a step of the personal variables alone, by an optimizer of their own."""
        grads = self.gradients(local["weights"], batch, seed)
        opt_state, weights = self.client_optimizer.apply(
            local[_OPTIMIZER],
            local["weights"] | grads.state,
            trees.select(grads.gradients, self._trained),
            message["round"],
        )
        stepped = self._with_personal(local, {"weights": weights})
        return {**stepped, _OPTIMIZER: opt_state}


class Kept(Personalized):
    """Trains the variables with the rest, and keeps them on the client for its next round.

    A client keeps how far they lie from the server's, which never move. So every client starts
    from zeros, whichever weights the run began with.
    """

    def initial_memory(self) -> Tree:
        weights = trees.select(self.task.initial_weights(), self.names)
        return {**super().initial_memory(), OFFSETS: trees.zeros_like(weights)}

    def receive(self, message: Any, memory: Tree, staleness: Tensor) -> Any:
        message = super().receive(message, memory, staleness)
        origin = trees.select(message["weights"], self.names)
        own = {"weights": trees.add(origin, memory[OFFSETS])}
        return {**self._with_personal(message, own), _ORIGIN: origin}

    def remember(self, message: Any, local: Any) -> Tree:
        new, old = (trees.select(side["weights"], self.names) for side in (local, message))
        # The engine sees only what is sent. A NaN kept here would spoil all the client's rounds.
        kept = trees.where(ops.isfinite(trees.norm(new)), new, old)
        return {**super().remember(message, local), OFFSETS: trees.subtract(kept, message[_ORIGIN])}


class KeptWithOptimizer(Kept):
    """Gives the variables their own optimizer, as the server's statistics do not cover them."""

    def client_start(self, message: Any) -> Any:
        return self._with_optimizer(super().client_start(message))

    def client_step(
        self, message: Any, local: Any, batch: Batch, seed: Tensor
    ) -> tuple[Any, Tensor]:
        stepped, loss = super().client_step(message, local, batch, seed)
        own = self._step_personal(message, local, batch, seed)
        return {**self._with_personal(stepped, own), _OPTIMIZER: own[_OPTIMIZER]}, loss


class Reconstructed(Personalized):
    """Each round first fits the variables afresh, alone, and then trains only the rest."""

    def __init__(self, inner: Algorithm, names: list[str], epochs: int) -> None:
        super().__init__(inner, names)
        self._epochs = epochs

    def client_start(self, message: Any) -> Any:
        return self._with_optimizer(super().client_start(message))

    def preparation(self) -> list[Phase]:
        return [Phase(self._step_personal, self._epochs), *super().preparation()]

    def client_step(
        self, message: Any, local: Any, batch: Batch, seed: Tensor
    ) -> tuple[Any, Tensor]:
        stepped, loss = super().client_step(message, local, batch, seed)
        return self._with_personal(local | stepped, local), loss
