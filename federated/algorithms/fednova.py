"""FedNova: averages updates per unit of local work, so that a client with more steps pulls no more.

Wang et al. 2020, "Tackling the Objective Inconsistency Problem in Heterogeneous Federated
Optimization", arXiv:2007.07481. A client's work, the paper's eta |a_i|_1, is how far its optimizer
moves a number whose gradient is always 1. That is exact for SGD with any momentum.
"""

from keras import ops

from federated.algorithms.base import PLAIN, LocalState, Message, ServerState
from federated.algorithms.fedavg import FedAvg
from models.backend import Tensor
from training import trees
from training.gradients import Gradients
from training.trees import Tree


class NovaState(LocalState):
    """Adds `probe`, a model of one number that the client's optimizer trains beside the weights."""

    probe: LocalState


class FedNova(FedAvg[ServerState, Message, NovaState]):
    # The amount of work is sent as it is, and gives away a client's size.
    allows_privacy = False
    by_rows = True

    def client_start(self, message: Message) -> NovaState:
        place = {"place": ops.zeros(())}
        probe = LocalState(weights=place, optimizer=self.client_optimizer.initialize(place))
        return {**super().client_start(message), "probe": probe}

    def descend(self, message: Message, local: NovaState, grads: Gradients) -> NovaState:
        probe, unit = local["probe"], {"place": ops.ones(())}
        opt_state, place = self.client_optimizer.apply(
            probe["optimizer"], probe["weights"], unit, message["round"]
        )
        probe = LocalState(weights=place, optimizer=opt_state)
        return {**super().descend(message, local, grads), "probe": probe}

    def client_finish(self, message: Message, local: NovaState) -> Tree:
        work = -local["probe"]["weights"]["place"]
        delta = super().client_finish(message, local)["delta"]
        normalized = trees.scale(self.trainable(delta), ops.divide_no_nan(1.0, work))
        return {"delta": delta | normalized, PLAIN: {"work": work}}

    def server_update(
        self, server: ServerState, update: Tree, participation: Tensor
    ) -> ServerState:
        restored = trees.scale(self.trainable(update["delta"]), update[PLAIN]["work"])
        return super().server_update(server, {"delta": update["delta"] | restored}, participation)
