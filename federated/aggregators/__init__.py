"""Aggregators, one a file: how the clients' updates become one."""

from pipeline.plugins import Registry

AGGREGATORS = Registry("aggregator", {"mean": "federated.aggregators.mean:Mean"})
