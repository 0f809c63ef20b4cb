"""Federated algorithms, one a file. Each subclasses FedAvg and overrides what differs."""

from pipeline.plugins import Registry

ALGORITHMS = Registry("algorithm", {"fedavg": "federated.algorithms.fedavg:FedAvg"})
