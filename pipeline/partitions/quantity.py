"""Skews quantities: clients have one label mix, and sizes drawn from Dirichlet(alpha)."""

from pipeline.partitions.dirichlet import Dirichlet


class Quantity(Dirichlet):
    """Draws as `Dirichlet` does, with all examples in one class."""

    by_class = False
