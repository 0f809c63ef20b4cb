"""Registers the ways to make clients of data that has none.

Each is a `Partition` and a line here.
"""

from pipeline.plugins.registry import Registry

PARTITIONS = Registry(
    "partition",
    {
        "iid": "pipeline.partitions.iid:Iid",
        "shards": "pipeline.partitions.shards:Shards",
        "dirichlet": "pipeline.partitions.dirichlet:Dirichlet",
        "quantity": "pipeline.partitions.quantity:Quantity",
    },
)
