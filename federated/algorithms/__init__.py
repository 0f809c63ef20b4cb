"""Each file holds one algorithm, which overrides what differs from FedAvg. Start at `base`."""

from pipeline.plugins.registry import Registry

ALGORITHMS = Registry(
    "algorithm",
    {
        "fedavg": "federated.algorithms.fedavg:FedAvg",
        "fedsgd": "federated.algorithms.fedsgd:FedSGD",
        "fedprox": "federated.algorithms.fedprox:FedProx",
        "scaffold": "federated.algorithms.scaffold:Scaffold",
        "fednova": "federated.algorithms.fednova:FedNova",
        "mime": "federated.algorithms.mime:Mime",
        "mimelite": "federated.algorithms.mimelite:MimeLite",
        "fedbuff": "federated.algorithms.fedbuff:FedBuff",
    },
    user_files=True,
)
