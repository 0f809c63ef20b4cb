"""FedSGD: each client sends its gradient on all its examples, and only the server takes a step.

McMahan et al. 2017, "Communication-Efficient Learning of Deep Networks from Decentralized Data",
arXiv:1602.05629, section 2.
"""

from federated.algorithms import full_gradient
from federated.algorithms.base import Message, ServerState
from federated.algorithms.fedavg import FedAvg
from federated.algorithms.full_gradient import GradientState
from models.backend import Tensor
from pipeline.preprocess import Batch
from training import trees
from training.trees import Tree


class FedSGD(FedAvg[ServerState, Message, GradientState]):
    by_rows = True

    def client_start(self, message: Message) -> GradientState:
        return full_gradient.start(message["weights"], self.trainable(message["weights"]))

    def client_step(
        self, message: Message, local: GradientState, batch: Batch, seed: Tensor
    ) -> tuple[GradientState, Tensor]:
        grads = self.gradients(local["weights"], batch, seed)
        gradient = full_gradient.add(local["gradient"], grads.gradients, batch)
        return {"weights": local["weights"] | grads.state, "gradient": gradient}, grads.loss

    def client_finish(self, message: Message, local: GradientState) -> Tree:
        delta = super().client_finish(message, local)["delta"]
        return {"delta": delta | trees.scale(local["gradient"]["mean"], -1.0)}
