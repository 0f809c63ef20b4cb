"""What an aggregator provides."""

from typing import Protocol

import tensorflow as tf

from training.trees import Tree


class Aggregator(Protocol):
    """Turns each update into a contribution; an engine sums those, in any grouping."""

    def initialize(self, update: Tree) -> Tree:
        """The state kept between rounds, for updates shaped like `update`."""
        ...

    def contribute(self, state: Tree, update: Tree, examples: tf.Tensor) -> Tree: ...

    def finish(self, state: Tree, total: Tree) -> tuple[Tree, Tree]:
        """The next state and the aggregate, from the sum of the contributions."""
        ...
