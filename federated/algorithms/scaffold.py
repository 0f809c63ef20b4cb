"""SCAFFOLD: each step adds c - c_i, the gap between the population's gradient and the client's.

Karimireddy et al. 2020, "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning",
arXiv:1910.06378, with option II. Under plain SGD its c_i - c + (x - y) / (K eta) is the mean of the
K local gradients. That mean is what is kept here, as it also holds under other optimizers.
"""

import tensorflow as tf

from federated.algorithms.fedavg import FedAvg
from training import trees
from training.gradients import Gradients
from training.trees import Tree


class Scaffold(FedAvg):
    # Clipping and noise would part the server's control from the mean of the clients'.
    allows_privacy = False

    def initialize(self) -> Tree:
        return {**super().initialize(), **self.initial_memory()}

    def initial_memory(self) -> Tree:
        return {"control": trees.zeros_like(self.trainable(self.task.initial_weights()))}

    def broadcast(self, server: Tree) -> Tree:
        return {**super().broadcast(server), "control": server["control"]}

    def client_start(self, message: Tree) -> Tree:
        total = trees.zeros_like(message["control"])
        return {**super().client_start(message), "total": total, "steps": tf.zeros([])}

    def descend(self, message: Tree, local: Tree, found: Gradients) -> Tree:
        gap = trees.subtract(message["control"], message["memory"]["control"])
        corrected = found._replace(gradients=trees.add(found.gradients, gap))
        return {
            **super().descend(message, local, corrected),
            "total": trees.add(local["total"], found.gradients),
            "steps": local["steps"] + 1,
        }

    def remember(self, message: Tree, local: Tree) -> Tree:
        return {"control": trees.scale(local["total"], 1 / local["steps"])}

    def client_finish(self, message: Tree, local: Tree) -> Tree:
        change = trees.subtract(self.remember(message, local), message["memory"])
        return {**super().client_finish(message, local), **change}

    def server_update(self, server: Tree, update: Tree, turnout: tf.Tensor) -> Tree:
        control = trees.add(server["control"], trees.scale(update["control"], turnout))
        return {**super().server_update(server, update, turnout), "control": control}
