"""Aggregators make one update of the clients': each passes the stages, and then a combiner."""

from pipeline.plugins.registry import Registry

AGGREGATORS = Registry(
    "aggregator",
    {
        "zeroing": "federated.aggregators.zeroing:Zeroing",
        "clipping": "federated.aggregators.clipping:Clipping",
        "top_k": "federated.aggregators.top_k:TopK",
        "quantization": "federated.aggregators.quantization:Quantization",
        "mean": "federated.aggregators.mean:Mean",
        "secure_sum": "federated.aggregators.secure_sum:SecureSum",
        "median": "federated.aggregators.median:Median",
        "trimmed_mean": "federated.aggregators.trimmed_mean:TrimmedMean",
        "krum": "federated.aggregators.krum:Krum",
        "geometric_median": "federated.aggregators.geometric_median:GeometricMedian",
    },
    user_files=True,
)
